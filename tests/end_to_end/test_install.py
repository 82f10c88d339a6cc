"""The README's commands on a machine that has only Python and git. These reach the package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.repositories import commit, git

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

ROOT = Path(__file__).parents[2]
README_COMMAND = ("run", "git log --oneline -3", "--provider", "shell")


@pytest.fixture
def clone(solar):
    """The working tree as a fresh repository, in a path with a space."""
    folder = solar.root / "fresh clone"
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit(folder)
    index = {
        name: value
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY") or name[:4] in ("PIP_", "SSL_")
    }
    solar.environment |= index | {"PATH": f"{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"}
    del solar.environment["SOLAR_HOME"]
    return folder


def run(solar, program, *arguments, cwd):
    process = solar.spawn(*arguments, program=program, cwd=cwd, stdout=subprocess.PIPE)
    stdout = process.communicate()[0].decode()
    assert process.returncode == 0
    return stdout


def test_the_first_command_works_in_a_fresh_clone(solar, clone):
    assert run(solar, "scripts/solar", *README_COMMAND, cwd=clone) == git(clone, "log", "--oneline")
    assert git(clone, "status", "--porcelain") == ""


def test_installs_from_a_wheel_and_a_git_url_work_beside_a_projects_own_packages(solar, clone):
    project = solar.workspace
    for name in ("shared", "worker"):
        (project / name).mkdir()
        (project / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    commit(project)
    environment = solar.root / "environment"
    run(solar, "python3", "-m", "venv", environment, cwd=solar.root)
    pip = environment / "bin" / "pip"
    run(solar, pip, "wheel", "-q", "--no-deps", clone, cwd=solar.root)
    for source in (next(solar.root.glob("*.whl")), f"git+{clone.as_uri()}"):
        run(solar, pip, "install", "-q", source, cwd=solar.root)
        assert run(solar, environment / "bin" / "solar", *README_COMMAND, cwd=project) == git(
            project, "log", "--oneline"
        )
        run(solar, pip, "uninstall", "-qy", "solar-gateway", cwd=solar.root)
