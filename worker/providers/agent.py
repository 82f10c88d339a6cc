"""What the agent CLIs have in common: a prompt on standard input, and JSON events on standard output."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from shared import text
from shared.limits import MIB
from shared.lines import Lines
from shared.tasks.model import Task
from shared.tasks.runs import Checkpoint
from worker.output import Output
from worker.providers.base import Failure, Provider

# It comes first also because a CLI takes a prompt that starts with a slash for one of its own commands.
_PREAMBLE = """\
You are working unattended, so nobody can answer a question. Your last message is all that the person who asked \
will read: make it the whole answer."""

_EVENT_BYTES = 64 * MIB
_STEP_CHARS = 200
_DENIALS_LISTED = 10


class Agent(Provider):
    def __init__(self, task: Task, output: Output) -> None:
        super().__init__(task, output)
        self._lines = Lines(_EVENT_BYTES)
        # The latest message: the answer, unless the agent turns out to go on.
        self._message = ""
        self._finished = False
        self._failure: Failure | None = None

    @abstractmethod
    def arguments(self, owners_arguments: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def on_event(self, event: Any) -> None:
        """Turn one of the CLI's events into calls of the methods below. One that is not recognised is ignored."""

    def began(self, conversation_id: str) -> None:
        self.checkpoint = Checkpoint(_brief(conversation_id))

    def said(self, message: str) -> None:
        if message != self._message:
            self._move_on()
            self._message = message

    def did(self, step: str) -> None:
        self._move_on()
        self.output.remark(f"> {_brief(step)}\n")
        self.checkpoint = Checkpoint(self.checkpoint.conversation_id if self.checkpoint else None, _brief(step))

    def was_denied(self, step: str) -> None:
        if len(self.report.denied_tool_calls) < _DENIALS_LISTED:
            self.report.denied_tool_calls.append(_brief(step))

    def finished(self) -> None:
        self._finished, self._failure = True, None

    def failed(self, message: str) -> None:
        if message == self._message:
            self._message = ""
        self._failure = Failure("provider_failed", message)

    def input(self) -> str:
        brief = "\n".join(f"{name}: {value}" for name, value in self.task.spec.brief().items())
        return "\n\n".join(filter(None, (_PREAMBLE, brief, self.task.instructions)))

    def invocation(self, owners_arguments: Sequence[str], input_file: Path) -> tuple[list[str], Path]:
        return self.arguments(owners_arguments), input_file

    def on_stdout(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if line is None:
                self.output.remark(f"An event of more than {_EVENT_BYTES // MIB} MiB was left out.\n")
                continue
            try:
                event = msgspec.json.decode(line)
            except (ValueError, RecursionError):
                self.output.remark(line.decode(errors="replace") + "\n")
            else:
                self.on_event(event)

    def conclude(self, exit_code: int) -> Failure | None:
        self.on_stdout(b"\n")
        exited_badly = super().conclude(exit_code)
        failure = self._failure or exited_badly
        if self._finished and self._message.strip():
            self.output.answer(self._message, end="" if self._message.endswith("\n") else "\n")
            return failure
        self._move_on()
        return failure or Failure("empty_result", "The agent ended without an answer.")

    def _move_on(self) -> None:
        if self._message:
            self.output.remark(f"{self._message}\n")
        self._message = ""


def count(usage: dict[str, Any], name: str) -> int:
    value = usage.get(name)
    return value if isinstance(value, int) and 0 <= value < 2**53 else 0


def tool_call(name: object, arguments: object) -> str:
    return f"{name} {msgspec.json.encode(arguments).decode()}"


def _brief(step: str) -> str:
    return text.storable(" ".join(step[: 2 * _STEP_CHARS].split())[:_STEP_CHARS])
