"""Commands that run where a confined agent would, in each kind of sandbox that users have."""

import hashlib
import shutil
import subprocess
import sys
from functools import cached_property

import psutil
import pytest

from tests.support import stand_ins
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import write

# Bubblewrap before 0.11, as on Ubuntu 24.04, does not know the option.
_WITHOUT_OVERLAYS = """#!/bin/sh
case " $* " in *" --overlay-src "*) echo "bwrap: Unknown option --overlay-src" >&2; exit 1 ;; esac
[ "$1" = --version ] && echo "bubblewrap 0.9.0" && exit
exec {} "$@"
"""
# As under Ubuntu's profile bwrap-userns-restrict, nothing inside the sandbox can make another.
_WITHOUT_NESTING = """#!/bin/sh
exec {} --unshare-user --disable-userns "$@"
"""
# Seatbelt can put nothing at another path, and has no overlays.
_AS_ON_MACOS = """
import sys
from worker.main import main
from worker.sandbox import SANDBOX
SANDBOX.remaps = False
SANDBOX.home = lambda scratch: str(scratch.home)
sys.exit(main())
"""


def in_sandboxes(*kinds):
    return pytest.mark.parametrize("agent", kinds, indirect=True)


on_linux = in_sandboxes("overlays", "no overlays")
each_sandbox = in_sandboxes("overlays", "no overlays", "another path")


class Agent:
    def __init__(self, solar, sandbox):
        self.solar = solar
        self.sandbox = sandbox
        self.worker = None
        stand_ins.install(solar)
        if sandbox == "no overlays":
            without_overlays(solar)

    @cached_property
    def client(self):
        return self.solar.mcp()

    def configure(self, toml):
        self.solar.configure(f"{toml}\n{(self.solar.home / 'config.toml').read_text()}")

    def start_worker(self):
        if self.sandbox != "another path":
            self.worker = self.solar.worker()
            return
        self.worker = self.solar.start_worker("-Ic", _AS_ON_MACOS, "serve", program=sys.executable)

    def start(self, *commands, **fields):
        if self.worker is None:
            self.start_worker()
        task = self.client.queue(stand_ins.prompt(*commands), provider="claude", **fields)
        return self.client.ok("task.authorize_run", ref(task)) if task["awaiting_approval"] else task

    def run(self, *commands, **fields):
        return self.client.wait(self.start(*commands, **fields), 90)["result"]

    def says(self, *commands, **fields):
        result = self.run(*commands, **fields)
        assert result["error"] is None, result
        return result["text"]

    def pause(self, before, after, **fields):
        """Start a run, and return it once it has done `before`. It does `after` when `resume` is called."""
        self._signals = self.solar.root / "signals"
        self._signals.mkdir(exist_ok=True)
        self.configure(f"sandbox_paths = ['{self._signals}']")
        waiting = f"sh -c 'until [ -e {self._signals}/go ]; do sleep 0.05; done' zzpaused"
        task = self.start(*before, waiting, *after, **fields)
        eventually(lambda: any(line.rstrip().endswith("done zzpaused") for line in self._descendants()))
        return task

    def resume(self, task):
        (self._signals / "go").touch()
        return self.client.wait(task)["result"]

    def _descendants(self):
        for process in psutil.Process(self.worker.pid).children(recursive=True):
            try:
                yield " ".join(process.cmdline())
            except psutil.Error:
                continue


def without_overlays(solar):
    replace_bubblewrap(solar, _WITHOUT_OVERLAYS)


def without_nesting(solar):
    replace_bubblewrap(solar, _WITHOUT_NESTING)


def replace_bubblewrap(solar, script):
    write(solar.root, {"old/bwrap": script.format(shutil.which("bwrap"))})
    solar.environment["PATH"] = f"{solar.root}/old:{solar.environment['PATH']}"


def scopes(*paths):
    return {"access_policy": {"mode": "write", "scopes": [str(path) for path in paths]}}


def fingerprint(folder):
    """Of every name, mode and byte but git's own."""
    options = ("--sort=name", "--exclude=.git", "--mtime=@0", "--owner=0", "--group=0")
    return hashlib.sha256(subprocess.check_output(["tar", "-c", *options, "-C", folder, "."])).hexdigest()
