"""Which spend operations are also tools of their own, and the advice that goes with them."""

from collections.abc import Callable

from gateway.operations.registry import Authority, Handler, operation
from shared.base.errors import Code

READS: list[str] = []
WRITERS: list[str] = []

ADVICE = """\
Solar keeps a budget for calls to models. Tasks that Solar runs are metered already. For a call that you make yourself:
budget_check first, make the call only if it is allowed, then budget_confirm with what it used. For one that was made
with no check, use record_call. Amounts are US dollars at list prices, and periods are in UTC.
Limits are the owner's: no tool changes one, and you should not work around a denial. Send no prompt or secret in a tag.
If a reply is lost, repeat the call with the same operation_id, and nothing is held or charged twice."""


def read(name: str, schema: str, *refusals: Code) -> Callable[[Handler], Handler]:
    READS.append(name)
    return operation(name, Authority.READ, schema=schema, refusals=refusals, forwarded=True)


def writer(name: str, schema: str, *refusals: Code) -> Callable[[Handler], Handler]:
    WRITERS.append(name)
    return operation(name, Authority.CLIENT, schema=schema, refusals=refusals, in_ledger=True)


def owners(name: str, *refusals: Code, authority: Authority = Authority.CLIENT) -> Callable[[Handler], Handler]:
    """For the machine's owner, and over HTTP for whom its route names. No MCP client is offered it."""
    return operation(name, authority, refusals=refusals, operator_only=True, forwarded=True)
