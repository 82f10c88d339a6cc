"""This version of Solar in an environment of its own, so that a test can replace its files while it runs."""

import re
import shutil
from pathlib import Path

from tests.support.released import make_environment

_REPOSITORY = Path(__file__).parents[2]
_PACKAGES = ("gateway", "shared", "worker")


class Upgradable:
    def __init__(self, folder):
        self.sources = folder / "sources"
        self._copy()
        self.program = make_environment(folder / "environment", self.sources)

    def set_version(self, version):
        """Overwrite the one file in place."""
        path = self.sources / "shared" / "__init__.py"
        path.write_text(re.sub(r'__version__ = ".*"', f'__version__ = "{version}"', path.read_text()))

    def uninstall(self):
        """An installer removes every file before it writes the new ones."""
        for package in _PACKAGES:
            shutil.rmtree(self.sources / package)

    def install(self, version):
        self._copy()
        self.set_version(version)

    def _copy(self):
        for package in _PACKAGES:
            shutil.copytree(_REPOSITORY / package, self.sources / package)
