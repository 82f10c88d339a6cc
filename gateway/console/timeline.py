"""A run's log, as the entries of a timeline.

The log is plain text, in which `shared.tasks.log_lines` marks the steps. An agent's words or a command's output can
look like those marks, so a timeline is an account of a run and no proof of anything. The verdict comes from the store.
"""

import json
import re
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from shared.base import text
from shared.tasks.log_lines import OUTPUT, STATUS, STEP

# Solar's own commands write their output into the log as it comes, unmarked, and end with a status.
_OWN_COMMAND = re.compile(rf"{STEP}(check|setup): ")
_EXIT_STATUS = re.compile(rf"{STATUS}status -?\d+$")
_LANDING = f"{STEP}landing: "
# A call to a tool is logged as the tool's name and its arguments in JSON, which may be cut short.
_TOOL_CALL = re.compile(r"(\w+) ([{\[].*)")
_MAIN_ARGUMENT = re.compile(r'"(?:command|file_path|pattern|path|url|query)": "((?:[^"\\]|\\.)*)("?)')
_SHELL_TOOLS = ("Bash", "run_shell_command")


class Entry(Struct):
    # The byte of the log at which it begins.
    offset: int
    kind: Literal["words", "output", "tool", "command", "check"]
    label: str = ""
    title: str = ""
    lines: list[str] = []
    status: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(self.lines).strip("\n")

    @property
    def has_failed(self) -> bool:
        return self.status not in (None, "status 0", "ended")


def parse(log: str, start: int, *, is_script: bool) -> list[Entry]:
    """Return the entries of a part of a log that begins at the byte `start`. A script has no steps of its own."""
    timeline = _Timeline(is_script)
    offset = start
    for line in log.removesuffix("\n").split("\n"):
        timeline.add(line, offset)
        offset += len(line.encode()) + 1
    return [entry for entry in timeline.entries if entry.title or entry.status or entry.text]


class _Timeline:
    def __init__(self, is_script: bool) -> None:
        self.entries: list[Entry] = []
        self._is_script = is_script
        # Solar's own command, from its start until its status.
        self._own_command: Entry | None = None
        # The agent's commands that are under way together, and how many of them have yet to end.
        self._commands: list[Entry] = []
        self._unended = 0
        # The entry that the marked output which is now being read belongs to.
        self._printing: Entry | None = None

    def add(self, line: str, offset: int) -> None:
        if self._own_command is not None:
            self._add_to_own_command(self._own_command, line)
        elif _OWN_COMMAND.match(line):
            name, _, script = line.removeprefix(STEP).partition(": ")
            self._own_command = self._begin(Entry(offset, "check", name.capitalize(), script))
        elif line.startswith(_LANDING):
            self._begin(Entry(offset, "tool", "Landing", line.removeprefix(_LANDING)))
        elif self._is_script:
            self._add_text(line, offset, "output")
        elif line.startswith(STEP):
            self._add_step(self._begin(_step(line.removeprefix(STEP), offset)))
        elif line.startswith(OUTPUT):
            self._output_entry(offset).lines.append(line.removeprefix(OUTPUT))
        elif line.startswith(STATUS):
            self._end_command(line.removeprefix(STATUS), offset)
        else:
            self._add_text(line, offset, "words")

    def _begin(self, entry: Entry) -> Entry:
        self.entries.append(entry)
        return entry

    def _add_to_own_command(self, command: Entry, line: str) -> None:
        if _EXIT_STATUS.match(line):
            command.status = line.removeprefix(STATUS)
            self._own_command = None
        else:
            command.lines.append(line)

    def _add_text(self, line: str, offset: int, kind: Literal["words", "output"]) -> None:
        if not self.entries or self.entries[-1].kind != kind:
            self._begin(Entry(offset, kind))
        self.entries[-1].lines.append(line)

    def _add_step(self, step: Entry) -> None:
        # An agent speaks between its turns. A command of an earlier turn that has no status will never get one.
        follows_words = len(self.entries) > 1 and self.entries[-2].kind == "words"
        if follows_words or self._unended <= 0:
            self._commands = []
            self._unended = 0
        if step.kind == "command":
            self._commands.append(step)
            self._unended += 1

    def _output_entry(self, offset: int) -> Entry:
        if self._printing is None:
            if len(self._commands) == self._unended == 1:
                self._printing = self._commands[0]
            else:
                # The log does not say which of several commands has ended, so its output stands by itself.
                self._printing = self._begin(Entry(offset, "command", "Output", "of an earlier command"))
        return self._printing

    def _end_command(self, status: str, offset: int) -> None:
        self._output_entry(offset).status = status
        self._printing = None
        self._unended -= 1


def _step(description: str, offset: int) -> Entry:
    call = _TOOL_CALL.fullmatch(description)
    if call is None:
        return Entry(offset, "command", "Run", description)
    tool, arguments = call.groups()
    if tool in _SHELL_TOOLS:
        return Entry(offset, "command", "Run", _main_argument(arguments))
    return Entry(offset, "tool", tool, _main_argument(arguments))


def _main_argument(arguments: str) -> str:
    found = _MAIN_ARGUMENT.search(arguments)
    if found:
        escaped, closing_quote = found.groups()
        with suppress(ValueError):
            value: str = json.loads(f'"{escaped}"')
            # JSON can spell half a character, which no page could be encoded with.
            return text.storable(value) if closing_quote else text.storable(value) + "\N{HORIZONTAL ELLIPSIS}"
    return arguments
