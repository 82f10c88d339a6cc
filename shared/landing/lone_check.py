"""Having a check run outside any run: before a landing, and for `solar init`.

Only the worker's code can make a copy and a sandbox, so this starts it in a process of its own (`worker.lone_check`).
"""

import os
import subprocess
from pathlib import Path

import anyio
import msgspec
from msgspec import Struct

from shared.installation.invocation import worker_command
from shared.tasks.endings import CheckEnding, CheckSurroundings
from shared.tasks.spec import Spec

# With this limit, the check ends before its scratch folder could be taken for an abandoned one.
MOST_SECONDS = 3000


class CheckRequest(Struct, frozen=True):
    spec: Spec
    commit: str
    sandboxed: bool
    # The output is added to this file. Without one, it goes to standard error.
    log: str | None


class CheckAnswer(Struct, frozen=True):
    # Either the check ran to its end, or `problem` says why it did not.
    result: CheckEnding | None = None
    problem: str | None = None
    refused_hosts: list[str] = []


async def run(spec: Spec, commit: str, surroundings: CheckSurroundings, log: Path | None) -> CheckAnswer:
    request = CheckRequest(spec, commit, surroundings.sandboxed, str(log) if log else None)
    environment = os.environ | {"PATH": surroundings.search_path}
    command = worker_command("check")
    process = await anyio.open_process(
        command, env=environment, stdin=subprocess.PIPE, stderr=None, start_new_session=True
    )
    assert process.stdin is not None
    assert process.stdout is not None
    try:
        await process.stdin.send(msgspec.json.encode(request) + b"\n")
        output = b"".join([data async for data in process.stdout])
    finally:
        # The end of its input tells the process to stop the check and clean up, which a kill would not let it do.
        with anyio.CancelScope(shield=True):
            await process.aclose()
    if process.returncode != 0:
        return CheckAnswer(problem=f"The process that runs checks ended with status {process.returncode}.")
    return msgspec.json.decode(output, type=CheckAnswer)
