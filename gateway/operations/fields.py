"""The constrained types that operations' arguments are made of, and a way to read the arguments that were given."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, TypeAlias

from msgspec import UNSET, Meta, Struct

from gateway.calls.arguments import invalid
from shared.tasks import hosts

# In Python, a bare `$` also matches before a final newline.
_END = r"$(?!\n)"
_ONE_LINE = rf"^(?! *$)[^\x00-\x1f\x7f-\x9f]*{_END}"


def fields_given(arguments: Struct, names: Iterable[str]) -> dict[str, Any]:
    """Return the values of the named fields, without those that the caller left `UNSET`."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not UNSET}


def line(chars: int, description: str = "One line.") -> Meta:
    return Meta(min_length=1, max_length=chars, pattern=_ONE_LINE, description=description)


def text(chars: int, description: str) -> Meta:
    return Meta(min_length=1, max_length=chars, pattern=r"^(?!\s*$)[^\x00]*$", description=f"{description} No NUL.")


def between(low: int, high: int, description: str | None = None) -> Meta:
    return Meta(ge=low, le=high, description=description)


Id: TypeAlias = Annotated[str, line(200, "An id, or enough of its beginning to be unique.")]
Slug: TypeAlias = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=80,
        pattern=rf"^[A-Za-z0-9][A-Za-z0-9._:-]*{_END}",
        description="A name of letters, digits and ._:-",
    ),
]
AbsolutePath: TypeAlias = Annotated[
    str, Meta(min_length=1, max_length=1000, pattern=rf"^/[^\x00-\x1f\x7f]*{_END}", description="An absolute path.")
]
ModelName: TypeAlias = Annotated[
    str,
    Meta(
        min_length=1,
        max_length=160,
        pattern=f"^(?!-){_ONE_LINE}",
        description="A model's name, with no leading dash. Without one, the agent's CLI chooses.",
    ),
]
BranchName: TypeAlias = Annotated[
    str, Meta(min_length=1, max_length=200, pattern=rf"^(?!-)[^\x00-\x20\x7f-\x9f]*{_END}")
]
OperationId: TypeAlias = Annotated[
    str,
    Meta(
        pattern=rf"^[0-9a-fA-F]{{8}}-[0-9a-fA-F]{{4}}-7[0-9a-fA-F]{{3}}-[89abAB][0-9a-fA-F]{{3}}-[0-9a-fA-F]{{12}}{_END}",
        description="A UUIDv7 from operation.new. With it, a repeated call has no second effect.",
    ),
]
Cursor: TypeAlias = Annotated[str, Meta(min_length=1, max_length=4096, description="A previous page's next_cursor.")]
Query: TypeAlias = Annotated[str, Meta(max_length=512, pattern=r"^[^\x00]*$", description="Words to look for.")]
PageLimit: TypeAlias = Annotated[int, between(1, 50, "The most items in a page.")]
Moment: TypeAlias = Annotated[
    datetime, Meta(tz=True, description="An ISO 8601 time with a zone: 2027-01-31T09:00:00Z.")
]
Title: TypeAlias = Annotated[str, line(200, "One line for people. The agent never sees it.")]
Instructions: TypeAlias = Annotated[str, text(60_000, "The whole prompt; for provider shell, a sh script.")]


Hosts: TypeAlias = Annotated[tuple[Annotated[str, Meta(max_length=270)], ...], Meta(max_length=hosts.MAX_ENTRIES)]


def normalize_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return hosts.normalize(entries)
    except ValueError as error:
        raise invalid("arguments.hosts", f"expected {error}.") from None
