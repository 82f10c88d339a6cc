"""The owner's scripts that run before and after a task uses a resource: `async-tasks/hooks/RESOURCE/EVENT.sh`."""

import codecs
import os
from pathlib import Path

import anyio
import msgspec

from shared.installation.home import Home
from shared.processes import child
from shared.processes.child import ChildCommand
from shared.tasks.model import Task
from worker.base.output import Output
from worker.base.scratch import Scratch

_TIMEOUT_SECONDS = {"pre_start": 60, "post_complete": 30, "on_error": 30}
_FIRST_LINE_BYTES = 512


class Hooks:
    def __init__(self, task: Task, home: Home, scratch: Scratch, environment: dict[str, str], output: Output) -> None:
        self._task = task
        self._home = home
        self._scratch = scratch
        self._environment = environment
        self._output = output
        self._acquired: list[str] = []

    async def before(self) -> str | None:
        """Run each resource's `pre_start` hook. Stop at the first that fails, and return its error message."""
        for resource in dict.fromkeys(map(self._folder_name, self._task.spec.resources)):
            error_message = await self._run(resource, "pre_start")
            if error_message:
                return error_message
            self._acquired.append(resource)
        return None

    async def after(self, *, completed: bool) -> str | None:
        """Release the resources in reverse order. Return the error message of the first `post_complete` that fails."""
        error_messages = []
        for resource in reversed(self._acquired):
            error_message = await self._run(resource, "post_complete") if completed else None
            if error_message or not completed:
                await self._run(resource, "on_error")
            error_messages.append(error_message)
        return next(filter(None, error_messages), None)

    def _folder_name(self, resource: str) -> str:
        """Return the name of a resource's folder of hooks. Case is ignored, as it is in the names of resources."""
        names = sorted(path.name for path in self._home.hooks.glob("*") if path.name.lower() == resource.lower())
        return names[0] if names and resource not in names else resource

    async def _run(self, resource: str, event: str) -> str | None:
        """Run one hook, if it exists, and return an error message if it fails."""
        script = self._home.hooks / resource / f"{event}.sh"
        if not script.is_file():
            return None
        name = f"The hook {resource}/{event}.sh"
        self._output.remark(f"> {name}\n")
        try:
            with script.open("rb") as file:
                first_line = file.readline(_FIRST_LINE_BYTES)
            if first_line.endswith(b"\r\n") or first_line.startswith(codecs.BOM_UTF8):
                message = f"{name} has Windows line ends (CRLF) or a byte order mark. Save it with LF and no mark."
                self._output.remark(f"{message}\n")
                return message
            argv = [*_interpreter(script, first_line), str(script), str(self._write_task_file())]
            command = ChildCommand(argv, Path(os.devnull), str(script.parent), self._environment)
            async with child.start(command) as process, process.pumping(self._remark, self._remark):
                process.release()
                with anyio.move_on_after(_TIMEOUT_SECONDS[event]):
                    status = await process.wait()
                if process.is_running:
                    return f"{name} ran for more than {_TIMEOUT_SECONDS[event]} seconds."
        except OSError as error:
            return f"{name} could not be started: {error}"
        if status == 0:
            return None
        last_line = self._output.last_remarks.strip().rpartition("\n")[2]
        # If the hook printed nothing, the last line is Solar's own announcement of it.
        last_line = last_line.removeprefix(f"> {name}")
        return f"{name} exited with status {status}. {last_line}".strip()

    async def _remark(self, data: bytes) -> None:
        self._output.remark(data.decode(errors="replace"))

    def _write_task_file(self) -> Path:
        task = self._task
        self._scratch.make()
        description = {
            "task_id": task.id,
            "title": task.title,
            "workspace": task.workspace,
            "instructions": task.instructions,
        }
        self._scratch.task_file.write_bytes(msgspec.json.encode(description | {"config": task.spec}))
        return self._scratch.task_file


def _interpreter(script: Path, first_line: bytes) -> list[str]:
    """Return the command to put before a script that is not executable."""
    if os.access(script, os.X_OK):
        return []
    if not first_line.startswith(b"#!"):
        return ["/bin/sh"]
    # The line is read as the kernel reads it: a program, and at most one argument.
    return os.fsdecode(first_line[2:]).strip().split(maxsplit=1) or ["/bin/sh"]
