"""Linux: a new mount namespace that holds only the view."""

import os
import shutil
import stat
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from worker.sandbox.view import Access, View, is_shown
from worker.scratch import Scratch

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/home/linuxbrew/.linuxbrew")
# Often links out of /etc, into /run.
_SYSTEM_FILES = ("/etc/resolv.conf", "/etc/localtime")
_HOME = "/solar/home"
_NOBODY = "65534"


class Bubblewrap:
    nests = True
    remedy = (
        "Install bubblewrap (apt install bubblewrap, or dnf install bubblewrap), and allow it user namespaces; "
        "on Ubuntu that takes an AppArmor profile for bwrap."
    )

    def home(self, scratch: Scratch) -> str:
        return _HOME

    def tmp(self, scratch: Scratch) -> str:
        return "/tmp"

    def wrap(self, view: View, argv: list[str]) -> list[str]:
        if (bwrap := shutil.which("bwrap")) is None:
            raise FileNotFoundError("bwrap is not on the worker's PATH.")
        # The network stays shared, or the CLI could not reach its model.
        options = [
            "--unshare-all",
            "--share-net",
            "--unshare-user",
            "--die-with-parent",
            "--new-session",
            "--cap-drop",
            "ALL",
        ]
        if os.getuid() == 0:
            options += ["--uid", _NOBODY, "--gid", _NOBODY]  # Codex cannot start its own sandbox as root.
        options += ["--bind", str(view.scratch.home), _HOME, "--bind", str(view.scratch.tmp), "/tmp"]
        system, system_links, private = _system()
        rules = replace(view, hidden=(*view.hidden, *private)).rules(system)
        sealed = []
        for number, (path, access) in enumerate(rules):
            if access is Access.REPLACED:
                (stand_in := view.scratch.root / f"stand-in-{number}").write_bytes(view.replaced[path])
                options += ["--ro-bind", str(stand_in), path]
            elif access is not Access.HIDDEN:
                options += ["--bind" if access is Access.WRITE else "--ro-bind", path, path]
            elif Path(path).is_dir():
                options += ["--tmpfs", path]
                sealed.append(path)
            else:
                options += ["--ro-bind", str(view.scratch.empty_file), path]
        for link, target in (system_links | view.links).items():
            if not is_shown(link, rules):
                options += ["--symlink", target, link]
        options += ["--proc", "/proc", "--dev", "/dev"]
        if not is_shown("/", rules):
            sealed.append("/")
        for path in sealed:
            options += ["--remount-ro", path]
        return [bwrap, *options, "--chdir", view.folder, "--", *argv]


@cache
def _system() -> tuple[tuple[str, ...], dict[str, str], tuple[str, ...]]:
    """The system's real paths, the links to them, and what in /etc only some users, this one among them, may read."""
    real = {path: os.path.realpath(path) for path in (*_SYSTEM, *_SYSTEM_FILES) if Path(path).exists()}
    private = []
    for parent, folders, files in os.walk("/etc"):
        for name in (*folders, *files):
            path = Path(parent, name)
            if os.access(path, os.R_OK) and not path.lstat().st_mode & stat.S_IROTH:
                private.append(str(path))
    return tuple(real.values()), {link: target for link, target in real.items() if link != target}, tuple(private)
