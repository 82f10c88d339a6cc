"""The HTTP API, as one table. The client sends by it, and `solar serve` answers by it."""

from typing import Any

from shared.base.errors import Code
from shared.spend.remote import shapes
from shared.spend.remote.route import Needs, Route
from shared.spend.remote.shapes import Shape
from shared.spend.usage import Media, Tokens

_EITHER, _KEY, _FULL_KEY, _LOGIN, _ADMIN = Needs.EITHER, Needs.KEY, Needs.FULL_KEY, Needs.LOGIN, Needs.ADMIN

_RANGE = "range=time_range"
_WINDOW = f"{_RANGE} from=from_ to"
_KINDS = "model provider modality"
_FILTERS = f"""{_WINDOW} {_KINDS} status service_tier provider_region failover_reason is_model_fallback=model_fallback
    is_provider_fallback=provider_fallback agent_run agent_run_id=agent_run tag.=tag"""
_ALERT_FILTERS = f"{_WINDOW} rule_type scope cursor"

_COSTS, _TAGS, _ALERTS = Code.INVALID_COSTS_RESPONSE, Code.INVALID_TAGS_RESPONSE, Code.INVALID_ALERTS_RESPONSE
_BATCH = Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE
_ACCOUNT = {"account": True}
# Solwyn's clients send the record of a call, or of a denial, in a request of its own.
_UNRECORDED = {"no_record": True}

ROUTES: dict[str, Route] = {}


def _names(words: str) -> dict[str, str]:
    return {word.partition("=")[0]: word.rpartition("=")[2] for word in words.split()}


def _add(name: str, path: str, needs: Needs, query: str, body: str = "", additions: str = "", **more: Any) -> None:
    added = additions.split()
    if "operation_id" not in body:
        added.append("operation_id")
    if "cursor" in query:
        added.append("all_pages")
    ROUTES[name] = Route(
        name=name,
        path=path.replace("~", "/projects/{project_id}"),
        needs=needs,
        query=_names(query),
        body=_names(body),
        additions=tuple(added),
        **more,
    )


def _get(name: str, path: str, needs: Needs, reply: Shape | None, query: str = "", **more: Any) -> None:
    _add(name, path, needs, query, method="GET", reply=reply, retried=(429, 503), **more)


def _post(name: str, path: str, needs: Needs, reply: Shape | None, query: str = "", **more: Any) -> None:
    _add(name, path, needs, query, method="POST", reply=reply, **more)


# The guardrails. Each acts on the key's own project.
_post(
    *("budget_check", "/budgets/check", _FULL_KEY, shapes.CHECK),
    nested=("estimated_media", Media.__struct_fields__),
    additions="estimated_output_tokens no_record",
    implied=_UNRECORDED,
    invalid=Code.INVALID_BUDGET_CHECK_RESPONSE,
)
_post(
    *("budget_confirm", "/budgets/confirm", _FULL_KEY, None),
    nested=("token_details", Tokens.__struct_fields__),
    additions="attempt_index status latency_ms agent_run_id parent_run_id run_name tags no_record",
    implied=_UNRECORDED,
    status=204,
    retried=(),
    invalid=Code.INVALID_BUDGET_CONFIRM_RESPONSE,
)
_post(
    *("ledger.ingest", "/metadata/ingest", _FULL_KEY, shapes.INGEST),
    listed="events",
    status=202,
    retried=(429, 503),
    invalid=Code.INVALID_INGEST_RESPONSE,
)
_post(
    *("budget_check_batch", "/budgets/check/batches", _FULL_KEY, shapes.BATCH),
    body="operation_id",
    additions="estimated_output_tokens output_estimates no_record",
    implied=_UNRECORDED,
    retried=(),
    invalid=_BATCH,
)
_get(
    *("budget_check_batch/recover", "/budgets/check/batches/{operation_id}", _KEY, shapes.BATCH),
    recovers=True,
    invalid=_BATCH,
)
_post("budget_check_batch/plain", "/budgets/check/batch", _FULL_KEY, shapes.PLAIN_BATCH, implied=_UNRECORDED)
_post("report_untracked_surfaces/sdk", "/untracked-surfaces", _FULL_KEY, shapes.ACCEPTED, listed="surfaces", status=202)

