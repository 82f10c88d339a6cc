"""What the spend reads share: the project, the window, the filters and the paging."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Literal, Self, TypeAlias, TypeVar

from msgspec import Meta, Struct

from gateway.calls import paging
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.calls.envelope import Incomplete, Recoverable, RecoveryIds
from gateway.operations.fields import Cursor, Moment
from shared.base import limits
from shared.base.clock import DAY, HOUR, Instant, from_datetime, to_datetime
from shared.base.errors import Code, Refusal
from shared.base.money import usd
from shared.base.values import present
from shared.installation.config import ProjectName
from shared.spend import agent_runs, projects, totals
from shared.spend.pricing import prices
from shared.spend.projects import Project
from shared.spend.selection import Selection
from shared.spend.usage import CallStatus, Label, Modality, Model, Name, Provider
from shared.store import Tx

Row = TypeVar("Row")
Item = TypeVar("Item")
P = TypeVar("P", bound="Page")

UpToAYear: TypeAlias = Literal["7d", "30d", "90d", "365d"]
UpToAQuarter: TypeAlias = Literal["7d", "30d", "90d"]
Limit: TypeAlias = Annotated[int, Meta(ge=1, le=100, description="The most items in a page.")]
WindowStart: TypeAlias = Annotated[
    datetime, Meta(tz=True, description="With its end, in place of time_range. ISO 8601, with a zone.")
]
TagFilter: TypeAlias = Annotated[
    str, Meta(max_length=321, pattern=r"^[^=\x00]{1,64}=[^\x00]*$", description="key=value")
]


class ProjectArguments(Arguments, frozen=True, kw_only=True):
    project_id: ProjectName | None = None

    def project(self, tx: Tx, call: Call) -> Project:
        return projects.get(tx, self.project_id or call.project)


class Window(Struct, frozen=True):
    """Nothing is deleted with age, so what is asked for is what is given."""

    requested_from: datetime
    requested_to: datetime
    effective_from: datetime
    effective_to: datetime
    retention_clamped: bool = False


class Span(Struct, frozen=True):
    start: Instant
    end: Instant
    # The preset, or "custom".
    name: str
    window: Window

    @classmethod
    def of(cls, preset: str, now: Instant, start: datetime | None = None, end: datetime | None = None) -> Self:
        if start is None and end is None:
            since = now - int(preset[:-1]) * (HOUR if preset.endswith("h") else DAY)
            ends = to_datetime(since), to_datetime(now)
            # Nothing is dated after now, and a whole hour is quicker to add up than a part of one.
            return cls(since, now - now % HOUR + HOUR, preset, Window(*ends, *ends))
        if start is None or end is None:
            raise Refusal(Code.CUSTOM_WINDOW_PAIR_REQUIRED)
        if end <= start:
            raise Refusal(Code.CUSTOM_WINDOW_INVALID)
        return cls(from_datetime(start), from_datetime(end), "custom", Window(start, end, start, end))


class WindowArguments(ProjectArguments, frozen=True, kw_only=True):
    time_range: UpToAYear = "7d"
    from_: WindowStart | None = None
    to: Annotated[Moment, Meta(description="The window's end, which is not in it.")] | None = None

    def span(self, call: Call) -> Span:
        return Span.of(self.time_range, call.now, self.from_, self.to)


class Filtered(WindowArguments, frozen=True, kw_only=True):
    model: Model | None = None
    provider: Provider | None = None
    modality: Modality | None = None
    status: CallStatus | None = None
    service_tier: Label | None = None
    provider_region: Label | None = None
    failover_reason: Label | None = None
    model_fallback: bool | None = None
    provider_fallback: bool | None = None
    agent_run: Annotated[Name, Meta(description="A run's own id, or its run_ id.")] | None = None
    tag: Annotated[tuple[TagFilter, ...], Meta(max_length=10, description="All must match. A task's is task=ID.")] = ()

    def tags(self) -> dict[str, str]:
        tags = {key: value for key, _, value in (pair.partition("=") for pair in self.tag)}
        if len(tags) < len(self.tag):
            raise Refusal(Code.INVALID_COST_QUERY, "tag: each key at most once.")
        return tags

    def selection(self, project_id: str | None, span: Span) -> Selection:
        same_name = ("model", "modality", "status", "service_tier", "provider_region", "failover_reason")
        equal = {name: getattr(self, name) for name in same_name} | {
            "provider": self.provider and prices.vendor(self.provider),
            "is_model_fallback": self.model_fallback,
            "is_provider_fallback": self.provider_fallback,
        }
        facets = {totals.TAG + key: value for key, value in self.tags().items()}
        if self.agent_run is not None:
            facets = {totals.RUN: agent_runs.storage_id(project_id or "", self.agent_run)} | facets
        given = present(equal)
        return Selection(project_id, span.start, span.end, given, facets)


class Savings(Struct):
    """Of the calls that were denied: the price of their input, and that with the output that they expected."""

    saved_cost: float
    saved_cost_upper: float | None
    saved_input_tokens: int
    blocked_call_count: int

    @classmethod
    def within(cls, tx: Tx, chosen: Selection) -> Self | None:
        denied = chosen.where(status="budget_denied").total(tx)
        if not denied.calls:
            return None
        upper = usd(max(denied.checked_estimate, denied.denied_cost)) if denied.checked_calls else None
        return cls(usd(denied.denied_cost), upper, denied.input_tokens, denied.calls)


AllPages: TypeAlias = Annotated[bool, Meta(description=f"Read up to {limits.PAGES_PER_CALL} pages in one call.")]


class Page(Recoverable, kw_only=True):
    next_cursor: str | None
    has_more: bool

    def recovery(self) -> RecoveryIds:
        return RecoveryIds(cursor=self.next_cursor)


class Pager(Struct, frozen=True):
    """How much of a listing to read, and from where."""

    call: Call
    cursor: Cursor | None
    limit: int
    all_pages: bool = False

    def read(
        self,
        fetch: Callable[[str | None, int], Sequence[Row]],
        show: Callable[[Row], Item],
        position: Callable[[Row], object],
        result: Callable[..., P],
    ) -> P:
        """`fetch` takes a cursor and how many rows to get. `result` takes the items, and the fields of a `Page`."""
        items: list[Item] = []
        cursor = self.cursor
        is_large = self.all_pages or self.call.caller.takes_large_pages
        page_bytes = paging.LARGE_PAGE_BYTES if is_large else limits.PAGE_BYTES
        for _ in range(limits.PAGES_PER_CALL if self.all_pages else 1):
            more, cursor = paging.page(fetch(cursor, self.limit + 1), self.limit, show, position, page_bytes)
            items += more
            if cursor is None:
                break
        page = result(items, next_cursor=cursor, has_more=cursor is not None)
        if self.all_pages and cursor is not None:
            raise Incomplete(Code.PAGE_LIMIT, page)
        return page
