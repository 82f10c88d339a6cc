"""The three kinds of operation: a read, a write to the store, and an effect outside it.

The pipeline treats each kind differently, and each has only the steps that suit it. The type parameters tie those steps
together, so mypy checks that what one step returns is what the next one takes. `declare` has the decorators that make
operations out of functions.
"""

from collections.abc import Awaitable, Callable
from enum import Enum
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from msgspec import Struct

from gateway.calls.arguments import Arguments, Schema, schema_of
from gateway.calls.call import Call, Role
from shared.base.clock import Instant
from shared.base.errors import Code
from shared.consent.approvals import Question
from shared.store import Store, Tx

Args = TypeVar("Args", bound=Arguments)
# What a change's rules are given: its arguments, alone or with whatever was prepared for them.
Input = TypeVar("Input")
Output = TypeVar("Output")
# What an effect's transaction works out, for the step that then acts outside the store.
Plan = TypeVar("Plan")

# A rule runs inside a transaction, and does no I/O but SQL.
Rule: TypeAlias = Callable[[Tx, Input, Call], Output]
# An asynchronous step runs outside any transaction. It may wait, open files and start processes.
AsyncStep: TypeAlias = Callable[[Store, Input, Call], Awaitable[Output]]
AuditOutcome: TypeAlias = Callable[[bytes | str], str]

Given_co = TypeVar("Given_co", bound=Arguments, covariant=True)
Found_co = TypeVar("Found_co", covariant=True)


class Prepared(Struct, Generic[Given_co, Found_co], frozen=True):
    """The caller's arguments, and what an operation's `prepare` step found out about them."""

    given: Given_co
    found: Found_co


class Authority(Enum):
    """What a call needs before it may run. Each has a level, the audit's word for a call that had it, and a rule."""

    READ = "A0", "read_allowed", "None: it changes nothing."
    CLIENT = "A2", "client_consent", "The client's own tool permission. No form."
    PERSON = "A2", "approval_ok", "A person's consent to this exact call, in a form or at `solar approve`."
    MANDATE = "A3", "mandate_ok", "The live written mandate that the owner registered for this skill. No form."

    def __init__(self, level: str, audit_decision: str, rule: str) -> None:
        self.level = level
        self.audit_decision = audit_decision
        self.rule = rule


class Operation(Struct, Generic[Args], frozen=True, kw_only=True):
    """What the front ends and the reference docs know of any operation."""

    name: str
    # The envelope names its schema `solar.SCHEMA.v1`.
    schema: str
    description: str
    authority: Authority
    # To a caller in any other role, the operation does not exist.
    roles: frozenset[Role]
    arguments: type[Args]
    # The annotation of the result, which is a Struct or a union of them.
    result: Any
    refusals: tuple[Code, ...]
    deadline_seconds: float
    # Calls that mostly wait are admitted in lanes of their own, so that they hold up no quick call.
    lane: Literal["calls", "waits", "forms"]
    # If a remote ledger is configured, the call is sent there and runs on the server.
    is_forwarded: bool
    # Given a change's result as JSON, this returns the audit's word for how the call turned out.
    audit_outcome: AuditOutcome

    @property
    def input_schema(self) -> Schema:
        arguments: type = self.arguments
        return schema_of(arguments)

    @property
    def summary(self) -> str:
        return self.description.partition("\n")[0]


class Read(Operation[Args], frozen=True, kw_only=True):
    """An operation that changes nothing. It has no operation id, and is not journalled."""

    run: AsyncStep[Args, object]
    # The buffered audit entries are written first, so that the result includes them.
    reads_audit: bool


class Change(Operation[Args], Generic[Args, Input], frozen=True, kw_only=True):
    """What writes and effects share: each has an operation id, and passes the gate."""

    prepare: AsyncStep[Args, Input]
    # For an operation that needs a person, this checks the preconditions and words what the person is asked.
    question: Rule[Input, Question] | None
    # If this is set, it says whether a particular call needs a person. Otherwise every call does.
    needs_person: Callable[[Input, Call], bool] | None = None
    # The question shows what `prepare` found. If that has changed since it was answered, the person is asked again.
    is_bound_to_findings: bool = False
    # The operation ids of a change to the ledger belong to its project. All others belong to the workspace.
    is_in_ledger: bool


class Write(Change[Args, Input], frozen=True, kw_only=True):
    """A change that is made wholly inside one transaction, together with its journal entry."""

    apply: Rule[Input, object]
    # This is given the result after the commit, and may hold the reply back while the worker catches up with it.
    afterwards: AsyncStep[Any, None] | None = None


class Effect(Change[Args, Input], Generic[Args, Input, Plan], frozen=True, kw_only=True):
    """A change outside the store, such as a message or a process. It happens at most once."""

    # This runs in the transaction that records the effect as begun.
    begin: Rule[Input, Plan]
    carry_out: AsyncStep[Plan, object]
    # This runs in the transaction that records the effect's end, and is told whether the effect succeeded.
    conclude: Callable[[Tx, Plan, bool, Instant], None] | None
    # If the effect leaves a record of its own, this finds out from the effect's id what became of a call whose end was
    # lost. It returns the call's result, or raises its refusal.
    find_outcome: AsyncStep[str, object] | None = None


AnyOperation: TypeAlias = Read[Any] | Write[Any, Any] | Effect[Any, Any, Any]
