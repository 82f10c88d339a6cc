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
from shared.base.values import without_none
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
    """The window that a report covers. Nothing is deleted with age, so the effective window is the requested one."""

    requested_from: datetime
    requested_to: datetime
    effective_from: datetime
    effective_to: datetime
    retention_clamped: bool = False

    @classmethod
    def between(cls, start: datetime, end: datetime) -> Self:
        return cls(requested_from=start, requested_to=end, effective_from=start, effective_to=end)


class Span(Struct, frozen=True):
    """The instants between which a query looks, with the name and the `Window` that its result shows."""

    start: Instant
    end: Instant
    # The preset, such as "7d", or else "custom".
    name: str
    window: Window

    @classmethod
    def of(cls, preset: str, now: Instant, start: datetime | None = None, end: datetime | None = None) -> Self:
        """Return the span from `start` to `end` if they are given, or else the preset's span up to now."""
        if start is None and end is None:
            unit = HOUR if preset.endswith("h") else DAY
            since = now - int(preset[:-1]) * unit
            # The query runs to the end of this hour. No event is dated after now, and a whole hour is quicker to add
            # up than a part of one.
            end_of_hour = now - now % HOUR + HOUR
            return cls(since, end_of_hour, preset, Window.between(to_datetime(since), to_datetime(now)))
        if start is None or end is None:
            raise Refusal(Code.CUSTOM_WINDOW_PAIR_REQUIRED)
        if end <= start:
            raise Refusal(Code.CUSTOM_WINDOW_INVALID)
        return cls(from_datetime(start), from_datetime(end), "custom", Window.between(start, end))


class WindowArguments(ProjectArguments, frozen=True, kw_only=True):
    time_range: UpToAYear = "7d"
    from_: WindowStart | None = None
    to: Annotated[Moment, Meta(description="The window's end, which is not in it.")] | None = None

    def span(self, call: Call) -> Span:
        return Span.of(self.time_range, call.now, self.from_, self.to)


class CostFilters(WindowArguments, frozen=True, kw_only=True):
    """The arguments that choose calls by project, by window and by what each call was."""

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
        """Return the tag filters as a dict. Refuse a key that is given twice."""
        tags = {}
        for pair in self.tag:
            key, _, value = pair.partition("=")
            if key in tags:
                raise Refusal(Code.INVALID_COST_QUERY, "tag: each key at most once.")
            tags[key] = value
        return tags

    def selection(self, project_id: str | None, span: Span) -> Selection:
        columns = {
            "model": self.model,
            "modality": self.modality,
            "status": self.status,
            "service_tier": self.service_tier,
            "provider_region": self.provider_region,
            "failover_reason": self.failover_reason,
            "provider": self.provider and prices.vendor(self.provider),
            "is_model_fallback": self.model_fallback,
            "is_provider_fallback": self.provider_fallback,
        }
        facets = {totals.TAG + key: value for key, value in self.tags().items()}
        if self.agent_run is not None:
            facets = {totals.RUN: agent_runs.storage_id(project_id or "", self.agent_run)} | facets
        return Selection(project_id, span.start, span.end, without_none(columns), facets)


class Savings(Struct):
    """What the denied calls would have cost."""

    # The price of their input.
    saved_cost: float
    # The price of their input and of the output that they expected.
    saved_cost_upper: float | None
    saved_input_tokens: int
    blocked_call_count: int

    @classmethod
    def within(cls, tx: Tx, selection: Selection) -> Self | None:
        denied = selection.where(status="budget_denied").total(tx)
        if not denied.calls:
            return None
        upper = usd(max(denied.checked_estimate, denied.denied_cost)) if denied.checked_calls else None
        return cls(
            saved_cost=usd(denied.denied_cost),
            saved_cost_upper=upper,
            saved_input_tokens=denied.input_tokens,
            blocked_call_count=denied.calls,
        )


AllPages: TypeAlias = Annotated[bool, Meta(description=f"Read up to {limits.PAGES_PER_CALL} pages in one call.")]


class Page(Recoverable, kw_only=True):
    next_cursor: str | None
    has_more: bool

    def recovery(self) -> RecoveryIds:
        return RecoveryIds(cursor=self.next_cursor)


class Pager(Struct, frozen=True):
    """Reads one page of a listing from a cursor, or with `all_pages` as many pages as one call may."""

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
        """Read the listing, and return it as a `Page`.

        `fetch` takes a cursor and the number of rows to get. `show` turns a row into an item, and `position` gives what
        a cursor after that row holds. `result` takes the items, and the fields of `Page` as keywords.
        """
        items: list[Item] = []
        cursor = self.cursor
        is_large = self.all_pages or self.call.caller.takes_large_pages
        page_bytes = paging.LARGE_PAGE_BYTES if is_large else limits.PAGE_BYTES
        max_pages = limits.PAGES_PER_CALL if self.all_pages else 1
        for _ in range(max_pages):
            rows = fetch(cursor, self.limit + 1)
            page_items, cursor = paging.page(rows, self.limit, show, position, page_bytes)
            items += page_items
            if cursor is None:
                break
        page = result(items, next_cursor=cursor, has_more=cursor is not None)
        if self.all_pages and cursor is not None:
            raise Incomplete(Code.PAGE_LIMIT, page)
        return page
