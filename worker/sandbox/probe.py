"""Proving that the sandbox confines, before anything relies on it, and finding out whether it has overlays."""

import os
import socket
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from shared.base import text
from shared.processes import child
from shared.processes.child import ChildCommand
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, MountAccess, SandboxView, layers, loopback
from worker.sandbox.view import SandboxNetwork

_TIMEOUT_SECONDS = 10
_SCRIPT = f"""
exec 2>/dev/null
for file in inside "$0/outside" "$0/lent/layered" "$0/lent/hidden"; do read -r word <"$file" && echo "$word"; done
(echo >written); (echo >"$0/written"); (echo >"$0/lent/written")
{SANDBOX.network_probe}
exit 0
"""


class Probe(NamedTuple):
    # What is wrong with the sandbox and what to do about it, or None if it works.
    problem: str | None
    has_overlays: bool = False


async def run(scratch: Scratch) -> Probe:
    """Run a script in the sandbox. It must read what it is shown, and not read, write or reach anything else."""
    outside = scratch.root / "probe"
    folder = outside / "folder"
    lent = outside / "lent"
    try:
        scratch.make()
        folder.mkdir(parents=True)
        lent.mkdir()
        for path in (folder / "inside", outside / "outside", lent / "layered", lent / "hidden"):
            path.write_text(f"{path.name}\n")
        if SANDBOX.remaps:
            with suppress(OSError):
                overlay = Mount(str(lent), MountAccess.WRITE, layer=layers.make(outside / "layer", ["hidden"]))
                if await _find_problem(scratch, folder, [overlay], b"inside\nlayered\n") is None:
                    return Probe(None, has_overlays=True)
        return Probe(await _find_problem(scratch, folder, [], b"inside\n"))
    except OSError as error:
        return Probe(f"{str(error) or 'Its probe did not end.'} {SANDBOX.remedy}")


async def run_in_full(scratch: Scratch) -> Probe:
    """Also prove that the proxy can be put inside. A run need not, because it does that for itself."""
    probe = await run(scratch)
    if probe.problem is not None or not SANDBOX.has_own_loopback:
        return probe
    problem = "Solar could not open its proxy inside the sandbox in time."
    with anyio.move_on_after(_TIMEOUT_SECONDS):
        async with loopback.prepare([0]) as private:
            view = SandboxView("/", scratch, network=SandboxNetwork(start_pipes=private.pipes))
            command = ChildCommand(SANDBOX.wrap(view, ["/bin/sh", "-c", ":"]), Path(os.devnull), "/", {}, private.pipes)
            async with child.start(command) as process:
                process.release()
                try:
                    (listener,) = await private.listen()
                except OSError as error:
                    problem = str(error)
                else:
                    listener.close()
                    return probe
    return Probe(f"{problem} {SANDBOX.remedy}")


async def _find_problem(scratch: Scratch, folder: Path, mounts: list[Mount], expected: bytes) -> str | None:
    outside = folder.parent
    view = SandboxView(str(folder), scratch, (Mount(str(folder)), *mounts))
    with socket.create_server(("127.0.0.1", 0)) as listener, anyio.fail_after(_TIMEOUT_SECONDS):
        command = SANDBOX.wrap(view, ["/bin/sh", "-c", _SCRIPT, str(outside), str(listener.getsockname()[1])])
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, cwd=folder, env={}, check=False)
    if done.returncode != 0:
        complaint = text.storable(done.stderr.decode(errors="replace")).strip()[:200]
        return f"It did not start ({complaint}). {SANDBOX.remedy}"
    if done.stdout != expected or any((place / "written").exists() for place in (folder, outside, outside / "lent")):
        return f"It did not confine its probe. {SANDBOX.remedy}"
    return None
