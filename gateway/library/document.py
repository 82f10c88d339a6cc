"""Reading one Markdown file, and what its front matter says of it.

Front matter is taken apart by its lines, because much of it is not valid YAML: `description: Tidy logs: rotate them`.
"""

import hashlib
import os
import re
import textwrap
from itertools import islice

from msgspec import Struct

from shared.base import text
from shared.base.limits import MIB

FILE_BYTES = 1 * MIB
_OPENING_CHARS = 300

_OPENING_FENCE = re.compile(r"\s*---[ \t]*\n")
_CLOSING_FENCE = re.compile(r"^(?:---+|\.\.\.)[ \t]*$\n?", re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w-]+)["']?[ \t]*:(?!//)""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^#.*", re.MULTILINE)
# YAML would also cut `#12` and `#general`, which nobody means as comments.
_COMMENT = re.compile(r"(?<!\S)#(?!\S).*")
_BLOCK_MARKER = re.compile(r"[>|][-+0-9]{0,2}[ \t]*(?:#.*)?(?:\n|\Z)")


class Unreadable(Exception):
    """A file cannot be used as a document. The message says why, and what to do about it."""


class Document(Struct, frozen=True):
    revision: str
    front_matter: str
    body: str
    # The values of the front matter, as they were written.
    fields: dict[str, str]

    @property
    def description(self) -> str:
        return _scalar(self.fields.get("description", "")) or _opening_paragraph(self.body)

    @property
    def is_hidden(self) -> bool:
        return "sync" in self.fields and _scalar(self.fields["sync"]).lower() in ("false", "no", "off")


def load(path: str) -> Document:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > FILE_BYTES:
                raise Unreadable(f"It is larger than {FILE_BYTES // MIB} MiB. Move parts of it into references.")
            content = file.read()
        return _parse(hashlib.sha256(content).hexdigest(), content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Unreadable("Save it as UTF-8.") from None
    except OSError as error:
        raise Unreadable(f"{error.strerror}.") from error


def _parse(revision: str, content: str) -> Document:
    if "\0" in content:
        raise Unreadable("It holds NUL bytes. Save it as UTF-8.")
    if "\r" in content:
        content = content.replace("\r\n", "\n").replace("\r", "\n")
    opening = _OPENING_FENCE.match(content)
    if not opening:
        return Document(revision, front_matter="", body=content, fields={})
    closing = _CLOSING_FENCE.search(content, opening.end())
    if not closing:
        if _KEY.match(content, opening.end()):
            raise Unreadable("Its front matter never ends. Close it with a line of ---.")
        return Document(revision, front_matter="", body=content, fields={})
    lines = _COMMENT_LINE.sub("", content[opening.end() : closing.start()])
    if not lines[:1].isalpha():
        lines = textwrap.dedent(lines)
    # After whatever precedes the first key, the parts alternate between a key and its value.
    _, *parts = _KEY.split(lines)
    fields = {key.lower(): value for key, value in zip(parts[::2], parts[1::2], strict=True)}
    return Document(revision, front_matter=content[: closing.end()], body=content[closing.end() :], fields=fields)


def _scalar(value: str) -> str:
    """Return a front-matter value on one line, without its block marker, quotes or comments."""
    value = value.strip()
    marker = _BLOCK_MARKER.match(value)
    if marker:
        value = value[marker.end() :]
    elif value.startswith(("'", '"')):
        value = _unquoted(value)
    elif "#" in value:
        value = _COMMENT.sub("", value)
    return " ".join(value.split())


def _unquoted(value: str) -> str:
    import yaml

    try:
        # The loader written in C is thirty times as fast, but not every build has it.
        loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
        match list(islice(yaml.scan(value, loader), 3)):
            case [_, yaml.ScalarToken(value=words), yaml.StreamEndToken()]:
                return text.storable(words)
    except yaml.YAMLError:
        pass
    return value[1:-1] if value[0] == value[-1] else value


def _opening_paragraph(body: str) -> str:
    """Return the title, if there is one, and the first paragraph of prose, on one line."""
    first_line, _, rest = body.lstrip()[: 4 * _OPENING_CHARS].partition("\n")
    if first_line.startswith("#"):
        title = first_line.strip("# ")
        content = rest.strip()
    else:
        title = ""
        content = f"{first_line}\n{rest}"
    paragraphs = re.split(r"\n\s*\n", content)
    prose = next((paragraph for paragraph in paragraphs if not paragraph.startswith(("#", "```", "|"))), "")
    opening = ": ".join(filter(None, (title, prose)))
    return " ".join(opening.split())[:_OPENING_CHARS]
