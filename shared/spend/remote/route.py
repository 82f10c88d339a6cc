"""How an operation's arguments travel over HTTP. `pack` is the client's half, and `unpack` the server's."""

from enum import Enum, auto
from typing import Any, Literal
from urllib.parse import quote

from msgspec import Struct

from shared.base.errors import Code
from shared.base.values import present
from shared.spend.agent_runs import STORAGE_ID
from shared.spend.remote.shapes import Shape

PREFIX = "/api/v1"
# In a request it asks for Solar's own fields, and holds as JSON the arguments that Solwyn's API has no place for.
# In a reply it says that they were understood. Another server ignores it.
ADDITIONS = "solar-additions"

_TAG = "tag."


class Needs(Enum):
    NOTHING = auto()
    # A key, for its own project, or a login.
    EITHER = auto()
    KEY = auto()
    FULL_KEY = auto()
    LOGIN = auto()
    ADMIN = auto()

    @property
    def kind(self) -> Literal["key", "login"] | None:
        """The one kind of credential that will do."""
        return "key" if self in (Needs.KEY, Needs.FULL_KEY) else "login" if self in (Needs.LOGIN, Needs.ADMIN) else None


class Message(Struct, frozen=True):
    path: dict[str, str]
    query: list[tuple[str, str]]
    body: Any
    additions: dict[str, Any] | None


class Route(Struct, frozen=True, kw_only=True):
    # An operation's name, and after a slash whatever tells it from that operation's other routes.
    name: str
    method: Literal["GET", "POST"]
    path: str
    needs: Needs
    # None where Solwyn's API has no such route, or no body in its reply.
    reply: Shape | None = None
    # The plain reply is just this list of the result.
    items: str | None = None
    status: int = 200
    invalid: Code = Code.INVALID_READ_RESPONSE
    # Each name on the wire, with its argument's. A body has, under their own names, all that go nowhere else.
    query: dict[str, str] = {}
    body: dict[str, str] = {}
    # The body is just this argument's list.
    listed: str | None = None
    # An object in the body that gathers several arguments.
    nested: tuple[str, tuple[str, ...]] | None = None
    additions: tuple[str, ...] = ()
    # What the route implies, unless an addition says otherwise.
    implied: dict[str, object] = {}
    recovers: bool = False
    # The statuses after which it is sent once more.
    retried: tuple[int, ...] = (429,)

    @property
    def operation(self) -> str:
        return self.name.partition("/")[0]

    @property
    def is_solars_own(self) -> bool:
        return "/solar/" in self.path

    def url(self, message: Message) -> str:
        # Even a name of two dots must stay one segment.
        segments = {name: quote(value, safe="").replace(".", "%2E") for name, value in message.path.items()}
        return PREFIX + self.path.format_map(segments)

    def pack(self, arguments: dict[str, Any]) -> Message:
        left = present(arguments)
        path = {name: left.pop(name) for name in arguments if f"{{{name}}}" in self.path}
        additions = {name: left.pop(name) for name in self.additions if name in left}
        query = [
            pair for wire, name in self.query.items() if name in left for pair in _query_pairs(wire, left.pop(name))
        ]
        if self.method == "GET" or self.listed:
            return Message(path, query, left[self.listed] if self.listed else None, additions)
        if self.nested and (inner := {name: left.pop(name) for name in self.nested[1] if name in left}):
            left[self.nested[0]] = inner
        renamed = {wire: left.pop(name) for wire, name in self.body.items() if name in left}
        return Message(path, query, left | renamed, additions)

    def unpack(self, message: Message) -> dict[str, Any]:
        """Raises ValueError for a body of the wrong kind. The operation's schema judges the rest."""
        body: Any = {self.listed: message.body} if self.listed else {} if message.body is None else message.body
        if not isinstance(body, dict):
            raise ValueError("the body is no object")
        given = {self.body.get(wire, str(wire)): value for wire, value in body.items() if value is not None}
        if self.nested and isinstance(given.get(self.nested[0]), dict):
            given |= present(given.pop(self.nested[0]))
        for wire, value in message.query:
            if wire.startswith(_TAG) and _TAG in self.query:
                given["tag"] = [*given.get("tag", ()), f"{wire.removeprefix(_TAG)}={value}"]
            elif wire in self.query:
                given[self.query[wire]] = value
        added = {name: value for name, value in (message.additions or {}).items() if name in self.additions}
        return given | self.implied | added | message.path


def _query_pairs(wire: str, value: Any) -> list[tuple[str, str]]:
    if wire == _TAG:
        return [(_TAG + key, tagged) for key, _, tagged in (pair.partition("=") for pair in value)]
    if wire == "agent_run" and STORAGE_ID.fullmatch(value):
        wire = "agent_run_id"
    return [(wire, str(value).lower() if isinstance(value, bool) else str(value))]
