"""The decorators that declare operations. An operation is declared once, and everything else is derived from that.

The annotations of the decorated function give the operation's schemas, and its docstring is the description that
callers read. Each decorator returns the function unchanged, so other operations can call it directly.
"""

import inspect
from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from gateway.calls.call import Call, Role
from gateway.operations import registry
from gateway.operations.kinds import (
    Args,
    AsyncStep,
    AuditOutcome,
    Authority,
    Effect,
    Input,
    Output,
    Plan,
    Prepared,
    Read,
    Rule,
    Write,
)
from shared.base import limits
from shared.base.clock import Instant
from shared.base.errors import Code
from shared.consent.approvals import Question
from shared.records import audit
from shared.store import Store, Tx

Found = TypeVar("Found")

LOCAL_ROLES = frozenset({Role.CLIENT, Role.OPERATOR})
OPERATOR_ONLY = frozenset({Role.OPERATOR})

# A wait that runs its full course is an answer, so its deadline leaves this long to give that answer.
_REPLY_SECONDS = 5


def always_ok(data_json: bytes | str) -> str:
    return audit.OK


class Options(TypedDict, total=False):
    """What any declaration may say. `Operation` explains the fields."""

    # The default is the operation's name.
    schema: str
    refusals: tuple[Code, ...]
    # The default is `LOCAL_ROLES`.
    roles: frozenset[Role]
    # The longest that the operation may wait on purpose. Its deadline and its lane follow from this.
    waits_seconds: float
    is_forwarded: bool
    # The default is `always_ok`.
    audit_outcome: AuditOutcome


def read(
    name: str, *, reads_audit: bool = False, is_inline: bool = False, **options: Unpack[Options]
) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a read that is one query. One that only looks rows up by key may run inline, on the event loop."""

    def register(query: Rule[Args, Output]) -> Rule[Args, Output]:
        async def run(store: Store, args: Args, call: Call) -> Output:
            if is_inline:
                return await store.read_inline(query, args, call)
            return await store.read(query, args, call)

        fields = _fields(name, query, Authority.READ, options)
        registry.add(Read(**fields, arguments=_arguments_of(query), run=run, reads_audit=reads_audit))
        return query

    return register


def async_read(
    name: str, *, reads_audit: bool = False, **options: Unpack[Options]
) -> Callable[[AsyncStep[Args, Output]], AsyncStep[Args, Output]]:
    """Declare a read that has to wait, or to open a file."""

    def register(run: AsyncStep[Args, Output]) -> AsyncStep[Args, Output]:
        fields = _fields(name, run, Authority.READ, options)
        registry.add(Read(**fields, arguments=_arguments_of(run), run=run, reads_audit=reads_audit))
        return run

    return register


def write(
    name: str, *, is_in_ledger: bool = False, afterwards: AsyncStep[Any, None] | None = None, **options: Unpack[Options]
) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a write that needs only its arguments and the store."""

    def register(apply: Rule[Args, Output]) -> Rule[Args, Output]:
        _add_write(
            name,
            _arguments_of(apply),
            _as_given,
            None,
            apply,
            options,
            is_in_ledger=is_in_ledger,
            afterwards=afterwards,
        )
        return apply

    return register


