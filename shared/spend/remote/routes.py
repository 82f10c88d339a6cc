"""The HTTP API as one table, which both the client and `solar serve` follow.

In a path, `~` stands for `/projects/{project_id}`. Query and body parameters are lists of names, separated by spaces.
An entry `wire_name=argument` is for a parameter whose name on the wire differs from its argument's.
"""

from typing import Any

from shared.base.errors import Code
from shared.spend.remote import shapes
from shared.spend.remote.route import RequiredCredential, Route
from shared.spend.remote.shapes import Shape
from shared.spend.usage import Media, Tokens

_EITHER = RequiredCredential.EITHER
_KEY = RequiredCredential.KEY
_FULL_KEY = RequiredCredential.FULL_KEY
_LOGIN = RequiredCredential.LOGIN
_ADMIN = RequiredCredential.ADMIN

_RANGE = "range=time_range"
_WINDOW = f"{_RANGE} from=from_ to"
_KINDS = "model provider modality"
_FILTERS = f"""{_WINDOW} {_KINDS} status service_tier provider_region failover_reason is_model_fallback=model_fallback
    is_provider_fallback=provider_fallback agent_run agent_run_id=agent_run tag.=tag"""
_ALERT_FILTERS = f"{_WINDOW} rule_type scope cursor"

_BAD_COSTS = Code.INVALID_COSTS_RESPONSE
_BAD_TAGS = Code.INVALID_TAGS_RESPONSE
_BAD_ALERTS = Code.INVALID_ALERTS_RESPONSE
_BAD_BATCH = Code.INVALID_BUDGET_CHECK_BATCH_RESPONSE
_ACCOUNT = {"account": True}
# Solwyn's clients send the record of a call, or of a denial, in a request of its own.
_UNRECORDED = {"no_record": True}

ROUTES: dict[str, Route] = {}


def _argument_names(entries: str) -> dict[str, str]:
    """Map each name on the wire to its argument's name."""
    return {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in entries.split()}


def _add(
    name: str, path: str, needs: RequiredCredential, query: str, body: str = "", additions: str = "", **fields: Any
) -> None:
    added = additions.split()
    if "operation_id" not in body:
        added.append("operation_id")
    if "cursor" in query:
        added.append("all_pages")
    ROUTES[name] = Route(
        name=name,
        path=path.replace("~", "/projects/{project_id}"),
        needs=needs,
        query=_argument_names(query),
        body=_argument_names(body),
        additions=tuple(added),
        **fields,
    )


def _get(name: str, path: str, needs: RequiredCredential, reply: Shape | None, query: str = "", **fields: Any) -> None:
    _add(name, path, needs, query, method="GET", reply=reply, retried=(429, 503), **fields)


def _post(name: str, path: str, needs: RequiredCredential, reply: Shape | None, query: str = "", **fields: Any) -> None:
    _add(name, path, needs, query, method="POST", reply=reply, **fields)


# The guardrail operations. Each acts on the project that the key belongs to.
_post(
    "budget_check",
    "/budgets/check",
    _FULL_KEY,
    shapes.CHECK,
    nested=("estimated_media", Media.__struct_fields__),
    additions="estimated_output_tokens no_record",
    implied=_UNRECORDED,
    invalid=Code.INVALID_BUDGET_CHECK_RESPONSE,
)
_post(
    "budget_confirm",
    "/budgets/confirm",
    _FULL_KEY,
    None,
    nested=("token_details", Tokens.__struct_fields__),
    additions="attempt_index status latency_ms agent_run_id parent_run_id run_name tags no_record",
    implied=_UNRECORDED,
    status=204,
    retried=(),
    invalid=Code.INVALID_BUDGET_CONFIRM_RESPONSE,
)
_post(
    "ledger.ingest",
    "/metadata/ingest",
    _FULL_KEY,
    shapes.INGEST,
    listed="events",
    status=202,
    retried=(429, 503),
    invalid=Code.INVALID_INGEST_RESPONSE,
)
_post(
    "budget_check_batch",
    "/budgets/check/batches",
    _FULL_KEY,
    shapes.BATCH,
    body="operation_id",
    additions="estimated_output_tokens output_estimates no_record",
    implied=_UNRECORDED,
    retried=(),
    invalid=_BAD_BATCH,
)
_get(
    "budget_check_batch/recover",
    "/budgets/check/batches/{operation_id}",
    _KEY,
    shapes.BATCH,
    recovers=True,
    invalid=_BAD_BATCH,
)
_post("budget_check_batch/plain", "/budgets/check/batch", _FULL_KEY, shapes.PLAIN_BATCH, implied=_UNRECORDED)
_post("report_untracked_surfaces/sdk", "/untracked-surfaces", _FULL_KEY, shapes.ACCEPTED, listed="surfaces", status=202)

