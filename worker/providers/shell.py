"""The instructions are a `sh` script, and its standard output is the result."""

import os
from collections.abc import Sequence
from pathlib import Path

from shared.tasks.model import Task
from worker.output import Output
from worker.providers.base import Failure, Provider, text_decoder


class Shell(Provider):
    def __init__(self, task: Task, output: Output) -> None:
        super().__init__(task, output)
        self._stdout = text_decoder()

    def input(self) -> str:
        return self.task.instructions

    def invocation(self, owners_arguments: Sequence[str], input_file: Path) -> tuple[list[str], Path]:
        # On standard input, the first command that reads would swallow the rest of the script.
        return [*owners_arguments, str(input_file)], Path(os.devnull)

    def on_stdout(self, data: bytes) -> None:
        self.output.answer(self._stdout.decode(data))

    def conclude(self, exit_code: int) -> Failure | None:
        self.output.answer(self._stdout.decode(b"", final=True))
        return super().conclude(exit_code)
