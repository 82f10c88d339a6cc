"""Where Solwyn's API differs from Solar's operations by more than the route table says."""

from collections.abc import Callable
from typing import Any, TypeAlias

from shared.base.errors import Code, Refusal
from shared.spend.gaps import Surface
from shared.spend.remote.route import Route
from shared.spend.usage import Receipt

Data: TypeAlias = dict[str, Any]

# A budget check opts in to a field of the reply by sending the matching version argument.
_OPT_INS = {
    "price_hints_version": "price_hints",
    "run_directive_version": "run_control",
    "failover_directive_version": "failover_directive",
}
_UNCOUNTED = ("uncounted_calls", "uncounted_tokens")
# Solwyn's clients expect every account to have a tier and a number of seats.
_NO_PLAN = {"subscription_tier": "free", "alert_email_override": None, "display_name": "Solar"}
_SEATS = 1_000_000
_PROVIDERS = """openai anthropic google bedrock xai deepseek mistral qwen groq together fireworks perplexity
    azure_openai openrouter zai ollama vllm lmstudio openai_compatible"""


def adapt_arguments(route: Route, fields: Data) -> Data:
    """Turn a request's fields into an operation's arguments. Invalid values are left for the schema to explain."""
    match route.operation:
        case "budget_check":
            return _without(fields, *_OPT_INS, *_UNCOUNTED)
        case "budget_confirm" if "lease_id" in fields and "reservation_id" not in fields:
            raise Refusal(Code.RESERVATION_NOT_FOUND)
        case "budget_check_batch" if isinstance(fields.get("checks"), list):
            estimates = fields.get("output_estimates")
            outputs = dict(enumerate(estimates if isinstance(estimates, list) else ()))
            items = [_batch_item(check, outputs.get(index)) for index, check in enumerate(fields["checks"])]
            return _without(fields, "output_estimates") | {"checks": items}
        case "ledger.ingest":
            return fields | {"events": _keep_fields(fields["events"], Receipt.__struct_fields__)}
        case "report_untracked_surfaces":
            names = (*Surface.__struct_fields__, "occurrences")
            return fields | {"surfaces": _keep_fields(fields.get("surfaces"), names)}
    return fields


def uncounted_usage(route: Route, fields: Data) -> Data:
    """Return what a budget check reports about earlier calls that were not counted."""
    if route.name != "budget_check":
        return {}
    return {name: fields[name] for name in _UNCOUNTED if fields.get(name)}


def _without(fields: Data, *names: str) -> Data:
    """Return the fields without the named ones, and without any that is None."""
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def _batch_item(check: object, output: object) -> object:
    if not isinstance(check, dict):
        return check
    return _without({"estimated_output_tokens": output} | check, *_OPT_INS)


def _keep_fields(records: object, names: tuple[str, ...]) -> object:
    """Keep only the named fields of each record, and only those that have a value.

    An SDK reports more about a call than the ledger keeps, and sends empty text for what it does not know.
    """
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        return records

    def kept(record: Data) -> Data:
        return {name: record[name] for name in names if record.get(name) not in (None, "")}

    return [kept(record) for record in records]


def adapt_reply(route: Route, result: Data, fields: Data) -> object:
    """Return an operation's result with exactly the fields that Solwyn's clients know."""
    if route.reply is None:
        return result
    if route.name in _REPLY_ADAPTERS:
        result = _REPLY_ADAPTERS[route.name](result)
    if route.items is not None:
        return route.reply.cut_each(result[route.items])
    if route.name == "budget_check":
        directive = {"failover_directive": {"version": "1", "failover_tuning_allowed": True}}
        unasked = (field for opt_in, field in _OPT_INS.items() if fields.get(opt_in) != "1")
        return _without(route.reply.cut(result) | directive, *unasked)
    return route.reply.cut(result)


def _user(identity: Data) -> Data:
    user: Data = identity["user"]
    facts = {"email_verified": False, "marketing_emails_subscribed": False, "first_name": user["name"] or ""}
    return identity | user | facts | _NO_PLAN


def _tags(keys: Data) -> Data:
    return _without(keys, "scope") | {"usage": _without(keys["usage"])}


def _models(listing: Data) -> Data:
    known = _PROVIDERS.split()
    models = [model for model in listing["models"] if model["provider"] in known]
    return _without(listing, "provenance") | {"models": models}


def _zero_for_null(result: Data, *names: str) -> Data:
    """Replace null with 0 in the named figures. Solwyn's clients reject null there, even if nothing was measured."""
    return result | {name: 0 for name in names if result[name] is None}


def _events(listing: Data) -> Data:
    return listing | {"items": [_zero_for_null(event, "latency_ms") for event in listing["items"]]}


def _providers(status: Data) -> Data:
    def with_numbers(health: Data) -> Data:
        # A rate of 0 would read as an outage, and no failure is known.
        rate = 1.0 if health["success_rate"] is None else health["success_rate"]
        return _zero_for_null(health, "error_count", "avg_latency_ms") | {"success_rate": rate}

    return status | {"providers": [with_numbers(health) for health in status["providers"]]}


def _account_alert(alert: Data) -> Data:
    if alert["spend_threshold_usd"] is None:
        raise Refusal(Code.ACCOUNT_ALERT_NOT_FOUND)
    return alert


def _forecast(forecast: Data) -> Data:
    bounds = {name: forecast["forecast_eom"] for name in ("ci_low", "ci_high") if forecast[name] is None}
    return forecast | bounds


def _economics(economics: Data) -> Data:
    figures = ("cost_per_request", "tokens_per_dollar", "avg_prompt_tokens")
    return economics | {name: _zero_for_null(economics[name], "value") for name in figures}


_REPLY_ADAPTERS: dict[str, Callable[[Data], Data]] = {
    "get_whoami": _user,
    "get_whoami/account": lambda identity: identity | _NO_PLAN | {"id": identity["account_id"], "seat_limit": _SEATS},
    "list_tags": _tags,
    "list_priced_models": _models,
    "list_cost_events": _events,
    "get_project_status": _providers,
    "get_account_alert": _account_alert,
    "get_forecast": _forecast,
    "get_unit_economics": _economics,
    "get_overview": lambda overview: _zero_for_null(overview, "trend_vs_last_period"),
    "get_cost_baseline": lambda baseline: _zero_for_null(baseline, "mean_daily_spend", "stdev_daily_spend"),
    "get_cost_drift": lambda drift: _zero_for_null(drift, "actual_total", "estimate_total", "difference"),
}
