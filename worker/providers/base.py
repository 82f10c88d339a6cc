"""What the runner needs of a provider. One instance serves one run, and does no I/O of its own."""

import codecs
import signal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from shared.tasks.model import Task
from shared.tasks.runs import Checkpoint, Outcome, Report
from worker.output import Output


class Failure(Struct, frozen=True):
    code: str
    message: str
    outcome: Outcome = Outcome.FAILED


class Provider(ABC):
    def __init__(self, task: Task, output: Output) -> None:
        self.task = task
        self.output = output
        self.report = Report()
        self.checkpoint: Checkpoint | None = None
        self._stderr = text_decoder()

    @abstractmethod
    def input(self) -> str:
        """The text of the run's input file."""

    @abstractmethod
    def invocation(self, owners_arguments: Sequence[str], input_file: Path) -> tuple[list[str], Path]:
        """The program's arguments, and its standard input."""

    @abstractmethod
    def on_stdout(self, data: bytes) -> None: ...

    def on_stderr(self, data: bytes) -> None:
        self.output.remark(self._stderr.decode(data))

    def conclude(self, exit_code: int) -> Failure | None:
        """Take in the end of the output, and say what went wrong, if anything did."""
        self.report.exit_code = exit_code
        if exit_code == 0:
            return None
        how = (
            f"It exited with status {exit_code}."
            if exit_code > 0
            else f"It was killed: {signal.strsignal(-exit_code)}."
        )
        return Failure("exit_status", f"{self.output.last_remarks.rstrip()}\n{how}".lstrip())


def text_decoder() -> codecs.IncrementalDecoder:
    return codecs.getincrementaldecoder("utf-8")("replace")
