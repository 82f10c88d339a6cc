"""What the agent CLIs have in common: a prompt on standard input, and JSON events on standard output."""

import json
import re
from abc import abstractmethod
from typing import Any, ClassVar

from shared.base import clock, text
from shared.base.limits import MIB
from shared.base.lines import Lines, TooLong
from shared.spend.usage import Tokens
from shared.tasks import log_lines
from shared.tasks.endings import USAGE_LIMIT, Checkpoint, ModelCall
from shared.tasks.model import Task
from shared.tasks.notices import DELIVERY_CHARS
from worker.base.failure import Failure
from worker.base.output import Output
from worker.base.usage import model_name
from worker.providers import resets
from worker.providers.base import Provider

# The preamble also keeps the prompt from starting with a slash, which a CLI would take for one of its own commands.
_PREAMBLE = """\
You are working unattended. Your last message is all that the person who asked will read: make it the whole answer."""
_NO_QUESTIONS = "Nobody can answer a question."
_QUESTIONS = """\
Decide what you reasonably can by yourself. If you cannot go on without a decision of theirs, end that message with \
your question in a <question> block, and you will get their answer in this conversation."""

_DELIVERY = f"End that message with a <delivery> block of at most {DELIVERY_CHARS} characters. It goes to their phone."

# A status code counts only after one of these words, since a bare number may be a count or a position in the request.
_STATUS = r"(?:status|code|error|http)\W{1,4}"
_AUTHENTICATION = re.compile(
    rf"{_STATUS}401\b|unauthori[sz]ed|unauthenticated|authenticat|not (logged|signed) in|/login"
    r"|(log|sign) ?in (again|required)|auth method"
    r"|(invalid|missing|incorrect)[ _](x-)?api[ _-]key|api[ _]key (is )?not valid|\w+_API_KEY",
    re.IGNORECASE,
)
_USAGE_LIMIT = re.compile(
    rf"{_STATUS}429\b|too many requests|(usage|rate)[ _]limit|hit your .{{0,20}}limit"
    r"|out of (extra )?usage|(?<!disk )quota|resource_exhausted",
    re.IGNORECASE,
)
# These errors look like a usage limit, but waiting does not end them.
_OUT_OF_CREDIT = re.compile(r"credit balance|insufficient_quota|quota exceeded\. check your plan", re.IGNORECASE)

_EVENT_BYTES = 64 * MIB
_STEP_CHARS = 200
# The log has this much of the beginning and of the end of a command's output.
_OUTPUT_HEAD_CHARS = 500
_OUTPUT_TAIL_CHARS = 1500
_DENIALS_LISTED = 10
_STDERR_BYTES = 4096