# A project's reads.
_get("budget_status", "~/budget", _EITHER, shapes.BUDGET, invalid=Code.INVALID_BUDGET_STATUS_RESPONSE)
_get("budget_uncounted", "~/budget/uncounted", _EITHER, shapes.UNCOUNTED)
_get("get_forecast", "~/forecast", _EITHER, shapes.FORECAST, invalid=Code.INVALID_FORECAST_RESPONSE)
_get("get_cost_baseline", "~/spend-baseline", _EITHER, shapes.BASELINE, "days")
_get("get_unit_economics", "~/unit-economics", _EITHER, shapes.ECONOMICS, f"{_RANGE} vs_prev cause")
_get("get_costs", "~/costs", _EITHER, shapes.COSTS, f"{_FILTERS} group_by", invalid=_COSTS)
_get("get_cost_total", "~/costs/total", _EITHER, shapes.TOTAL, _FILTERS, invalid=_COSTS)
_get("list_cost_events", "~/costs/events", _EITHER, shapes.EVENTS, f"{_FILTERS} limit cursor", invalid=_COSTS)
_get("get_cost_drift", "~/costs/drift", _EITHER, shapes.DRIFT, _WINDOW)
_get("list_priced_models", "~/costs/priced-models", _EITHER, shapes.MODELS, additions="provider query cursor")
_post(
    *("simulate_costs", "~/costs/simulate", _EITHER, shapes.SIMULATION, _WINDOW),
    body="target_provider=provider target_model=model target_region=region target_service_tier=service_tier",
)
_get("list_tags", "~/tags", _EITHER, shapes.TAGS, additions="cursor", invalid=_TAGS)
_get("list_tag_values", "~/tags/values", _EITHER, shapes.TAG_VALUES, "key q=prefix limit cursor", invalid=_TAGS)
_get(
    *("list_agent_runs", "~/agent-runs", _EITHER, shapes.RUNS),
    query=f"{_RANGE} from=from_time to=to_time q=query parent sort limit cursor",
    invalid=Code.INVALID_AGENT_RUNS_RESPONSE,
)
_get("get_agent_run", "~/agent-runs/{run}", _EITHER, shapes.RUN, invalid=Code.INVALID_AGENT_RUN_RESPONSE)
_get(
    *("get_project_status", "~/providers", _EITHER, shapes.PROVIDER),
    items="providers",
    invalid=Code.INVALID_STATUS_RESPONSE,
)
_get("list_provider_failovers", "~/providers/failovers", _EITHER, shapes.FAILOVER, _RANGE, items="failovers")
_get("list_untracked_surfaces", "~/untracked-surfaces", _EITHER, shapes.SURFACE, _RANGE, items="surfaces")
_get(
    *("list_alert_events", "~/alert-events", _EITHER, shapes.ALERTS, _ALERT_FILTERS),
    additions="failed_only",
    invalid=_ALERTS,
)

# The account's reads.
_get("list_projects", "/projects", _LOGIN, shapes.PROJECT, items="projects", invalid=Code.INVALID_PROJECTS_RESPONSE)
_get("get_overview", "/overview", _LOGIN, shapes.OVERVIEW, invalid=Code.INVALID_OVERVIEW_RESPONSE)
_get(
    *("get_costs/account", "/account/costs", _LOGIN, shapes.ACCOUNT_COSTS, f"{_WINDOW} {_KINDS} group_by"),
    implied=_ACCOUNT,
    invalid=_COSTS,
)
_get(
    *("list_alert_events/account", "/account/alert-events", _LOGIN, shapes.ALERTS, _ALERT_FILTERS),
    additions="failed_only",
    implied=_ACCOUNT,
    invalid=_ALERTS,
)
_get(
    *("list_alert_activity", "/account/alerts/activity", _LOGIN, shapes.ALERTS, f"{_RANGE} event_type cursor"),
    invalid=_ALERTS,
)
_get(
    *("list_open_alert_deliveries", "/account/alerts/open-deliveries", _LOGIN, shapes.OPEN_ALERTS, "cursor"),
    invalid=_ALERTS,
)
_post("ledger.latest_alerts", "/account/alerts/latest-events", _LOGIN, shapes.LATEST_ALERTS, _RANGE, invalid=_ALERTS)
_get("get_account_alert", "/account/alerts", _LOGIN, shapes.ACCOUNT_ALERT, additions="with_last_fired")
_get("list_audit_events", "/account/audit-events", _LOGIN, shapes.CHANGES, f"{_RANGE} action cursor")
_get("get_account_phone", "/account/phone", _LOGIN, shapes.PHONE)
_get("get_whoami", "/account/me", _LOGIN, shapes.USER)
_get("get_whoami/account", "/accounts/me", _LOGIN, shapes.ACCOUNT)
_get("list_team_members", "/accounts/me/members", _LOGIN, shapes.MEMBER, items="members")
_get("list_team_invites", "/accounts/me/invitations", _ADMIN, shapes.INVITATION, items="invitations")
_get("plan_status", "/billing/status", _EITHER, shapes.PLAN)
_get("plan_catalog", "/billing/catalog", _EITHER, shapes.CATALOG)
_post(
    *("plan_preview", "/billing/plan-preview", _LOGIN, shapes.PREVIEW),
    body="target_tier=tier target_billing_interval=interval",
)
_get("ledger.whose_key", "/auth/key", _KEY, shapes.KEY)

# What only Solar has. The body is the operation's arguments.
for _needs, _where, _operations in (
    (_FULL_KEY, "", "budget_release report_untracked_surfaces ledger.hold_run ledger.end_run"),
    (_LOGIN, "", "prices.list"),
    (_ADMIN, "", "prices.set prices.remove key.rotate key.revoke key.list team.invite team.set_role team.remove"),
    (_ADMIN, "", "budget.account_alert.set budget.account_alert.change"),
    (_ADMIN, "~", "budget.set budget.rule.add budget.rule.change budget.stop_run budget.withdraw_estimate key.create"),
):
    for _name in _operations.split():
        _post(_name, f"{_where}/solar/{_name}", _needs, None)
for _name in ("budget_check", "budget_confirm", "budget_release", "report_untracked_surfaces"):
    _get(f"{_name}/recover", f"/solar/{_name}/{{operation_id}}", _KEY, None, recovers=True)

# These come before there is a caller, or end one, so they are no operations.
SIGN_IN = Route(name="sign_in", method="POST", path="/auth/login", needs=Needs.NOTHING, reply=shapes.TOKENS, retried=())
JOIN = Route(name="join", method="POST", path="/solar/join", needs=Needs.NOTHING, reply=shapes.TOKENS, retried=())
REFRESH = Route(name="refresh", method="POST", path="/auth/refresh", needs=Needs.NOTHING, reply=shapes.TOKENS)
SIGN_OUT = Route(name="sign_out", method="POST", path="/solar/logout", needs=_LOGIN)
