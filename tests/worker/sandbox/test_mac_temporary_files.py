"""A run's temporary files on macOS. Bubblewrap imitates Seatbelt here: only the run's own folder can be written."""

import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from worker.base.scratch import Scratch
from worker.sandbox.seatbelt import Seatbelt

PATH = "/usr/bin:/bin"


@pytest.fixture
def scratch(tmp_path):
    root = tmp_path.resolve() / "Library/Application Support/solar/runs" / f"{'0' * 36}.scratch"
    root.parent.mkdir(parents=True)
    scratch = Scratch(root)
    scratch.make()
    yield scratch
    anyio.run(scratch.remove)


def test_the_link_is_short_and_goes_with_the_run(scratch):
    for _ in ("the agent", "its check"):
        link = Path(Seatbelt().prepare_variables(scratch, PATH)["TMPDIR"])
    assert (link.resolve(), len(str(link)) < 30) == (scratch.tmp, True)
    anyio.run(scratch.remove)
    assert not link.is_symlink()


@pytest.mark.parametrize(
    ("arguments", "prefix", "is_folder"),
    [([], "tmp.", False), (["-d"], "tmp.", True), (["-dt", "a b"], "a b.", True), (["-q", "-t", "x"], "x.", False)],
)
def test_mktemp_is_given_a_template_in_the_runs_own_folder(scratch, arguments, prefix, is_folder):
    variables = Seatbelt().prepare_variables(scratch, PATH)
    made = Path(subprocess.check_output(["mktemp", *arguments], env=variables, text=True).rstrip("\n"))
    assert (made.parent.resolve(), made.name.startswith(prefix), made.is_dir()) == (scratch.tmp, True, is_folder)


def test_mktemp_keeps_a_template_or_a_folder_that_it_is_given(scratch):
    variables = Seatbelt().prepare_variables(scratch, PATH)
    for arguments in (["-d", "mine.XXXXXX"], ["-p", "."]):
        subprocess.run(["mktemp", *arguments], env=variables, cwd=scratch.home, check=True)
    assert (len(list(scratch.home.iterdir())), list(scratch.tmp.iterdir())) == (2, [])


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is Linux's")
@pytest.mark.parametrize(
    "command",
    [
        ["zsh", "-fc", "cat <<END\nword\nEND"],
        [sys.executable, "-c", "import os, socket; socket.socket(1).bind(os.environ['TMPDIR'] + '/tool.sock')"],
    ],
    ids=["a here-document", "a Unix socket"],
)
def test_what_fails_with_tmpdir_alone_works(scratch, command):
    def succeeds(variables):
        sandbox = ["bwrap", "--ro-bind", "/", "/", "--bind", scratch.tmp, scratch.tmp, "--dev", "/dev"]
        return subprocess.run([*sandbox, *command], env=variables, capture_output=True, check=False).returncode == 0

    assert not succeeds({"PATH": PATH, "TMPDIR": str(scratch.tmp)})
    assert succeeds(Seatbelt().prepare_variables(scratch, PATH))
