"""One file's patch, as the numbered and highlighted lines that a page shows."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from msgspec import Struct
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType, is_token_subtype

LineKind = Literal["added", "removed", "same", "hunk", "note"]

_HUNK_HEADING = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_KINDS: dict[str, LineKind] = {"+": "added", "-": "removed", " ": "same"}
# The other lines of a patch's heading repeat what the list of files says.
_NOTED_HEADINGS = ("old mode", "new mode", "new file mode 100755", "new file mode 120000", "Binary files")
# A lexer can take very long over a minified line.
_LONGEST_HIGHLIGHTED_LINE = 1000
# The CSS class of each type of token. The first that matches is used.
_STYLES = (
    (Comment, "remark"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "constant"),
    (Name.Builtin, "constant"),
    (Name.Function, "name"),
    (Name.Class, "name"),
    (Name.Tag, "name"),
    (Name.Decorator, "name"),
)


class StyledText(NamedTuple):
    style: str
    text: str


class Line(Struct):
    kind: LineKind
    text: str
    old_number: int | None = None
    new_number: int | None = None
    # This is set only if the patch has both kinds of line end, since only then may a line differ by nothing else.
    shows_crlf: bool = False
    spans: list[StyledText] = []

    @property
    def place(self) -> str | None:
        """The line's name within its file, such as `new-12`, or None if it is no line of the file."""
        if self.new_number is not None:
            return f"new-{self.new_number}"
        if self.old_number is not None:
            return f"old-{self.old_number}"
        return None


def parse(patch: str) -> list[Line]:
    lines = list(_numbered_lines(patch))
    code = [line for line in lines if line.place]
    has_both_ends = len({line.text.endswith("\r") for line in code}) > 1
    for line in code:
        line.shows_crlf = has_both_ends and line.text.endswith("\r")
    for line in lines:
        line.text = line.text.removesuffix("\r")
    return lines


def _numbered_lines(patch: str) -> Iterator[Line]:
    is_in_hunk = False
    old_number = new_number = 0
    # `splitlines` would also split at a form feed or a lone carriage return, which git does not.
    for text in filter(None, patch.split("\n")):
        heading = _HUNK_HEADING.match(text)
        if heading:
            is_in_hunk = True
            old_number, new_number = int(heading[1]), int(heading[2])
            yield Line("hunk", text)
        elif text.startswith("diff --git "):
            is_in_hunk = False
        elif is_in_hunk and text[0] in _KINDS:
            line = Line(_KINDS[text[0]], text[1:])
            if line.kind != "added":
                line.old_number = old_number
                old_number += 1
            if line.kind != "removed":
                line.new_number = new_number
                new_number += 1
            yield line
        elif is_in_hunk or text.startswith(_NOTED_HEADINGS):
            yield Line("note", text.removeprefix("\\ "))


def highlight(lines: list[Line], path: str) -> None:
    """Give the lines their spans. Each side of each hunk is read as a whole, so that a string can span lines."""
    name = PurePosixPath(path)
    lexer = _lexer_for(f"file{name.suffix}" if name.suffix else name.name)
    for line in lines:
        line.spans = [StyledText("", line.text)]
    if lexer is None:
        return
    for _, group in groupby(lines, lambda line: line.kind == "hunk"):
        hunk = [line for line in group if line.place and len(line.text) <= _LONGEST_HIGHLIGHTED_LINE]
        if any(line.kind == "removed" for line in hunk):
            _highlight_side([line for line in hunk if line.kind != "added"], lexer)
        _highlight_side([line for line in hunk if line.kind != "removed"], lexer)


def _highlight_side(lines: list[Line], lexer: Lexer) -> None:
    spans_by_line: list[list[StyledText]] = [[]]
    for _, token_type, token in lexer.get_tokens_unprocessed("".join(f"{line.text}\n" for line in lines)):
        style = _style_of(token_type)
        first, *others = token.split("\n")
        spans_by_line[-1].append(StyledText(style, first))
        spans_by_line += [[StyledText(style, piece)] for piece in others]
    for line, spans in zip(lines, spans_by_line, strict=False):
        # Some lexers drop text that they do not expect, and a reviewer must see exactly what is there.
        if "".join(span.text for span in spans) == line.text:
            alike = groupby(spans, lambda span: span.style)
            line.spans = [StyledText(style, "".join(span.text for span in same)) for style, same in alike]


@lru_cache(maxsize=256)
def _lexer_for(file_name: str) -> Lexer | None:
    lexer_class = find_lexer_class_for_filename(file_name)
    return lexer_class() if lexer_class else None


@lru_cache(maxsize=256)
def _style_of(token_type: _TokenType) -> str:
    return next((style for parent, style in _STYLES if is_token_subtype(token_type, parent)), "")
