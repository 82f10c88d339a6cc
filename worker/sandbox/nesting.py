"""Finding out whether bubblewrap can start inside Solar's sandbox, as an agent CLI's own sandbox has to."""

import os
import shutil
import subprocess

import anyio

from shared.base import text
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, SandboxView
from worker.sandbox.installs import Installs

_TIMEOUT_SECONDS = 10
# Codex asks for these namespaces for each command that a reader runs.
_INNER_OPTIONS = ("--unshare-user", "--unshare-pid", "--unshare-net", "--ro-bind", "/", "/")


async def find_problem(scratch: Scratch) -> str | None:
    """Return why a sandbox does not start inside one that works. It is None too where no run tries to nest one."""
    bwrap = shutil.which("bwrap")
    if not SANDBOX.nests or bwrap is None:
        return None
    installs = Installs(os.environ.get("PATH", os.defpath), [str(scratch.root)])
    installs.add_command([bwrap])
    scratch.make()
    view = SandboxView("/", scratch, tuple(map(Mount, sorted(installs.readable))), installs.links)
    command = SANDBOX.wrap(view, [bwrap, *_INNER_OPTIONS, "/bin/sh", "-c", ":"])
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, cwd="/", env={}, check=False)
        if done.returncode == 0:
            return None
        complaint = text.storable(done.stderr.decode(errors="replace")).strip()[:200]
        return f"No sandbox can start inside Solar's ({complaint})."
    return f"A sandbox inside Solar's did not start in {_TIMEOUT_SECONDS} s."
