"""What the proxy needs to know of a model API."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Any, ClassVar, TypeAlias

from msgspec import Struct

from shared.spend.usage import Tokens
from worker.base.usage import count, model_name

JsonObject: TypeAlias = dict[str, Any]

# With any of these, a vendor or a gateway would fetch something, call a server, or bill for work after its reply.
# They are spelled as `fields_of` spells them.
_REFUSED_FIELDS = frozenset(
    {
        *("mcpservers", "container", "background", "prompt", "conversation", "previousresponseid", "cachedcontent"),
        *("plugins", "apibase", "baseurl", "apikey", "extrabody", "extraheaders", "fallbacks", "datasources"),
    }
)


class RefusalKind(Enum):
    # The request breaks a rule of the sandbox.
    POLICY = auto()
    # The path is not one that the proxy forwards. The CLIs try several such paths, and do without them.
    PATH = auto()
    # The run may make no more calls.
    STOP = auto()
    # The call may succeed if it is tried again.
    UNAVAILABLE = auto()


class CallRefused(Exception):
    def __init__(self, kind: RefusalKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message


class ModelRequest(Struct, frozen=True, kw_only=True):
    """What the budget needs to know of a request that has passed its API's checks."""

    # This is None for a request that costs nothing, such as a count of tokens.
    model: str | None = None
    input_bytes: int = 0
    max_output_tokens: int | None = None
    service_tier: str | None = None
    uses_search: bool = False
    # This is sent in place of the request's body, if that had to be changed.
    rewritten_body: bytes | None = None


# A check is given the request's JSON, its path and its size. It raises `CallRefused` if the request may not pass.
RequestCheck: TypeAlias = Callable[[JsonObject, str, int], ModelRequest]


class ModelReply(ABC):
    """What is known of one call's reply so far. Each API has a subclass that reads its events."""

    # Only an event in which this is found can say anything of the usage.
    marker: ClassVar[re.Pattern[bytes]]
    # An event with a few words of the answer has about this many bytes beside them.
    event_overhead_bytes: ClassVar[int]

    def __init__(self) -> None:
        # By the monotonic clock. It is None until the whole request has left.
        self.sent_at: float | None = None
        self.status: int | None = None
        self.has_ended = False
        self.output_bytes = 0
        self.model: str | None = None
        self.service_tier: str | None = None
        self.tokens: Tokens | None = None
        # Whether `tokens` is the vendor's final count, and not one from the middle of the stream.
        self.is_usage_final = False
        self.searches = 0

    @property
    def has_succeeded(self) -> bool:
        return self.status is not None and 200 <= self.status < 300

    @abstractmethod
    def read(self, event: Any) -> None:
        """Take in one event, or the whole of a reply that does not stream. Anything unexpected is ignored."""


class ModelApi(ABC):
    # The request headers that are passed on begin with one of these.
    header_prefixes: ClassVar[tuple[bytes, ...]]
    # Each pattern matches a method and a path, such as `POST /v1/messages`.
    routes: ClassVar[dict[str, RequestCheck]]

    def route(self, method: str, path: str) -> RequestCheck:
        for pattern, check in self.routes.items():
            if re.fullmatch(pattern, f"{method} {path}", re.ASCII):
                return check
        raise CallRefused(RefusalKind.PATH, "Solar's proxy does not forward this path.")

    @abstractmethod
    def new_reply(self, path: str) -> ModelReply: ...

    @abstractmethod
    def error_reply(self, refusal: CallRefused) -> tuple[int, bytes]:
        """Return a status and a body that make this API's CLI show the message, and retry only if that can help."""


def free_request(document: JsonObject, path: str, size: int) -> ModelRequest:
    return ModelRequest()


def fields_of(document: object) -> JsonObject:
    """Return an object's fields under names with no case or underscores. Some servers take a name in any spelling."""
    if not isinstance(document, dict):
        return {}
    fields = {name.casefold().replace("_", ""): value for name, value in document.items() if value is not None}
    if len(fields) < sum(value is not None for value in document.values()):
        raise CallRefused(RefusalKind.POLICY, "The request spells a field in two ways.")
    return fields


def top_fields_of(document: JsonObject) -> JsonObject:
    """Return `fields_of` a whole request, having refused the fields that no request may have."""
    fields = fields_of(document)
    for name in _REFUSED_FIELDS.intersection(fields):
        if fields[name]:
            raise CallRefused(RefusalKind.POLICY, f"Solar's proxy does not forward a request with the field {name}.")
    return fields


def objects_in(value: object) -> Iterator[JsonObject]:
    """Yield the objects of a list, or a lone object, which some servers take for a list of one."""
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, dict):
            yield item


def model_in(fields: JsonObject) -> str:
    model = fields.get("model")
    if not isinstance(model, str) or not model:
        raise CallRefused(RefusalKind.POLICY, "The request names no model.")
    return model_name(model)


def searches_by_itself(model: str) -> bool:
    """Some models search the web with no tool, as OpenAI's search models and OpenRouter's `:online` ones do."""
    return re.search(r"search|:online|sonar", model, re.IGNORECASE) is not None


def limit_in(fields: JsonObject, *names: str) -> int | None:
    return max(count(fields, name) for name in names) or None


def tier_in(value: object) -> str | None:
    """Return the name of a tier that has prices of its own."""
    return value if isinstance(value, str) and value in ("priority", "flex", "fast", "ultrafast", "batch") else None


def refuse_tool(kind: object) -> CallRefused:
    name = kind if isinstance(kind, str) and re.fullmatch(r"[\w-]{1,40}", kind, re.ASCII) else "unknown"
    return CallRefused(RefusalKind.POLICY, f"Solar's proxy does not forward the tool type {name}.")


def refuse_url() -> CallRefused:
    return CallRefused(RefusalKind.POLICY, "Solar's proxy does not forward media by URL, which the vendor would fetch.")
