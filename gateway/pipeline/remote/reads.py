"""The reads of a remote ledger. Most are one request. The others put several together, or turn pages."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from gateway.calls.arguments import Arguments
from gateway.calls.envelope import RecoveryIds
from gateway.operations.kinds import AnyOperation
from gateway.operations.spend import costs
from gateway.operations.spend.queries import Filtered, Span
from gateway.pipeline.remote.forwarded_call import ForwardedCall, given
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.spend.agent_runs import STORAGE_ID
from shared.spend.pricing import prices
from shared.spend.remote import shapes
from shared.spend.remote.client import malformed_as
from shared.spend.remote.routes import ROUTES

Data: TypeAlias = dict[str, Any]

_CURSOR_CHARS = 4096
# A server's own default may differ from the tool's.
_ALWAYS_SENT = ("time_range", "limit", "days", "sort", "vs_prev")
# Their results name the project, and Solwyn's replies to them do not.
_NAME_THEIR_PROJECT = ("get_forecast", "get_project_status", "list_provider_failovers", "list_untracked_surfaces")


async def read(forwarded: ForwardedCall, operation: AnyOperation, args: Arguments) -> Data:
    arguments = given(args) | {name: getattr(args, name) for name in _ALWAYS_SENT if hasattr(args, name)}
    _check_window(forwarded, arguments)
    name = f"{operation.name}/account" if arguments.get("account") else operation.name
    if isinstance(args, costs.Grouped):
        arguments["group_by"] = args.grouping()
    if isinstance(args, Filtered):
        args.tags()
    invalid = ROUTES[name].invalid if name in ROUTES else Code.INVALID_BUDGET_RULES_RESPONSE
    with malformed_as(invalid):
        if name in _COMPOSED:
            return await _COMPOSED[name](forwarded, arguments)
        if hasattr(args, "cursor"):
            return await _pages(forwarded, name, arguments)
        return await _one(forwarded, name, arguments)


def _check_window(forwarded: ForwardedCall, arguments: Data) -> None:
    start, end = arguments.get("from_") or arguments.get("from_time"), arguments.get("to") or arguments.get("to_time")
    if start or end:
        Span.of("", forwarded.call.now, *msgspec.convert((start, end), tuple[datetime | None, datetime | None]))
        del arguments["time_range"]


async def _one(forwarded: ForwardedCall, name: str, arguments: Data) -> Data:
    answer = await forwarded.send(name, arguments)
    data: Data = answer.data
    if answer.is_solar or "{project_id}" not in ROUTES[name].path:
        return data
    project_id = await forwarded.project(arguments.get("project_id"))
    if data.get("project_id", project_id) != project_id:
        raise ValueError("another project's")
    if name == "get_costs" and not data["truncated"]:
        data["total_cost"] = round(sum(group["total_cost"] for group in data["groups"]), 9)
    return ({"project_id": project_id} if name in _NAME_THEIR_PROJECT else {}) | data


async def _pages(forwarded: ForwardedCall, name: str, arguments: Data) -> Data:
    """If a later page fails, the call keeps those that were read, and the cursor of the first that was not."""
    trace, cursor = forwarded.trace, arguments.get("cursor")
    trace.recovery, seen = RecoveryIds(cursor=cursor), {cursor}
    whole: Data = {}
    for _ in range(limits.PAGES_PER_CALL):
        page = await _one(forwarded, name, arguments | {"cursor": cursor})
        cursor = msgspec.convert(page.get("next_cursor"), str | None)
        if cursor is not None and len(cursor) > _CURSOR_CHARS:
            raise Refusal(Code.CURSOR_SIZE_LIMIT)
        if cursor == "" or (cursor is not None and cursor in seen) or (page.get("has_more") and cursor is None):
            raise ValueError("the listing would never end")
        seen.add(cursor)
        if arguments.get("failed_only"):
            page["events"] = [event for event in page["events"] if _has_failed(event)]
        whole = shapes.joined(whole, page)
        trace.recovery, trace.partial_result = RecoveryIds(cursor=cursor), whole
        if cursor is None or not arguments.get("all_pages"):
            return whole
    raise Refusal(Code.PAGE_LIMIT)


def _has_failed(event: Data) -> bool:
    return bool(event["delivery"] and event["delivery"]["status"] in ("partial", "failed"))


async def _models(forwarded: ForwardedCall, arguments: Data) -> Data:
    """Solwyn's API has no filters for it."""
    listed = await _pages(forwarded, "list_priced_models", arguments)
    provider, query = prices.vendor(arguments.get("provider", "")), arguments.get("query", "").lower()
    wanted = [one for one in listed["models"] if provider in ("", one["provider"]) and query in one["model"].lower()]
    return listed | {"models": wanted}


