"""Proving that the sandbox confines, before anything relies on it."""

import subprocess

import anyio

from shared import text
from worker.sandbox import SANDBOX, View
from worker.scratch import Scratch

_SECONDS = 10
_SCRIPT = """
exec 2>/dev/null
read -r word <inside && echo "$word"
read -r word <.env && echo "$word"
read -r word <"$0/outside" && echo "$word"
(echo >written); (echo >"$0/written")
exit 0
"""


async def problem(scratch: Scratch) -> str | None:
    """Try to read a folder, to read what is hidden and outside, and to write. Returns what is wrong, if anything."""
    outside = scratch.root / "probe"
    folder = outside / "folder"
    try:
        scratch.make()
        folder.mkdir(parents=True)
        for path in (folder / "inside", folder / ".env", outside / "outside"):
            path.write_text(f"{path.name}\n")
        view = View(str(folder), scratch, readable=(str(folder),), hidden=(str(folder / ".env"),))
        command = SANDBOX.wrap(view, ["/bin/sh", "-c", _SCRIPT, str(outside)])
        with anyio.fail_after(_SECONDS):
            done = await anyio.run_process(command, stdin=subprocess.DEVNULL, cwd=folder, env={}, check=False)
    except OSError as error:
        return f"{str(error) or 'Its probe did not end.'} {SANDBOX.remedy}"
    if done.returncode != 0:
        complaint = text.storable(done.stderr.decode(errors="replace")).strip()[:200]
        return f"It did not start ({complaint}). {SANDBOX.remedy}"
    if done.stdout != b"inside\n" or (folder / "written").exists() or (outside / "written").exists():
        return f"It did not confine its probe. {SANDBOX.remedy}"
    return None