# The routes that read one project.
_get("budget_status", "~/budget", _EITHER, shapes.BUDGET, invalid=Code.INVALID_BUDGET_STATUS_RESPONSE)
_get("budget_uncounted", "~/budget/uncounted", _EITHER, shapes.UNCOUNTED)
_get("get_forecast", "~/forecast", _EITHER, shapes.FORECAST, invalid=Code.INVALID_FORECAST_RESPONSE)
_get("get_cost_baseline", "~/spend-baseline", _EITHER, shapes.BASELINE, "days")
_get("get_unit_economics", "~/unit-economics", _EITHER, shapes.ECONOMICS, f"{_RANGE} vs_prev cause")
_get("get_costs", "~/costs", _EITHER, shapes.COSTS, f"{_FILTERS} group_by", invalid=_BAD_COSTS)
_get("get_cost_total", "~/costs/total", _EITHER, shapes.TOTAL, _FILTERS, invalid=_BAD_COSTS)
_get("list_cost_events", "~/costs/events", _EITHER, shapes.EVENTS, f"{_FILTERS} limit cursor", invalid=_BAD_COSTS)
_get("get_cost_drift", "~/costs/drift", _EITHER, shapes.DRIFT, _WINDOW)
_get("list_priced_models", "~/costs/priced-models", _EITHER, shapes.MODELS, additions="provider query cursor")
_post(
    "simulate_costs",
    "~/costs/simulate",
    _EITHER,
    shapes.SIMULATION,
    _WINDOW,
    body="target_provider=provider target_model=model target_region=region target_service_tier=service_tier",
)
_get("list_tags", "~/tags", _EITHER, shapes.TAGS, additions="cursor", invalid=_BAD_TAGS)
_get("list_tag_values", "~/tags/values", _EITHER, shapes.TAG_VALUES, "key q=prefix limit cursor", invalid=_BAD_TAGS)
_get(
    "list_agent_runs",
    "~/agent-runs",
    _EITHER,
    shapes.RUNS,
    query=f"{_RANGE} from=from_time to=to_time q=query parent sort limit cursor",
    invalid=Code.INVALID_AGENT_RUNS_RESPONSE,
)
_get("get_agent_run", "~/agent-runs/{run}", _EITHER, shapes.RUN, invalid=Code.INVALID_AGENT_RUN_RESPONSE)
_get(
    "get_project_status",
    "~/providers",
    _EITHER,
    shapes.PROVIDER,
    items="providers",
    invalid=Code.INVALID_STATUS_RESPONSE,
)
_get("list_provider_failovers", "~/providers/failovers", _EITHER, shapes.FAILOVER, _RANGE, items="failovers")
_get("list_untracked_surfaces", "~/untracked-surfaces", _EITHER, shapes.SURFACE, _RANGE, items="surfaces")
_get(
    "list_alert_events",
    "~/alert-events",
    _EITHER,
    shapes.ALERTS,
    _ALERT_FILTERS,
    additions="failed_only",
    invalid=_BAD_ALERTS,
)

# The routes that read the whole account.
_get("list_projects", "/projects", _LOGIN, shapes.PROJECT, items="projects", invalid=Code.INVALID_PROJECTS_RESPONSE)
_get("get_overview", "/overview", _LOGIN, shapes.OVERVIEW, invalid=Code.INVALID_OVERVIEW_RESPONSE)
_get(
    "get_costs/account",
    "/account/costs",
    _LOGIN,
    shapes.ACCOUNT_COSTS,
    f"{_WINDOW} {_KINDS} group_by",
    implied=_ACCOUNT,
    invalid=_BAD_COSTS,
)
_get(
    "list_alert_events/account",
    "/account/alert-events",
    _LOGIN,
    shapes.ALERTS,
    _ALERT_FILTERS,
    additions="failed_only",
    implied=_ACCOUNT,
    invalid=_BAD_ALERTS,
)
_get(
    "list_alert_activity",
    "/account/alerts/activity",
    _LOGIN,
    shapes.ALERTS,
    f"{_RANGE} event_type cursor",
    invalid=_BAD_ALERTS,
)
_get(
    "list_open_alert_deliveries",
    "/account/alerts/open-deliveries",
    _LOGIN,
    shapes.OPEN_ALERTS,
    "cursor",
    invalid=_BAD_ALERTS,
)
_post(
    "ledger.latest_alerts", "/account/alerts/latest-events", _LOGIN, shapes.LATEST_ALERTS, _RANGE, invalid=_BAD_ALERTS
)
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
    "plan_preview",
    "/billing/plan-preview",
    _LOGIN,
    shapes.PREVIEW,
    body="target_tier=tier target_billing_interval=interval",
)
_get("ledger.whose_key", "/auth/key", _KEY, shapes.KEY)

# The routes that only Solar has. The body of each is the operation's arguments.
for _needs, _path_prefix, _operations in (
    (_FULL_KEY, "", "budget_release report_untracked_surfaces ledger.hold_run ledger.end_run"),
    (_LOGIN, "", "prices.list"),
    (_ADMIN, "", "prices.set prices.remove key.rotate key.revoke key.list team.invite team.set_role team.remove"),
    (_ADMIN, "", "budget.account_alert.set budget.account_alert.change"),
    (_ADMIN, "~", "budget.set budget.rule.add budget.rule.change budget.stop_run budget.withdraw_estimate key.create"),
):
    for _name in _operations.split():
        _post(_name, f"{_path_prefix}/solar/{_name}", _needs, None)
for _name in ("budget_check", "budget_confirm", "budget_release", "report_untracked_surfaces"):
    _get(f"{_name}/recover", f"/solar/{_name}/{{operation_id}}", _KEY, None, recovers=True)

# These routes begin, renew or end a login, so they are not operations.
SIGN_IN = Route(
    name="sign_in", method="POST", path="/auth/login", needs=RequiredCredential.NOTHING, reply=shapes.TOKENS, retried=()
)
JOIN = Route(
    name="join", method="POST", path="/solar/join", needs=RequiredCredential.NOTHING, reply=shapes.TOKENS, retried=()
)
REFRESH = Route(
    name="refresh", method="POST", path="/auth/refresh", needs=RequiredCredential.NOTHING, reply=shapes.TOKENS
)
SIGN_OUT = Route(name="sign_out", method="POST", path="/solar/logout", needs=_LOGIN)
