"""An operation is declared once, here. MCP, the command line and the reference docs all read this registry."""

import importlib
import inspect
from collections.abc import Awaitable, Callable
from enum import Enum
from typing import Any, Generic, Literal, TypeVar, get_args

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call, Caller
from gateway.calls.envelope import Recoverable
from shared.base import limits
from shared.base.clock import Instant
from shared.base.errors import Code
from shared.consent.approvals import Question
from shared.store import Store, Tx

Handler = TypeVar("Handler", bound=Callable[[Any, Any, Call], Any])


A = TypeVar("A", bound=Arguments, covariant=True)
F = TypeVar("F", covariant=True)


class Prepared(Struct, Generic[A, F], frozen=True):
    """What the handler of an operation with `prepare` is given: the caller's arguments, and what was found."""

    given: A
    found: F


class Authority(Enum):
    """What a call needs: its level, the audit's word for having it, and the rule."""

    READ = "A0", "read_allowed", "None: it changes nothing."
    CLIENT = "A2", "client_consent", "The client's own tool permission. No form."
    PERSON = "A2", "approval_ok", "A person's consent to this exact call, in a form or at `solar approve`."
    MANDATE = "A3", "mandate_ok", "The live written mandate that the owner registered for this skill. No form."

    def __init__(self, level: str, passes_as: str, rule: str) -> None:
        self.level = level
        self.passes_as = passes_as
        self.rule = rule


class Operation(Struct, frozen=True, kw_only=True):
    name: str
    # The envelope's is `solar.SCHEMA.v1`.
    schema: str
    description: str
    authority: Authority
    operator_only: bool
    served_only: bool
    arguments: type[Arguments]
    result: Any
    refusals: tuple[Code, ...]
    deadline_seconds: float
    # One that mostly waits is admitted where it holds up no other kind of call.
    lane: Literal["calls", "waits", "forms"]
    reads_audit: bool
    in_ledger: bool
    forwarded: bool
    is_async: bool
    is_recoverable: bool
    prepare: Callable[[Store, Any, Call], Awaitable[object]] | None
    question: Callable[[Tx, Any, Call], Question] | None
    handler: Callable[[Any, Any, Call], Any]
    effect: Callable[[Any, Call], Awaitable[Any]] | None
    conclusion: Callable[[Tx, Any, bool, Instant], None] | None

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]


_REGISTRY: dict[str, Operation] = {}


def operation(
    name: str,
    authority: Authority,
    *,
    schema: str | None = None,
    refusals: tuple[Code, ...] = (),
    operator_only: bool = False,
    served_only: bool = False,
    waits_seconds: float = 0,
    reads_audit: bool = False,
    in_ledger: bool = False,
    forwarded: bool = False,
    prepare: Callable[[Store, Any, Call], Awaitable[object]] | None = None,
    question: Callable[[Tx, Any, Call], Question] | None = None,
    effect: Callable[[Any, Call], Awaitable[Any]] | None = None,
    conclusion: Callable[[Tx, Any, bool, Instant], None] | None = None,
) -> Callable[[Handler], Handler]:
    """Register a handler. Its annotations give the schemas, and its docstring the description.

    A handler is `(tx, args, call) -> result`, and does no I/O but SQL. A read that has to wait, or to open a
    file, is `async (store, args, call) -> result`.

    The ids of a write that is `in_ledger` belong to the project, and not to the workspace.
    With a remote ledger, an operation that is `forwarded` goes there, and its handler runs on the server.
    One that is `served_only` is reached through `solar serve` alone.
    `prepare` does what I/O a write needs beforehand, and the handler's `args` is then a `Prepared`.
    `question` checks the preconditions of a call that needs a person, and words what they are asked.
    `effect` acts outside the database, at most once: it is given what the handler returned, and returns the result.
    `conclusion` is given the same, and whether the effect succeeded, in the transaction that records its end.
    """
    assert (authority is Authority.PERSON) == (question is not None)
    if question is not None:
        waits_seconds += limits.FORM_SECONDS

    def register(handler: Handler) -> Handler:
        arguments, result = handler.__annotations__["args"], (effect or handler).__annotations__["return"]
        _REGISTRY[name] = Operation(
            name=name,
            schema=schema or name,
            description=inspect.cleandoc(handler.__doc__ or ""),
            authority=authority,
            operator_only=operator_only,
            served_only=served_only,
            arguments=get_args(arguments)[0] if prepare else arguments,
            result=result,
            refusals=refusals,
            # A wait that runs its full course is an answer, so there must be time left to give it.
            deadline_seconds=waits_seconds + 5 if waits_seconds else limits.CALL_SECONDS,
            lane="forms" if question else "waits" if waits_seconds else "calls",
            reads_audit=reads_audit,
            in_ledger=in_ledger,
            forwarded=forwarded or in_ledger,
            is_recoverable=isinstance(result, type) and issubclass(result, Recoverable),
            is_async=inspect.iscoroutinefunction(handler),
            prepare=prepare,
            question=question,
            handler=handler,
            effect=effect,
            conclusion=conclusion,
        )
        return handler

    return register


def find(name: str, caller: Caller) -> Operation | None:
    if name not in _REGISTRY:
        _load_the_rest()
    found = _REGISTRY.get(name)
    # Over HTTP it is the route that names the operation, and says who may use it.
    if found is None or caller.channel == "http":
        return found
    return found if not found.served_only and (caller.is_operator or not found.operator_only) else None


def offered_to(caller: Caller) -> list[Operation]:
    _load_the_rest()
    return [found for name in sorted(_REGISTRY) if (found := find(name, caller))]


def on_tasks() -> list[Operation]:
    return [found for name, found in sorted(_REGISTRY.items()) if name.startswith("task.")]


def _load_the_rest() -> None:
    """Most commands need none of the spend operations, and start sooner without them."""
    importlib.import_module("gateway.operations.spend")
