"""Editing JSON in place. Writing it out anew would lose its layout, and the comments that some clients allow."""

import json
import re
from collections.abc import Iterator

from msgspec import Struct

from gateway.setup.clients.syntax import SERVER, Syntax, Table, Uneditable

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*+"?|(//[^\r\n]*|/\*.*?(?:\*/|\Z))', re.DOTALL)
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r'^([ \t]+)"', re.MULTILINE)
_DECODER = json.JSONDecoder()


class _JsonMember(Struct):
    """A key of an object, and the offsets in the text at which the key starts, its value starts and its value ends."""

    key: str
    start: int
    value_start: int
    end: int


class Json(Syntax):
    servers = "mcpServers"

    def __init__(self, *, allows_comments: bool) -> None:
        self._allows_comments = allows_comments

    def parse(self, text: str) -> Table:
        text = _blank_comments(text) if self._allows_comments else text
        try:
            settings = json.loads(text) if text.strip() else {}
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise Uneditable(f"It is not valid JSON at {where}: {_describe_error(error)}.") from None
        except (RecursionError, ValueError):
            raise Uneditable("It is nested too deeply, or has too long a number.") from None
        if not isinstance(settings, dict):
            raise Uneditable("It is not a JSON object.")
        return settings

    def snippet(self, entry: Table) -> str:
        return json.dumps({self.servers: {SERVER: entry}}, indent=2, ensure_ascii=False) + "\n"

    def put(self, text: str, entry: Table) -> str:
        if not _blank_comments(text).strip():
            if text.strip() and not text.endswith("\n"):
                text += "\n"
            return text + self.snippet(entry)
        root = _JsonObject.root(text)
        servers = root.find(self.servers)
        if servers is None:
            return root.with_member(self.servers, {SERVER: entry})
        return root.inner(servers).with_member(SERVER, entry)

    def remove(self, text: str, *, tidy: bool) -> str:
        root = _JsonObject.root(text)
        servers = root.find(self.servers)
        assert servers is not None
        text = root.inner(servers).without(SERVER)
        root = _JsonObject.root(text)
        servers = root.find(self.servers)
        assert servers is not None
        is_empty = not text[servers.value_start + 1 : servers.end - 1].strip()
        return root.without(self.servers) if tidy and is_empty else text


class _JsonObject:
    """One object in a JSON text that is known to parse.

    It is scanned in `uncommented`, a copy of the text with its comments blanked out. Offsets are the same in both.
    """

    def __init__(self, text: str, uncommented: str, opening: int, depth: int) -> None:
        self._text = text
        self._uncommented = uncommented
        self._opening = opening
        self._depth = depth
        self._members = list(self._scan())

    @classmethod
    def root(cls, text: str) -> "_JsonObject":
        uncommented = _blank_comments(text)
        return cls(text, uncommented, uncommented.index("{"), 1)

    def inner(self, member: _JsonMember) -> "_JsonObject":
        return _JsonObject(self._text, self._uncommented, member.value_start, self._depth + 1)

    def find(self, key: str) -> _JsonMember | None:
        """Return the last member with this key, which is the one that a parser keeps."""
        return next((member for member in reversed(self._members) if member.key == key), None)

    def with_member(self, key: str, value: Table) -> str:
        """Return the whole text with this member replaced or added, in the text's own indentation and line ends."""
        text = self._text
        first_indent = _INDENT.search(self._uncommented)
        indent = first_indent[1] if first_indent else "  "
        newline = "\r\n" if "\r\n" in text else "\n"
        line_start = newline + indent * self._depth
        value_json = json.dumps(value, indent=indent, ensure_ascii=False).replace("\n", line_start)
        member = self.find(key)
        if member:
            return text[: member.value_start] + value_json + text[member.end :]
        # A new member goes first, where its comma can be placed without stepping around a comment.
        inside = self._opening + 1
        if self._members:
            after = ","
        elif text[inside] == "}":
            after = newline + indent * (self._depth - 1)
        else:
            after = ""
        return f'{text[:inside]}{line_start}"{key}": {value_json}{after}{text[inside:]}'

    def without(self, key: str) -> str:
        """Return the whole text without this member, and without the comma that separated it from its neighbour."""
        text = self._text
        member = self.find(key)
        assert member is not None
        before = text[: member.start]
        after = text[member.end :]
        if member is not self._members[-1]:
            comma = self._uncommented.index(",", member.end)
            after = text[member.end : comma] + text[comma + 1 :]
        elif len(self._members) > 1:
            comma = self._uncommented.rindex(",", 0, member.start)
            before = text[:comma] + text[comma + 1 : member.start]
        elif not text[self._opening + 1 : member.start].strip() and after.lstrip().startswith("}"):
            after = after.lstrip()
        # The line break before the member may be what ends a comment. It then stays, unless another one follows.
        is_after_comment = len(self._uncommented[: member.start].rstrip()) < len(text[: member.start].rstrip())
        if is_after_comment and not after.startswith(("\r", "\n")):
            return before + after
        return before.rstrip() + after

    def _scan(self) -> Iterator[_JsonMember]:
        start = self._skip_separators(self._opening + 1)
        while self._uncommented[start] != "}":
            key, key_end = _DECODER.raw_decode(self._uncommented, start)
            value_start = self._skip_separators(key_end)
            _, end = _DECODER.raw_decode(self._uncommented, value_start)
            yield _JsonMember(key, start, value_start, end)
            start = self._skip_separators(end)

    def _skip_separators(self, position: int) -> int:
        separators = _SEPARATORS.match(self._uncommented, position)
        assert separators is not None
        return separators.end()


def _describe_error(error: json.JSONDecodeError) -> str:
    before = error.doc[: error.pos]
    after = error.doc[error.pos :]
    if after.startswith(("//", "/*")):
        return "a comment, which this client does not allow"
    # Python versions differ in whether they point at a trailing comma or at what follows it.
    if before.rstrip().endswith(","):
        after = f",{after}"
    if re.match(r",\s*[]}]", after):
        return "a comma too many"
    return error.msg.removesuffix(" at")


def _blank_comments(text: str) -> str:
    """Replace the comments with spaces, so that everything else keeps its offset."""

    def blank_if_comment(match: re.Match[str]) -> str:
        return re.sub(r"[^\r\n]", " ", match[0]) if match[1] else match[0]

    return _STRING_OR_COMMENT.sub(blank_if_comment, text)
