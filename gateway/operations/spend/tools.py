"""The decorators that declare spend operations, and the lists of those that are also MCP tools of their own."""

from collections.abc import Callable

from gateway.calls.call import Role
from gateway.operations import declare
from gateway.operations.kinds import Args, AuditOutcome, Output, Rule
from shared.base.errors import Code

TEAM_ROLES = frozenset({Role.TEAM_MEMBER, Role.TEAM_ADMIN})
EVERY_ROLE = frozenset(Role)
# The ledger's owner is the machine's operator, or an admin of the team that shares it.
OWNER_ROLES = frozenset({Role.OPERATOR, Role.TEAM_ADMIN})

# The names of the operations that the `read` and `guardrails` profiles offer as tools.
READS: list[str] = []
WRITERS: list[str] = []

ADVICE = """\
Solar keeps a budget for calls to models. Tasks that Solar runs are metered already. For a call that you make yourself:
budget_check first, make the call only if it is allowed, then budget_confirm with what it used. For one that was made
with no check, use record_call. Amounts are US dollars at list prices, and periods are in UTC.
Limits are the owner's: no tool changes one, and you should not work around a denial. Send no prompt or secret in a tag.
If a reply is lost, repeat the call with the same operation_id, and nothing is held or charged twice."""


def read_tool(
    name: str, schema: str, *refusals: Code, is_inline: bool = False
) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a read of the ledger that the `read` and `guardrails` profiles also offer as a tool."""
    READS.append(name)
    return declare.read(
        name, schema=schema, refusals=refusals, roles=EVERY_ROLE, is_forwarded=True, is_inline=is_inline
    )


def write_tool(
    name: str, schema: str, *refusals: Code, audit_outcome: AuditOutcome = declare.always_ok
) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a `ledger_write` that the `guardrails` profile also offers as a tool."""
    WRITERS.append(name)
    return ledger_write(name, schema=schema, refusals=refusals, audit_outcome=audit_outcome)


def ledger_write(
    name: str,
    *,
    schema: str | None = None,
    refusals: tuple[Code, ...] = (),
    roles: frozenset[Role] = EVERY_ROLE,
    audit_outcome: AuditOutcome = declare.always_ok,
) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a write that holds, charges or reports money. Its operation ids belong to the project."""
    return declare.write(
        name,
        schema=schema or name,
        refusals=refusals,
        roles=roles,
        is_forwarded=True,
        is_in_ledger=True,
        audit_outcome=audit_outcome,
    )


def owner_write(name: str, *refusals: Code) -> Callable[[Rule[Args, Output]], Rule[Args, Output]]:
    """Declare a change to limits, prices, keys or people. No MCP client is offered it."""
    return declare.write(name, refusals=refusals, roles=OWNER_ROLES, is_forwarded=True)
