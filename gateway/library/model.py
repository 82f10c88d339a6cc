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
    # The SHA-256 of the entry's file.
    revision: str


class Heading(Struct, frozen=True):
    title: str
    level: int
    bytes: int


class Passage(Struct, frozen=True):
    title: str
    text: str


class DocumentMetadata(LibraryEntry, frozen=True, kw_only=True):
    """The fields that every answer to `ReadDocument` has, whether it is a text or an outline."""

    # The revision of the file that was read, which is the skill's own file or one of its references.
    unit_revision: str
    # Where the skill's scripts are, for a client that may run them with its own tools.
    folder: str
    references: list[str]
    references_unlisted: int
    # The files that govern the workspace and the planet, to be read before any skill is followed.
    governance: list[str]


class DocumentText(DocumentMetadata, frozen=True, kw_only=True):
    instructions: str
    next_cursor: str | None


class Outline(DocumentMetadata, frozen=True, kw_only=True):
    preamble: str
    sections: list[Heading]
    # These sections are sent in full, because they bind whoever follows any other section.
    governance_sections: list[Passage]
    usage: str
    next_cursor: None = None


def shorten(description: str, chars: int) -> str:
    """Shorten a description to `chars` characters. Cut between words, unless that would lose half of them."""
    if len(description) <= chars:
        return description
    whole_words = description[:chars].rpartition(" ")[0]
    kept = whole_words if len(whole_words) > chars // 2 else description[: chars - 1]
    return kept + "\N{HORIZONTAL ELLIPSIS}"
