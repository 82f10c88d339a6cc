"""How each provider has been doing, where calls failed over, and what goes unmetered."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.spend.budget import Budget
from gateway.operations.spend.queries import ProjectArguments, Span, UpToAQuarter
from gateway.operations.spend.tools import ledger_write, read_tool
from shared.base.clock import to_datetime
from shared.base.money import usd
from shared.spend import caps, gaps, projects
from shared.spend.events import EVENTS, CostEvent, Sums
from shared.spend.gaps import Surface
from shared.spend.selection import Selection
from shared.spend.usage import Count
from shared.store import Tx

_MAX_FAILOVERS = 50
_MAX_SURFACES = 25


class ProviderHealth(Struct, kw_only=True):
    provider: str
    total_calls: int
    success_count: int
    # This is None if tasks made all the calls, because an agent's transcript lists no call that failed.
    error_count: int | None
    failover_count: int
    model_failover_count: int
    provider_failover_count: int
    # The rate covers only the rated calls, and the latency only the timed ones. Each is None if there are none.
    rated_calls: int
    success_rate: float | None
    timed_calls: int
    avg_latency_ms: float | None
    # Circuit breakers live in the callers, so the ledger cannot see their state.
    circuit_state: str = "unknown"
    circuit_source: str = "inferred"


class ProjectStatus(Struct):
    project_id: str
    budget: Budget
    providers: list[ProviderHealth]


class _CallGroup(NamedTuple):
    """The sums of one provider's calls that had the same status and the same kinds of fallback."""

    status: str
    is_model_fallback: bool
    is_provider_fallback: bool
    sums: Sums


@read_tool("get_project_status", "mcp.project-status")
def get_project_status(tx: Tx, args: ProjectArguments, call: Call) -> ProjectStatus:
    """Read a project's budget, and each provider's calls, errors, failovers and latency over seven days.

    A task's calls are not timed and its failed calls are not seen, so they count towards no rate or latency.
    """
    project = args.project(tx, call)
    span = Span.of("7d", call.now)
    selection = Selection(project.id, span.start, span.end)
    groups = selection.groups(tx, "provider", "status", "is_model_fallback", "is_provider_fallback")
    by_provider: dict[str, list[_CallGroup]] = {}
    for (provider, status, is_model_fallback, is_provider_fallback), sums in groups.items():
        by_provider.setdefault(provider, []).append(_CallGroup(status, is_model_fallback, is_provider_fallback, sums))
    main_cap = caps.project_caps(project)[0]
    budget = Budget.of(project, main_cap.standing(tx, call.now), call.now)
    providers = [_provider_health(name, by_provider[name]) for name in sorted(by_provider)]
    return ProjectStatus(project.id, budget, providers)


def _provider_health(provider: str, groups: list[_CallGroup]) -> ProviderHealth:
    calls = sum(group.sums.calls for group in groups)
    successes = sum(group.sums.calls for group in groups if group.status == "success")
    rated = calls - sum(group.sums.transcript_calls for group in groups)
    errors = calls - successes
    timed = sum(group.sums.timed_calls for group in groups)
    latency_ms = sum(group.sums.latency_microseconds for group in groups) / 1000
    return ProviderHealth(
        provider=provider,
        total_calls=calls,
        success_count=successes,
        error_count=errors if rated else None,
        failover_count=sum(
            group.sums.calls for group in groups if group.is_model_fallback or group.is_provider_fallback
        ),
        model_failover_count=sum(group.sums.calls for group in groups if group.is_model_fallback),
        provider_failover_count=sum(group.sums.calls for group in groups if group.is_provider_fallback),
        rated_calls=rated,
        success_rate=round(1 - errors / rated, 4) if rated else None,
        timed_calls=timed,
        avg_latency_ms=round(latency_ms / timed, 3) if timed else None,
    )


class ListFailovers(ProjectArguments, frozen=True, kw_only=True):
    time_range: Literal["24h", "7d", "30d"] = "7d"


class Failover(Struct):
    requested_provider: str | None
    requested_model: str | None
    served_provider: str
    served_model: str
    failover_reason: str | None
    failover_error_class: str | None
    event_count: int
    total_cost_usd: float
    first_seen: datetime
    last_seen: datetime
    is_unpriced: bool


