"""The owner's scripts around the use of a resource: `async-tasks/hooks/RESOURCE/EVENT.sh`."""

import os
from pathlib import Path

import anyio
import msgspec

from shared.home import Home
from shared.tasks.model import Task
from worker import child
from worker.child import Command
from worker.output import Output
from worker.scratch import Scratch

_SECONDS = {"pre_start": 60, "post_complete": 30, "on_error": 30}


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
        for resource in self._task.spec.resources:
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

    async def _run(self, resource: str, event: str) -> str | None:
        script = self._home.hooks / resource / f"{event}.sh"
        if not script.is_file():
            return None
        name = f"The hook {resource}/{event}.sh"
        self._output.remark(f"> {name}\n")
        try:
            argv = [*(() if os.access(script, os.X_OK) else ("/bin/sh",)), str(script), str(self._task_file())]
            command = Command(argv, Path(os.devnull), str(script.parent), self._environment)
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