def consented_write(
    name: str, *, question: Rule[Args, Question], **options: Unpack[Options]
) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a write that a person must agree to. `question` checks its preconditions and words the form."""

    def register(apply: Rule[Args, Output]) -> Rule[Args, Output]:
        _add_write(name, _arguments_of(apply), _as_given, question, apply, options)
        return apply

    return register


def prepared_write(
    name: str,
    arguments: type[Args],
    *,
    prepare: AsyncStep[Args, Found],
    question: Rule[Prepared[Args, Found], Question] | None = None,
    needs_person: Callable[[Prepared[Args, Found], Call], bool] | None = None,
    is_bound_to_findings: bool = False,
    **options: Unpack[Options],
) -> Callable[[Rule[Prepared[Args, Found], Output]], Rule[Prepared[Args, Found], Output]]:
    """Declare a write that needs I/O, such as a look at the disk. `prepare` does that before the transaction."""

    def register(apply: Rule[Prepared[Args, Found], Output]) -> Rule[Prepared[Args, Found], Output]:
        _add_write(
            name,
            arguments,
            _with_arguments(prepare),
            question,
            apply,
            options,
            needs_person=needs_person,
            is_bound_to_findings=is_bound_to_findings,
        )
        return apply

    return register


def effect(
    name: str,
    arguments: type[Args],
    *,
    authority: Authority,
    prepare: AsyncStep[Args, Found],
    question: Rule[Prepared[Args, Found], Question] | None = None,
    needs_person: Callable[[Prepared[Args, Found], Call], bool] | None = None,
    is_bound_to_findings: bool = False,
    carry_out: AsyncStep[Plan, object],
    conclude: Callable[[Tx, Plan, bool, Instant], None] | None = None,
    find_outcome: AsyncStep[str, object] | None = None,
    **options: Unpack[Options],
) -> Callable[[Rule[Prepared[Args, Found], Plan]], Rule[Prepared[Args, Found], Plan]]:
    """Declare an effect outside the store. The decorated rule returns a plan, and `carry_out` returns the result."""
    assert (authority is Authority.PERSON) == (question is not None)

    def register(begin: Rule[Prepared[Args, Found], Plan]) -> Rule[Prepared[Args, Found], Plan]:
        fields = _fields(name, begin, authority, options)
        fields["result"] = carry_out.__annotations__["return"]
        operation = Effect(
            **fields,
            arguments=arguments,
            prepare=_with_arguments(prepare),
            question=question,
            is_in_ledger=False,
            begin=begin,
            carry_out=carry_out,
            conclude=conclude,
            needs_person=needs_person,
            is_bound_to_findings=is_bound_to_findings,
            find_outcome=find_outcome,
        )
        registry.add(operation)
        return begin

    return register


async def nothing_to_prepare(store: Store, args: object, call: Call) -> None:
    """The `prepare` step of an effect that needs no I/O before its transaction."""


def _add_write(
    name: str,
    arguments: type[Args],
    prepare: AsyncStep[Args, Input],
    question: Rule[Input, Question] | None,
    apply: Rule[Input, object],
    options: Options,
    *,
    is_in_ledger: bool = False,
    needs_person: Callable[[Input, Call], bool] | None = None,
    is_bound_to_findings: bool = False,
    afterwards: AsyncStep[Any, None] | None = None,
) -> None:
    authority = Authority.CLIENT if question is None else Authority.PERSON
    fields = _fields(name, apply, authority, options)
    registry.add(
        Write(
            **fields,
            arguments=arguments,
            prepare=prepare,
            question=question,
            is_in_ledger=is_in_ledger,
            needs_person=needs_person,
            is_bound_to_findings=is_bound_to_findings,
            apply=apply,
            afterwards=afterwards,
        )
    )


async def _as_given(store: Store, args: Args, call: Call) -> Args:
    return args


def _with_arguments(prepare: AsyncStep[Args, Found]) -> AsyncStep[Args, Prepared[Args, Found]]:
    async def prepare_both(store: Store, args: Args, call: Call) -> Prepared[Args, Found]:
        return Prepared(args, await prepare(store, args, call))

    return prepare_both


def _arguments_of(handler: Callable[[Any, Args, Call], object]) -> type[Args]:
    arguments: type[Args] = handler.__annotations__["args"]
    return arguments


class _Fields(TypedDict):
    """The fields of `Operation` that are filled in the same way for every kind."""

    name: str
    schema: str
    description: str
    authority: Authority
    roles: frozenset[Role]
    result: Any
    refusals: tuple[Code, ...]
    deadline_seconds: float
    lane: Literal["calls", "waits", "forms"]
    is_forwarded: bool
    audit_outcome: AuditOutcome


def _fields(name: str, handler: Callable[..., object], authority: Authority, options: Options) -> _Fields:
    fields = _Fields(
        name=name,
        schema=options.get("schema", name),
        description=inspect.cleandoc(handler.__doc__ or ""),
        authority=authority,
        roles=options.get("roles", LOCAL_ROLES),
        result=handler.__annotations__["return"],
        refusals=options.get("refusals", ()),
        deadline_seconds=limits.CALL_SECONDS,
        lane="calls",
        is_forwarded=options.get("is_forwarded", False),
        audit_outcome=options.get("audit_outcome", always_ok),
    )
    waits_seconds = options.get("waits_seconds", 0)
    if authority is Authority.PERSON:
        fields["lane"] = "forms"
        fields["deadline_seconds"] = limits.FORM_SECONDS + waits_seconds + _REPLY_SECONDS
    elif waits_seconds:
        fields["lane"] = "waits"
        fields["deadline_seconds"] = waits_seconds + _REPLY_SECONDS
    return fields
