"""The owner's scripts around the use of a resource: `async-tasks/hooks/RESOURCE/EVENT.sh`."""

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

_SECONDS = {"pre_start": 60, "post_complete": 30, "on_error": 30}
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
        """Run each resource's pre_start. Returns the first complaint."""
        for resource in dict.fromkeys(map(self._folder_name, self._task.spec.resources)):
            if complaint := await self._run(resource, "pre_start"):
                return complaint
            self._acquired.append(resource)
        return None

    async def after(self, *, completed: bool) -> str | None:
        """Let go of what was acquired, last first. Returns the first complaint of a post_complete."""
        complaints = []
        for resource in reversed(self._acquired):
            complaint = await self._run(resource, "post_complete") if completed else None
            if complaint or not completed:
                await self._run(resource, "on_error")
            complaints.append(complaint)
        return next(filter(None, complaints), None)

    def _folder_name(self, resource: str) -> str:
        """A resource is the same in any case, so its hooks are too."""
        names = sorted(path.name for path in self._home.hooks.glob("*") if path.name.lower() == resource.lower())
        return names[0] if names and resource not in names else resource

    async def _run(self, resource: str, event: str) -> str | None:
        script = self._home.hooks / resource / f"{event}.sh"
        if not script.is_file():
            return None
        name = f"The hook {resource}/{event}.sh"
        self._output.remark(f"> {name}\n")
        try:
            with script.open("rb") as file:
                first_line = file.readline(_FIRST_LINE_BYTES)
            if first_line.endswith(b"\r\n") or first_line.startswith(codecs.BOM_UTF8):
                complaint = f"{name} has Windows line ends (CRLF) or a byte order mark. Save it with LF and no mark."
                self._output.remark(f"{complaint}\n")
                return complaint
            argv = [*_interpreter(script, first_line), str(script), str(self._task_file())]
            command = ChildCommand(argv, Path(os.devnull), str(script.parent), self._environment)
            async with child.start(command) as process, process.pumping(self._remark, self._remark):
                process.release()
                with anyio.move_on_after(_SECONDS[event]):
                    status = await process.wait()
                if process.is_running:
                    return f"{name} ran for more than {_SECONDS[event]} seconds."
        except OSError as error:
            return f"{name} could not be started: {error}"
        last_words = self._output.last_remarks.strip().rpartition("\n")[2]
        return f"{name} exited with status {status}. {last_words.removeprefix(f'> {name}')}".strip() if status else None

    async def _remark(self, data: bytes) -> None:
        self._output.remark(data.decode(errors="replace"))

    def _task_file(self) -> Path:
        task = self._task
        self._scratch.make()
        described = {
            "task_id": task.id,
            "title": task.title,
            "workspace": task.workspace,
            "instructions": task.instructions,
        }
        self._scratch.task_file.write_bytes(msgspec.json.encode(described | {"config": task.spec}))
        return self._scratch.task_file


def _interpreter(script: Path, first_line: bytes) -> list[str]:
    if os.access(script, os.X_OK):
        return []
    # As the kernel reads the line: a program, and at most one argument.
    named = os.fsdecode(first_line[2:]).strip().split(maxsplit=1) if first_line.startswith(b"#!") else []
    return named or ["/bin/sh"]
