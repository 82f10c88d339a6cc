"""The `solar://` resources: context that any caller may read."""

from collections.abc import Callable
from typing import Annotated

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import approvals, audit, declare, health, mandates
from gateway.operations.fields import line
from gateway.operations.tasks import reads as task_reads
from shared.base.errors import Code, Refusal
from shared.store import Filter, Store, Tx
from shared.tasks import rows
from shared.tasks.states import Status


class Resource(Struct, frozen=True):
    uri: str
    name: str
    description: str


class TasksByState(task_reads.TaskPage):
    by_state: dict[Status, int]


def _read_tasks(tx: Tx, call: Call) -> TasksByState:
    newest = task_reads.list_tasks(tx, task_reads.ListTasks(limit=50), call)
    by_state = rows.counts(tx, call.visible_workspaces(tx))
    return TasksByState(tasks=newest.tasks, count=newest.count, next_cursor=newest.next_cursor, by_state=by_state)


class IndexCounts(Struct):
    tasks: int
    executions: int
    errors: int
    task_states: dict[Status, int]


class ResourceIndex(Struct):
    path: str
    counts: IndexCounts


def _read_index(tx: Tx, call: Call) -> ResourceIndex:
    by_state = rows.counts(tx, call.visible_workspaces(tx))
    where = Filter().add_any("workspace", call.visible_workspaces(tx))
    executions = tx.value(f"SELECT COUNT(*) FROM runs {where}", *where.parameters)
    counts = IndexCounts(
        tasks=sum(by_state.values()), executions=executions, errors=by_state[Status.ERROR], task_states=by_state
    )
    return ResourceIndex(call.home.store_location, counts)


def _read_delegations(tx: Tx, call: Call) -> mandates.Delegations:
    return mandates.list_mandates(tx, Arguments(), call)


class GateReport(audit.AuditPage):
    """The latest decisions in the audit, and the approvals that could still be spent."""

    path: str
    unspent_approvals: list[approvals.UnspentItem]


def _read_gate(tx: Tx, call: Call) -> GateReport:
    recent = audit.list_decisions(tx, audit.ListAudit(), call)
    unspent = approvals.list_unspent(tx, approvals.ListApprovals(limit=20), call).approvals
    return GateReport(
        decisions=recent.decisions,
        next_cursor=recent.next_cursor,
        path=call.home.store_location,
        unspent_approvals=unspent,
    )


_READERS: dict[Resource, Callable[[Tx, Call], object]] = {
    Resource("solar://health", "health", "Storage, worker, sandbox, providers and the queue"): health.check_health,
    Resource("solar://tasks", "tasks", "The newest tasks, and the number in each state"): _read_tasks,
    Resource("solar://index", "index", "Counts of tasks, runs and errors"): _read_index,
    Resource("solar://delegations", "delegations", "Action skills, and how their mandates stand"): _read_delegations,
    Resource("solar://gate", "gate", "What was lately allowed and refused"): _read_gate,
}
RESOURCES = list(_READERS)


class ResourceList(Struct):
    resources: list[Resource]


@declare.async_read("resource.list")
async def list_resources(store: Store, args: Arguments, call: Call) -> ResourceList:
    """List the solar:// resources."""
    return ResourceList(RESOURCES)


class ReadResource(Arguments, frozen=True, kw_only=True):
    uri: Annotated[str, line(100, "Such as solar://health")]


class ResourceContents(Struct):
    uri: str
    contents: object


@declare.read("resource.read", refusals=(Code.UNKNOWN_RESOURCE,), reads_audit=True)
def read_resource(tx: Tx, args: ReadResource, call: Call) -> ResourceContents:
    """Read one solar:// resource."""
    for resource, reader in _READERS.items():
        if resource.uri == args.uri:
            return ResourceContents(resource.uri, reader(tx, call))
    raise Refusal(Code.UNKNOWN_RESOURCE)
