"""Reads from a remote ledger. Most take one request. The others combine several requests, or fetch several pages."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from gateway.calls.arguments import Arguments
from gateway.calls.envelope import RecoveryIds
from gateway.operations.kinds import AnyOperation
from gateway.operations.spend import costs
from gateway.operations.spend.queries import CostFilters, Span
from gateway.pipeline.remote.forwarded_call import ForwardedCall, json_arguments
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.spend.agent_runs import STORAGE_ID
from shared.spend.pricing import prices
from shared.spend.remote import shapes
from shared.spend.remote.client import malformed_as
from shared.spend.remote.routes import ROUTES

Data: TypeAlias = dict[str, Any]

_CURSOR_CHARS = 4096
# These arguments are sent even at their defaults, because a server's own default may differ from the tool's.
_ALWAYS_SENT = ("time_range", "limit", "days", "sort", "vs_prev")
# The results of these operations name the project, but Solwyn's replies to them do not.
_NAME_THEIR_PROJECT = ("get_forecast", "get_project_status", "list_provider_failovers", "list_untracked_surfaces")


async def read(forwarded: ForwardedCall, operation: AnyOperation, args: Arguments) -> Data:
    arguments = json_arguments(args) | {name: getattr(args, name) for name in _ALWAYS_SENT if hasattr(args, name)}
    _apply_time_window(forwarded, arguments)
    name = f"{operation.name}/account" if arguments.get("account") else operation.name
    if isinstance(args, costs.GetCosts):
        arguments["group_by"] = args.grouping()
    if isinstance(args, CostFilters):
        args.tags()  # This refuses a tag key that is given twice.
    malformed_code = ROUTES[name].invalid if name in ROUTES else Code.INVALID_BUDGET_RULES_RESPONSE
    with malformed_as(malformed_code):
        if name in _COMPOSED_READS:
            return await _COMPOSED_READS[name](forwarded, arguments)
        if hasattr(args, "cursor"):
            return await _read_pages(forwarded, name, arguments)
        return await _read_one(forwarded, name, arguments)


def _apply_time_window(forwarded: ForwardedCall, arguments: Data) -> None:
    """If the call gives a start or an end, validate them, and drop the `time_range` that they replace."""
    start = arguments.get("from_") or arguments.get("from_time")
    end = arguments.get("to") or arguments.get("to_time")
    if start or end:
        start_at, end_at = msgspec.convert((start, end), tuple[datetime | None, datetime | None])
        Span.of("", forwarded.call.now, start_at, end_at)
        del arguments["time_range"]


async def _read_one(forwarded: ForwardedCall, name: str, arguments: Data) -> Data:
    """Make one request, and add to a reply from Solwyn's API the fields that Solar's result has."""
    reply = await forwarded.send(name, arguments)
    data: Data = reply.data
    if reply.is_solar or "{project_id}" not in ROUTES[name].path:
        return data
    project_id = await forwarded.resolve_project(arguments.get("project_id"))
    if data.get("project_id", project_id) != project_id:
        raise ValueError("another project's")
    if name == "get_costs" and not data["truncated"]:
        data["total_cost"] = round(sum(group["total_cost"] for group in data["groups"]), 9)
    if name in _NAME_THEIR_PROJECT:
        return {"project_id": project_id} | data
    return data


async def _read_pages(forwarded: ForwardedCall, name: str, arguments: Data) -> Data:
    """Read one page, or every page if the call asks for `all_pages`.

    If a later page fails, the trace keeps the pages that were read and the cursor of the first that was not.
    """
    trace = forwarded.trace
    cursor = arguments.get("cursor")
    trace.recovery = RecoveryIds(cursor=cursor)
    seen_cursors = {cursor}
    combined: Data = {}
    for _ in range(limits.PAGES_PER_CALL):
        page = await _read_one(forwarded, name, arguments | {"cursor": cursor})
        cursor = msgspec.convert(page.get("next_cursor"), str | None)
        if cursor is not None and len(cursor) > _CURSOR_CHARS:
            raise Refusal(Code.CURSOR_SIZE_LIMIT)
        is_repeated = cursor is not None and cursor in seen_cursors
        is_missing = cursor is None and page.get("has_more")
        if cursor == "" or is_repeated or is_missing:
            raise ValueError("the listing would never end")
        seen_cursors.add(cursor)
        if arguments.get("failed_only"):
            page["events"] = [event for event in page["events"] if _has_failed(event)]
        combined = shapes.join_pages(combined, page)
        trace.recovery = RecoveryIds(cursor=cursor)
        trace.partial_result = combined
        if cursor is None or not arguments.get("all_pages"):
            return combined
    raise Refusal(Code.PAGE_LIMIT)


def _has_failed(event: Data) -> bool:
    return bool(event["delivery"] and event["delivery"]["status"] in ("partial", "failed"))


async def _priced_models(forwarded: ForwardedCall, arguments: Data) -> Data:
    """List the priced models and filter them here, because Solwyn's API has no filters for them."""
    listing = await _read_pages(forwarded, "list_priced_models", arguments)
    provider = prices.vendor(arguments.get("provider", ""))
    query = arguments.get("query", "").lower()

    def matches(model: Data) -> bool:
        return provider in ("", model["provider"]) and query in model["model"].lower()

    return listing | {"models": [model for model in listing["models"] if matches(model)]}


