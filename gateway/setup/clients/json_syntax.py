"""Editing JSON in place. Writing it out anew would lose its layout, and the comments that some clients allow."""

import json
import re
from collections.abc import Iterator

from msgspec import Struct

from gateway.setup.clients.syntax import SERVER, Syntax, Table, Uneditable

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|(//[^\r\n]*|/\*.*?(?:\*/|\Z))', re.DOTALL)
_BETWEEN = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)
_DECODER = json.JSONDecoder()


class _Member(Struct):
    key: str
    start: int
    value_start: int
    end: int


class Json(Syntax):
    servers = "mcpServers"

    def __init__(self, *, allows_comments: bool) -> None:
        self._allows_comments = allows_comments

    def parse(self, text: str) -> Table:
        text = _blanked(text) if self._allows_comments else text
        try:
            settings = json.loads(text) if text.strip() else {}
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise Uneditable(f"It is not valid JSON at {where}: {_cause(error)}.") from None
        except (RecursionError, ValueError):
            raise Uneditable("It is nested too deeply, or has too long a number.") from None
        if not isinstance(settings, dict):
            raise Uneditable("It is not a JSON object.")
        return settings

    def snippet(self, entry: Table) -> str:
        return json.dumps({self.servers: {SERVER: entry}}, indent=2, ensure_ascii=False) + "\n"

    def put(self, text: str, entry: Table) -> str:
        if not _blanked(text).strip():
            return text + ("\n" if text.strip() and not text.endswith("\n") else "") + self.snippet(entry)
        root = _Object.root(text)
        if (servers := root.find(self.servers)) is None:
            return root.with_member(self.servers, {SERVER: entry})
        return root.inner(servers).with_member(SERVER, entry)

    def remove(self, text: str, *, tidy: bool) -> str:
        root = _Object.root(text)
        servers = root.find(self.servers)
        assert servers is not None
        text = root.inner(servers).without(SERVER)
        root = _Object.root(text)
        servers = root.find(self.servers)
        assert servers is not None
        is_empty = not text[servers.value_start + 1 : servers.end - 1].strip()
        return root.without(self.servers) if tidy and is_empty else text


class _Object:
    """One object of a text that is known to parse."""

    def __init__(self, text: str, bare: str, opening: int, depth: int) -> None:
        self._text = text
        self._bare = bare
        self._opening = opening
        self._depth = depth
        self._members = list(self._scan())

    @classmethod
    def root(cls, text: str) -> "_Object":
        bare = _blanked(text)
        return cls(text, bare, bare.index("{"), 1)

    def inner(self, member: _Member) -> "_Object":
        return _Object(self._text, self._bare, member.value_start, self._depth + 1)

    def find(self, key: str) -> _Member | None:
        return next((member for member in reversed(self._members) if member.key == key), None)

    def with_member(self, key: str, value: Table) -> str:
        text = self._text
        unit = indent[1] if (indent := _INDENT.search(self._bare)) else "  "
        newline = "\r\n" if "\r\n" in text else "\n"
        line = newline + unit * self._depth
        written = json.dumps(value, indent=unit, ensure_ascii=False).replace("\n", line)
        if member := self.find(key):
            return text[: member.value_start] + written + text[member.end :]
        inside = self._opening + 1
        # It goes first, where no comment has to be stepped around to place a comma.
        after = "," if self._members else newline + unit * (self._depth - 1) if text[inside] == "}" else ""
        return f'{text[:inside]}{line}"{key}": {written}{after}{text[inside:]}'

    def without(self, key: str) -> str:
        text, member = self._text, self.find(key)
        assert member is not None
        before, after = text[: member.start], text[member.end :]
        if member is not self._members[-1]:
            comma = self._bare.index(",", member.end)
            after = text[member.end : comma] + text[comma + 1 :]
        elif len(self._members) > 1:
            comma = self._bare.rindex(",", 0, member.start)
            before = text[:comma] + text[comma + 1 : member.start]
        elif not text[self._opening + 1 : member.start].strip() and after.lstrip().startswith("}"):
            after = after.lstrip()
        # The line break before it may be what ends a comment.
        is_after_comment = len(self._bare[: member.start].rstrip()) < len(text[: member.start].rstrip())
        return (before if is_after_comment and not after.startswith(("\r", "\n")) else before.rstrip()) + after

    def _scan(self) -> Iterator[_Member]:
        position = self._opening + 1
        while self._bare[start := self._skip(position)] != "}":
            key, position = _DECODER.raw_decode(self._bare, start)
            _, end = _DECODER.raw_decode(self._bare, value_start := self._skip(position))
            yield _Member(key, start, value_start, position := end)

    def _skip(self, position: int) -> int:
        between = _BETWEEN.match(self._bare, position)
        assert between is not None
        return between.end()


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos], error.doc[error.pos :]
    if after.startswith(("//", "/*")):
        return "a comment, which this client does not allow"
    # Pythons differ in whether they point at the comma or at what follows it.
    if re.match(r",\s*[]}]", f",{after}" if before.rstrip().endswith(",") else after):
        return "a comma too many"
    return error.msg.removesuffix(" at")


def _blanked(text: str) -> str:
    """With spaces in place of comments, so that everything else stays where it is."""
    return _STRING_OR_COMMENT.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)