class FailoverList(Struct):
    project_id: str
    range: str
    failovers: list[Failover]


@read_tool("list_provider_failovers", "providers.failovers")
def list_failovers(tx: Tx, args: ListFailovers, call: Call) -> FailoverList:
    """List the 50 commonest ways in which a call went to another model or provider than it asked for."""
    project = args.project(tx, call)
    span = Span.of(args.time_range, call.now)
    clauses = (
        "WHERE project_id = ? AND at >= ? AND (is_model_fallback OR is_provider_fallback) AND status <> 'budget_denied'"
    )
    # A route is the first six fields of `Failover`.
    routes: dict[tuple[str | None, str | None, str, str, str | None, str | None], list[CostEvent]] = {}
    for event in EVENTS.all(tx, f"{clauses} ORDER BY at", project.id, span.start):
        receipt = event.receipt
        route = (
            receipt.requested_provider,
            receipt.requested_model,
            receipt.provider,
            receipt.model,
            receipt.failover_reason,
            receipt.failover_error_class,
        )
        routes.setdefault(route, []).append(event)
    failovers = [
        Failover(
            *route,
            event_count=len(events),
            total_cost_usd=usd(sum(event.cost for event in events)),
            first_seen=to_datetime(events[0].at),
            last_seen=to_datetime(events[-1].at),
            is_unpriced=any(event.unpriced_calls for event in events),
        )
        for route, events in routes.items()
    ]
    failovers.sort(key=lambda failover: -failover.event_count)
    return FailoverList(project.id, span.name, failovers[:_MAX_FAILOVERS])


class ReportedSurface(Surface, frozen=True, kw_only=True):
    occurrences: Count = 1


class ReportSurfaces(Arguments, frozen=True, kw_only=True):
    surfaces: Annotated[tuple[ReportedSurface, ...], Meta(min_length=1, max_length=100)]


class SurfacesAccepted(Struct):
    accepted: int


@ledger_write("report_untracked_surfaces")
def report_surfaces(tx: Tx, args: ReportSurfaces, call: Call) -> SurfacesAccepted:
    """Say which parts of a provider's API were used with no metering, for list_untracked_surfaces."""
    project = projects.get(tx, call.project)
    for reported in args.surfaces:
        surface = Surface(**{name: getattr(reported, name) for name in Surface.__struct_fields__})
        gaps.record_surface(tx, project.id, surface, reported.occurrences, call.now)
    return SurfacesAccepted(len(args.surfaces))


class ListSurfaces(ProjectArguments, frozen=True, kw_only=True):
    time_range: UpToAQuarter = "7d"


class SurfaceItem(Surface, frozen=True, kw_only=True):
    # This counts every use since the surface was first seen, and not only those in the window.
    occurrences: int
    first_seen_at: datetime
    last_seen_at: datetime


class SurfaceList(Struct, kw_only=True):
    project_id: str
    requested_range: str
    requested_window_days: int
    effective_window_days: int
    # Surfaces are never deleted, so this is always None.
    data_retention_days: int | None = None
    window_source: str = "unknown"
    surfaces: list[SurfaceItem]


@read_tool("list_untracked_surfaces", "providers.untracked")
def list_surfaces(tx: Tx, args: ListSurfaces, call: Call) -> SurfaceList:
    """List the 25 parts of providers' APIs that callers most often say they used with no metering."""
    project = args.project(tx, call)
    days = int(args.time_range.removesuffix("d"))
    surfaces = gaps.surfaces(tx, project.id, Span.of(args.time_range, call.now).start, _MAX_SURFACES)
    items = [
        SurfaceItem(
            **msgspec.structs.asdict(surface),
            occurrences=count,
            first_seen_at=to_datetime(first),
            last_seen_at=to_datetime(last),
        )
        for surface, count, first, last in surfaces
    ]
    return SurfaceList(
        project_id=project.id,
        requested_range=args.time_range,
        requested_window_days=days,
        effective_window_days=days,
        surfaces=items,
    )
