"""How an operation's arguments travel over HTTP. `pack` is the client's half, and `unpack` the server's."""

from enum import Enum, auto
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from shared.base.errors import Code
from shared.base.values import without_none
from shared.spend.agent_runs import STORAGE_ID
from shared.spend.remote.shapes import Shape

PREFIX = "/api/v1"
# The name of Solar's own header. In a request, it asks for Solar's own fields in the reply, and carries as JSON the
# arguments that Solwyn's API has no place for.
# In a reply, it says that the additions were understood. Any other server ignores it.
ADDITIONS = "solar-additions"

_TAG = "tag."


class RequiredCredential(Enum):
    """The credential that a route requires."""

    NOTHING = auto()
    # Either a login, or a key for the project in question.
    EITHER = auto()
    KEY = auto()
    FULL_KEY = auto()
    LOGIN = auto()
    ADMIN = auto()

    @property
    def kind(self) -> Literal["key", "login"] | None:
        """The kind of credential that is required, or None if no particular kind is."""
        if self in (RequiredCredential.KEY, RequiredCredential.FULL_KEY):
            return "key"
        if self in (RequiredCredential.LOGIN, RequiredCredential.ADMIN):
            return "login"
        return None


class RequestParts(Struct, frozen=True):
    """An operation's arguments, divided among the parts of an HTTP request."""

    path: dict[str, str]
    query: list[tuple[str, str]]
    body: Any
    additions: dict[str, Any] | None


class Route(Struct, frozen=True, kw_only=True):
    """One endpoint of the HTTP API, and how it maps to an operation."""

    # The operation's name. If the operation has several routes, a slash and a suffix tell them apart.
    name: str
    method: Literal["GET", "POST"]
    path: str
    needs: RequiredCredential
    # The shape of the reply in Solwyn's API. It is None if that API has no such route, or its reply has no body.
    reply: Shape | None = None
    # If set, Solwyn's reply is a bare list, which is this field of the operation's result.
    items: str | None = None
    status: int = 200
    # The code of the refusal for a malformed reply.
    invalid: Code = Code.INVALID_READ_RESPONSE
    # These map names on the wire to argument names. Arguments that go nowhere else go in the body, under their own
    # names.
    query: dict[str, str] = {}
    body: dict[str, str] = {}
    # If set, the body is a bare list, which is the value of this argument.
    listed: str | None = None
    # The name of an object in the body, and the arguments that are grouped in it.
    nested: tuple[str, tuple[str, ...]] | None = None
    # The arguments that travel in the ADDITIONS header.
    additions: tuple[str, ...] = ()
    # The arguments that the route implies, unless an addition overrides them.
    implied: dict[str, object] = {}
    # The route only looks up the result of an earlier call, by its operation id.
    recovers: bool = False
    # The request is retried once after a reply with one of these statuses.
    retried: tuple[int, ...] = (429,)

    @property
    def operation(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_solars_own(self) -> bool:
        return "/solar/" in self.path

    def url(self, message: RequestParts) -> str:
        # Dots are escaped too, so that a value of ".." stays an ordinary path segment.
        segments = {name: quote(value, safe="").replace(".", "%2E") for name, value in message.path.items()}
        return PREFIX + self.path.format_map(segments)

    def pack(self, arguments: dict[str, Any]) -> RequestParts:
        remaining = without_none(arguments)
        path = {name: remaining.pop(name) for name in arguments if "{" + name + "}" in self.path}
        additions = {name: remaining.pop(name) for name in self.additions if name in remaining}
        query = []
        for wire_name, name in self.query.items():
            if name in remaining:
                query += _query_pairs(wire_name, remaining.pop(name))
        if self.listed:
            return RequestParts(path, query, remaining[self.listed], additions)
        if self.method == "GET":
            return RequestParts(path, query, None, additions)
        if self.nested:
            object_name, member_names = self.nested
            members = {name: remaining.pop(name) for name in member_names if name in remaining}
            if members:
                remaining[object_name] = members
        renamed = {wire_name: remaining.pop(name) for wire_name, name in self.body.items() if name in remaining}
        return RequestParts(path, query, remaining | renamed, additions)

    def unpack(self, message: RequestParts) -> dict[str, Any]:
        """Return a request's arguments. Raise ValueError if its body is not an object; the schema checks the rest."""
        body: Any = message.body
        if self.listed:
            body = {self.listed: body}
        elif body is None:
            body = {}
        if not isinstance(body, dict):
            raise ValueError("the body is no object")
        arguments = {
            self.body.get(wire_name, str(wire_name)): value for wire_name, value in body.items() if value is not None
        }
        if self.nested and isinstance(arguments.get(self.nested[0]), dict):
            arguments |= without_none(arguments.pop(self.nested[0]))
        for wire_name, value in message.query:
            if wire_name.startswith(_TAG) and _TAG in self.query:
                arguments["tag"] = [*arguments.get("tag", ()), f"{wire_name.removeprefix(_TAG)}={value}"]
            elif wire_name in self.query:
                arguments[self.query[wire_name]] = value
        added = {name: value for name, value in (message.additions or {}).items() if name in self.additions}
        return arguments | self.implied | added | message.path


def _query_pairs(wire_name: str, value: Any) -> list[tuple[str, str]]:
    if wire_name == _TAG:
        tags = (pair.partition("=") for pair in value)
        return [(_TAG + key, tag_value) for key, _, tag_value in tags]
    if wire_name == "agent_run" and STORAGE_ID.fullmatch(value):
        wire_name = "agent_run_id"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return [(wire_name, text)]
