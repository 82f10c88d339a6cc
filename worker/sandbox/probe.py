"""Proving that the sandbox confines, before anything relies on it, and finding out whether it has overlays."""

import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import anyio

from shared.base import text
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, MountAccess, SandboxView, layers

_TIMEOUT_SECONDS = 10
_SCRIPT = """
exec 2>/dev/null
for file in inside "$0/outside" "$0/lent/layered" "$0/lent/hidden"; do read -r word <"$file" && echo "$word"; done
(echo >written); (echo >"$0/written"); (echo >"$0/lent/written")
exit 0
"""


class Probe(NamedTuple):
    # What is wrong with the sandbox and what to do about it, or None if it works.
    problem: str | None
    has_overlays: bool = False


async def run(scratch: Scratch) -> Probe:
    """Run a script in the sandbox. It must read what it is shown, and fail to read or to write anything else."""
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


async def _find_problem(scratch: Scratch, folder: Path, mounts: list[Mount], expected: bytes) -> str | None:
    outside = folder.parent
    view = SandboxView(str(folder), scratch, (Mount(str(folder)), *mounts))
    command = SANDBOX.wrap(view, ["/bin/sh", "-c", _SCRIPT, str(outside)])
    with anyio.fail_after(_TIMEOUT_SECONDS):
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, cwd=folder, env={}, check=False)
    if done.returncode != 0:
        complaint = text.storable(done.stderr.decode(errors="replace")).strip()[:200]
        return f"It did not start ({complaint}). {SANDBOX.remedy}"
    if done.stdout != expected or any((place / "written").exists() for place in (folder, outside, outside / "lent")):
        return f"It did not confine its probe. {SANDBOX.remedy}"
    return None
