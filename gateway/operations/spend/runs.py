"""Reading agent runs. An agent run is all the model calls of one job, taken together."""

from datetime import datetime
from typing import Annotated, Literal, Self

from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.call import Call
from gateway.operations.fields import Cursor, Moment, Query
from gateway.operations.spend.queries import Limit, Page, Pager, ProjectArguments, Span, UpToAYear, Window, WindowStart
from gateway.operations.spend.tools import read_tool
from shared.base.clock import to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.spend import agent_runs
from shared.spend.agent_runs import RUNS, AgentRun
from shared.spend.usage import Name
from shared.store import Filter, Tx, escape_like

_SORT_COLUMNS = {"last_seen_at": "last_seen_at", "total_cost": "cost", "total_calls": "calls"}


class AgentRunItem(Struct, kw_only=True):
    id: str
    name: str
    parent_run_id: str | None
    project_id: str
    started_at: datetime
    last_seen_at: datetime
    total_calls: int
    total_cost: float
    total_denied_cost: float
    total_input_tokens: int
    total_output_tokens: int
    # Only a caller's own loop detection sets such flags, so the ledger has none.
    velocity_flags: list[str] | None = None
    stopped_at: datetime | None
    stopped_by_user_id: str | None
    stoppable: bool

    @classmethod
    def of(cls, run: AgentRun) -> Self:
        return cls(
            id=run.id,
            name=run.name,
            parent_run_id=run.parent_id,
            project_id=run.project_id,
            started_at=to_datetime(run.started_at),
            last_seen_at=to_datetime(run.last_seen_at),
            total_calls=run.calls,
            total_cost=usd(run.cost),
            total_denied_cost=usd(run.denied_cost),
            total_input_tokens=run.input_tokens,
            total_output_tokens=run.output_tokens,
            stopped_at=to_datetime(run.stopped_at),
            stopped_by_user_id=run.stopped_by,
            stoppable=run.is_named,
        )


class GetAgentRun(ProjectArguments, frozen=True, kw_only=True):
    run: Annotated[Name, Meta(description="Its own id, its run_ id or its exact name.")]


@read_tool("get_agent_run", "mcp.agent-run", Code.AGENT_RUN_NOT_FOUND, Code.AMBIGUOUS_AGENT_RUN)
def get_agent_run(tx: Tx, args: GetAgentRun, call: Call) -> AgentRunItem:
    """Read one run's lifetime totals, and whether it was stopped."""
    return AgentRunItem.of(agent_runs.find(tx, args.project(tx, call).id, args.run))


class ListAgentRuns(ProjectArguments, frozen=True, kw_only=True):
    time_range: UpToAYear = "7d"
    from_time: WindowStart | None = None
    to_time: Moment | None = None
    query: Annotated[Query, Meta(description="A part of the name, in any case.")] = ""
    parent: Annotated[Name, Meta(description="Only the runs that this one started.")] | None = None
    sort: Literal["last_seen_at", "total_cost", "total_calls"] = "last_seen_at"
    limit: Limit = 25
    cursor: Cursor | None = None


class AgentRunPage(Page, kw_only=True):
    runs: list[AgentRunItem]
    window: Window


@read_tool("list_agent_runs", "mcp.agent-runs", Code.CURSOR_SORT_MISMATCH)
def list_agent_runs(tx: Tx, args: ListAgentRuns, call: Call) -> AgentRunPage:
    """List the runs that were active in a window, highest first. Their totals are for their whole lives."""
    project = args.project(tx, call)
    column = _SORT_COLUMNS[args.sort]
    span = Span.of(args.time_range, call.now, args.from_time, args.to_time)

    def fetch(cursor: str | None, limit: int) -> list[AgentRun]:
        where = Filter().add(
            "project_id = ? AND last_seen_at >= ? AND started_at < ?", project.id, span.start, span.end
        )
        where.add("search_text LIKE ? ESCAPE '!'", f"%{escape_like(args.query.casefold())}%" if args.query else None)
        where.add("parent_id = ?", args.parent and agent_runs.storage_id(project.id, args.parent))
        if cursor is not None:
            sort, *position = paging.decode_cursor(cursor, tuple[str, int, str])
            if sort != args.sort:
                raise Refusal(Code.CURSOR_SORT_MISMATCH)
            where.add(f"({column}, id) < (?, ?)", *position)
        return RUNS.all(tx, f"{where} ORDER BY {column} DESC, id DESC LIMIT ?", *where.parameters, limit)

    return Pager(call, args.cursor, args.limit).read(
        fetch,
        show=AgentRunItem.of,
        position=lambda run: (args.sort, getattr(run, column), run.id),
        result=lambda runs, **page: AgentRunPage(runs=runs, window=span.window, **page),
    )
