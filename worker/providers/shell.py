"""The shell provider. A task's instructions are a `sh` script, and the script's standard output is the result."""

from shared.tasks.model import Task
from worker.base.failure import Failure
from worker.base.output import Output
from worker.providers.base import Provider, RunSettings, text_decoder


class Shell(Provider):
    # If the script came on standard input, the first command that reads its input would swallow the rest of it.
    reads_input = False

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._stdout = text_decoder()

    def input(self, context: list[str]) -> str:
        return self.task.instructions

    def arguments(self, settings: RunSettings) -> list[str]:
        return [*settings.owners_arguments, str(settings.input_file)]

    def on_stdout(self, data: bytes) -> None:
        self.output.answer(self._stdout.decode(data))

    def conclude(self, exit_code: int) -> Failure | None:
        self.output.answer(self._stdout.decode(b"", final=True))
        return super().conclude(exit_code)