async def _project_status(forwarded: ForwardedCall, arguments: Data) -> Data:
    status = await _one(forwarded, "get_project_status", arguments)
    if "budget" not in status:
        status["budget"] = shapes.STANDING.cut(await _one(forwarded, "budget_status", arguments))
    return status


async def _rules(forwarded: ForwardedCall, arguments: Data) -> Data:
    if arguments.get("with_last_fired"):
        forwarded.exchange.require(ROUTES["ledger.latest_alerts"].needs)
    budget = await _one(forwarded, "budget_status", arguments)
    project_id, rules = budget["project_id"], budget["thresholds"]
    listed = {"project_id": project_id, "rules": rules, "last_fired": None, "latest_window": None}
    if arguments.get("with_last_fired") and rules:
        refs = [{"project_id": project_id, "rule_key": rule["rule_key"], "rule_type": rule["type"]} for rule in rules]
        events, listed["latest_window"] = await _latest(forwarded, refs)
        listed["last_fired"] = {rule["rule_key"]: _last_fired(events, rule["rule_key"]) for rule in rules}
    return listed


async def _account_alert(forwarded: ForwardedCall, arguments: Data) -> Data:
    alert = await _one(forwarded, "get_account_alert", arguments)
    if arguments.get("with_last_fired") and "latest_window" not in alert:
        keys = (alert["account_id"], "account_spend")
        refs = [{"project_id": None, "rule_key": key, "rule_type": "account_spend"} for key in keys]
        events, alert["latest_window"] = await _latest(forwarded, refs)
        alert |= {"last_fired": _last_fired(events, *keys), "latest_event": next(iter(events), None)}
    return alert


async def _latest(forwarded: ForwardedCall, rules: list[Data]) -> tuple[list[Data], Data]:
    """The events, newest first, and their window."""
    latest = await _one(forwarded, "ledger.latest_alerts", {"rules": rules})
    return sorted(latest["events"], key=lambda event: event["emitted_at"], reverse=True), latest["window"]


def _last_fired(events: list[Data], *rule_keys: str) -> Data | None:
    return next((event for event in events if event["rule_key"] in rule_keys and event["event_type"] == "fired"), None)


async def _run(forwarded: ForwardedCall, arguments: Data) -> Data:
    """Solwyn's API finds a run only by its storage id."""
    try:
        return await _one(forwarded, "get_agent_run", arguments)
    except Refusal as refusal:
        if refusal.code not in (Code.API_ERROR, Code.NOT_FOUND) or refusal.status_code not in (404, 422):
            raise
    if STORAGE_ID.fullmatch(wanted := arguments["run"]):
        raise Refusal(Code.AGENT_RUN_NOT_FOUND, status_code=404)
    query = arguments | {"query": wanted, "time_range": "365d", "limit": 100, "all_pages": True}
    try:
        runs = (await _pages(forwarded, "list_agent_runs", query))["runs"]
    finally:
        forwarded.trace.recovery = forwarded.trace.partial_result = None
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
    me = await forwarded.send("get_whoami", {})
    if me.is_solar:
        return dict(me.data) | local
    account = await _one(forwarded, "get_whoami/account", {})
    projects = (await _one(forwarded, "list_projects", {}))["projects"]
    return local | {
        "account_id": account["id"],
        **{name: account[name] for name in ("your_role", "seats_used", "seat_limit")},
        "user": me.data,
        "projects": [{"id": project["id"], "name": project["name"]} for project in projects],
    }


async def _summary(forwarded: ForwardedCall, arguments: Data) -> Data:
    budget = await _one(forwarded, "budget_status", arguments)
    if task_id := arguments.get("task_id"):
        # Whichever ledger a task is charged to, it is metered here.
        metered = await forwarded.store.read(costs.summary, costs.OfTask(task_id=task_id), forwarded.call)
        return {"budget": budget, "costs": metered.costs}
    return {"budget": budget, "costs": await _one(forwarded, "get_costs", arguments | {"time_range": "7d"})}


_COMPOSED: dict[str, Callable[[ForwardedCall, Data], Awaitable[Data]]] = {
    "list_priced_models": _models,
    "get_project_status": _project_status,
    "list_budget_rules": _rules,
    "get_account_alert": _account_alert,
    "get_agent_run": _run,
    "get_whoami": _whoami,
    "spend.summary": _summary,
}