class Agent(Provider):
    """An agent CLI. A subclass supplies `arguments`, and an `on_event` that calls the `record_` methods."""

    http_statuses: ClassVar[dict[int, int]] = {}

    def __init__(self, task: Task, output: Output, heading: list[str]) -> None:
        super().__init__(task, output, heading)
        self._lines = Lines(_EVENT_BYTES)
        # The latest message is the answer. It is shown as progress only once the agent turns out to go on.
        self._message = ""
        self._is_message_shown = False
        self._has_finished = False
        self._error: str | None = None
        self._refused_logins = 0
        self._last_stderr = b""

    @abstractmethod
    def on_event(self, event: Any) -> None:
        """Turn one of the CLI's events into calls of the `record_` methods. Ignore an event that is not recognised."""

    def record_start(self, conversation_id: str) -> None:
        """Note the id by which the CLI's conversation can be found and continued."""
        self.checkpoint = Checkpoint(_shorten(conversation_id))

    def record_usage(self, model: object, tokens: Tokens) -> None:
        """Add one model's tokens to the run's totals."""
        self.totals = [*(self.totals or ()), ModelCall(id="", model=model_name(model), tokens=tokens)]

    def record_message(self, message: str) -> None:
        """Note one whole message of the agent. The last one is the answer, so join any pieces before calling this."""
        self._refused_logins = 0
        self.has_worked = True
        if message != self._message:
            self._show_message_as_progress()
            self._message = message
            self._is_message_shown = False

    def record_step(self, step: str) -> None:
        self._refused_logins = 0
        self.has_worked = True
        self.steps += 1
        self._show_message_as_progress()
        self.output.remark(log_lines.step(_shorten(step)))
        self.checkpoint = Checkpoint(self.conversation_id, _shorten(step))

    def record_output(self, printed: str, status: object) -> None:
        """Log what a command printed, shortened, and how it ended."""
        # Secrets are removed first, because a cut could leave part of one.
        printed = self.output.redact(text.storable(printed), False).strip("\n")
        left_out = len(printed) - _OUTPUT_HEAD_CHARS - _OUTPUT_TAIL_CHARS
        if left_out > 0:
            gap = f"\n[... {left_out:,} characters left out ...]\n"
            printed = printed[:_OUTPUT_HEAD_CHARS] + gap + printed[-_OUTPUT_TAIL_CHARS:]
        self.output.remark(log_lines.command_output(printed, _shorten(str(status))))

    def record_denial(self, step: str) -> None:
        if len(self.report.denied_tool_calls) < _DENIALS_LISTED:
            self.report.denied_tool_calls.append(_shorten(step))

    def record_retry(self, error: str) -> None:
        """Log an error after which the CLI will try again."""
        self.output.remark(f"{error}\n")
        if self.lacks_login or _AUTHENTICATION.search(error):
            self._refused_logins += 1
        # One refusal is how a CLI learns to refresh its token. After a second, it would only go on for minutes.
        if self._refused_logins > 1:
            self.fatal_failure = self._classify_failure(error, "provider_failed")

    def record_success(self) -> None:
        """Note that the CLI has ended its turn normally. Without this, the run has no answer."""
        self._has_finished = True
        self._error = None

    def record_failure(self, error: str) -> None:
        if error == self._message:
            self._is_message_shown = True  # The failure carries this text, so it is not also shown as progress.
        self._error = error

    def model_arguments(self) -> list[str]:
        return [f"--model={self.task.spec.model}"] if self.task.spec.model else []

    def input(self, context: list[str]) -> str:
        spec = self.task.spec
        preamble = f"{_PREAMBLE} {_QUESTIONS if spec.may_ask else _NO_QUESTIONS}"
        delivery = _DELIVERY if "delivery" in spec.notify_when else None
        brief = "\n".join(f"{name}: {value}" for name, value in spec.brief().items())
        task = () if self.knows_task else (brief, self.task.instructions)
        return "\n\n".join(filter(None, (preamble, delivery, *context, *task, *self.messages)))

    def on_stdout(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if isinstance(line, TooLong):
                self.output.remark(f"An event of more than {_EVENT_BYTES // MIB} MiB was left out.\n")
            else:
                self._parse(line)

    def on_stderr(self, data: bytes) -> None:
        super().on_stderr(data)
        self._last_stderr = (self._last_stderr + data)[-_STDERR_BYTES:]

    def _parse(self, raw: bytes) -> None:
        try:
            # This parser is lenient, because half an emoji, or a raw newline in a string, must not lose a whole answer.
            event = json.loads(raw.decode(errors="replace"), strict=False)
        except (ValueError, RecursionError):
            self.output.remark(raw.decode(errors="replace") + "\n")
        else:
            self.on_event(event)

    def conclude(self, exit_code: int) -> Failure | None:
        self.on_stdout(b"\n")
        failure = super().conclude(exit_code)
        if self._error is not None:
            failure = self._classify_failure(self._error, "provider_failed")
        elif failure is not None:
            failure = self._classify_failure(failure.message, failure.code)
        if self._has_finished and self._message.strip():
            answer = "\n".join([*self.heading, "", self._message]) if self.heading else self._message
            self.output.forget_result()  # The answer of an earlier turn is out of date.
            self.output.answer(answer, end="" if answer.endswith("\n") else "\n")
            return failure
        self._show_message_as_progress()
        return failure or Failure("empty_result", "The agent ended without an answer.")

    def _classify_failure(self, error: str, default_code: str) -> Failure:
        """Return the failure that an error's text and the exit status point to, or else one with `default_code`."""
        evidence = f"{error} status {self.http_statuses.get(self.report.exit_code or 0)}"
        if _OUT_OF_CREDIT.search(evidence):
            return Failure("provider_out_of_credit", error)
        if self.report.resets_at or _USAGE_LIMIT.search(evidence):
            # Gemini says when the limit ends only on its standard error.
            for error_text in (error, self._last_stderr.decode(errors="replace")):
                self.report.resets_at = self.report.resets_at or resets.parse_reset_time(error_text, clock.now())
            return Failure(USAGE_LIMIT, error)
        # With no login the sandbox has no way to the model, so the CLI may complain of the network instead.
        if _AUTHENTICATION.search(evidence) or (self.lacks_login and not self.has_worked):
            return Failure("provider_authentication", f"{error}\n{self._explain_login()}")
        return Failure(default_code, error)

    def _explain_login(self) -> str:
        if self.lacks_login or not self.looked_in:
            return f"{self.login_advice}\nTo use another agent, give --provider or set default_provider in config.toml."
        return f"Its model refused the login that Solar found, so correct or remove that one.\n{self.login_advice}"

    def _show_message_as_progress(self) -> None:
        if self._message and not self._is_message_shown:
            self.output.remark(f"{self._message}\n")
        self._is_message_shown = True


def describe_tool_call(name: object, arguments: object) -> str:
    return f"{name} {json.dumps(arguments, ensure_ascii=False)}"


def _shorten(step: str) -> str:
    """Return the text on one line, cut to a length that can be stored and logged."""
    return text.storable(" ".join(step[: 2 * _STEP_CHARS].split())[:_STEP_CHARS])