async def _project_status(forwarded: ForwardedCall, arguments: Data) -> Data:
    status = await _read_one(forwarded, "get_project_status", arguments)
    if "budget" not in status:
        status["budget"] = shapes.STANDING.cut(await _read_one(forwarded, "budget_status", arguments))
    return status


async def _budget_rules(forwarded: ForwardedCall, arguments: Data) -> Data:
    if arguments.get("with_last_fired"):
        forwarded.exchange.require(ROUTES["ledger.latest_alerts"].needs)
    budget = await _read_one(forwarded, "budget_status", arguments)
    project_id = budget["project_id"]
    rules = budget["thresholds"]
    listing = {"project_id": project_id, "rules": rules, "last_fired": None, "latest_window": None}
    if arguments.get("with_last_fired") and rules:
        refs = [{"project_id": project_id, "rule_key": rule["rule_key"], "rule_type": rule["type"]} for rule in rules]
        events, listing["latest_window"] = await _latest_alerts(forwarded, refs)
        listing["last_fired"] = {rule["rule_key"]: _last_fired(events, rule["rule_key"]) for rule in rules}
    return listing


async def _account_alert(forwarded: ForwardedCall, arguments: Data) -> Data:
    alert = await _read_one(forwarded, "get_account_alert", arguments)
    if arguments.get("with_last_fired") and "latest_window" not in alert:
        keys = (alert["account_id"], "account_spend")
        refs = [{"project_id": None, "rule_key": key, "rule_type": "account_spend"} for key in keys]
        events, alert["latest_window"] = await _latest_alerts(forwarded, refs)
        alert |= {"last_fired": _last_fired(events, *keys), "latest_event": next(iter(events), None)}
    return alert


async def _latest_alerts(forwarded: ForwardedCall, rules: list[Data]) -> tuple[list[Data], Data]:
    """Return the latest alert events of these rules, newest first, and the time window that they cover."""
    latest = await _read_one(forwarded, "ledger.latest_alerts", {"rules": rules})
    return sorted(latest["events"], key=lambda event: event["emitted_at"], reverse=True), latest["window"]


def _last_fired(events: list[Data], *rule_keys: str) -> Data | None:
    return next((event for event in events if event["rule_key"] in rule_keys and event["event_type"] == "fired"), None)


async def _agent_run(forwarded: ForwardedCall, arguments: Data) -> Data:
    """Find a run by its id, or else by searching for its name. Solwyn's API looks a run up only by its storage id."""
    try:
        return await _read_one(forwarded, "get_agent_run", arguments)
    except Refusal as refusal:
        if refusal.code not in (Code.API_ERROR, Code.NOT_FOUND) or refusal.status_code not in (404, 422):
            raise
    wanted = arguments["run"]
    if STORAGE_ID.fullmatch(wanted):
        raise Refusal(Code.AGENT_RUN_NOT_FOUND, status_code=404)
    query = arguments | {"query": wanted, "time_range": "365d", "limit": 100, "all_pages": True}
    try:
        runs = (await _read_pages(forwarded, "list_agent_runs", query))["runs"]
    finally:
        # The pages of this search are not part of the caller's result.
        forwarded.trace.recovery = None
        forwarded.trace.partial_result = None
    named: list[Data] = [run for run in runs if run["name"] == wanted]
    if len(named) != 1:
        raise Refusal(Code.AMBIGUOUS_AGENT_RUN if named else Code.AGENT_RUN_NOT_FOUND)
    return named[0]


async def _whoami(forwarded: ForwardedCall, arguments: Data) -> Data:
    credential = forwarded.exchange.credential
    assert credential is not None
    local = {
        "auth_type": "project_key" if credential.kind == "key" else "login",
        "auth_source": credential.source,
        "configured_project": forwarded.call.project,
    }
    if credential.kind == "key":
        return local
    identity = await forwarded.send("get_whoami", {})
    if identity.is_solar:
        return dict(identity.data) | local
    account = await _read_one(forwarded, "get_whoami/account", {})
    projects = (await _read_one(forwarded, "list_projects", {}))["projects"]
    return local | {
        "account_id": account["id"],
        "your_role": account["your_role"],
        "seats_used": account["seats_used"],
        "seat_limit": account["seat_limit"],
        "user": identity.data,
        "projects": [{"id": project["id"], "name": project["name"]} for project in projects],
    }


async def _summary(forwarded: ForwardedCall, arguments: Data) -> Data:
    budget = await _read_one(forwarded, "budget_status", arguments)
    task_id = arguments.get("task_id")
    if task_id:
        # Whichever ledger a task is charged to, it is metered here.
        metered = await forwarded.store.read(
            costs.get_spend_summary, costs.GetSpendSummary(task_id=task_id), forwarded.call
        )
        return {"budget": budget, "costs": metered.costs}
    return {"budget": budget, "costs": await _read_one(forwarded, "get_costs", arguments | {"time_range": "7d"})}


_COMPOSED_READS: dict[str, Callable[[ForwardedCall, Data], Awaitable[Data]]] = {
    "list_priced_models": _priced_models,
    "get_project_status": _project_status,
    "list_budget_rules": _budget_rules,
    "get_account_alert": _account_alert,
    "get_agent_run": _agent_run,
    "get_whoami": _whoami,
    "spend.summary": _summary,
}
