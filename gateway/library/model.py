"""What the library is asked, and what it answers with."""

from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments

OPERATION_PREFIX = "operation:"
DOC_PREFIX = "core-doc:"
ID_CHARS = 200

Kind: TypeAlias = Literal["skill", "doc"]
Method: TypeAlias = Literal["words", "words_and_meaning"]


class ReadDocument(Arguments, frozen=True, kw_only=True):
    id: Annotated[str, Meta(max_length=ID_CHARS, description="From solar_search, or operation:NAME.")]
    revision: str | None = None
    reference: str | None = None
    section: str | None = None
    full: bool | None = None
    cursor: Annotated[str, Meta(description="A previous page's next_cursor.")] | None = None


class LibraryEntry(Struct, frozen=True):
    id: str
    type: Kind
    namespace: str
    description: str
    # The SHA-256 of its file.
    revision: str


class Heading(Struct, frozen=True):
    title: str
    level: int
    bytes: int


class Passage(Struct, frozen=True):
    title: str
    text: str


class Reading(LibraryEntry, frozen=True, kw_only=True):
    # Of the file that was read: the skill's own, or a reference.
    unit_revision: str
    # Where the skill's scripts are, for a client that may run them with its own tools.
    folder: str
    references: list[str]
    references_unlisted: int
    # The files that govern the workspace and the planet, to be read before any skill is followed.
    governance: list[str]


class DocumentText(Reading, frozen=True, kw_only=True):
    instructions: str
    next_cursor: str | None


class Outline(Reading, frozen=True, kw_only=True):
    preamble: str
    sections: list[Heading]
    # These come whole, since whoever follows any other section is bound by them.
    governance_sections: list[Passage]
    usage: str
    next_cursor: None = None


def shortened(description: str, chars: int) -> str:
    """Cut at a word where there is one."""
    if len(description) <= chars:
        return description
    words = description[:chars].rpartition(" ")[0]
    return (words if len(words) > chars // 2 else description[: chars - 1]) + "\N{HORIZONTAL ELLIPSIS}"
