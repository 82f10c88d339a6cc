"""The fields of each reply in Solwyn's API. Its clients reject any other, so a plain reply is cut down to these."""

from typing import Any, Self

from msgspec import Struct


class Shape(Struct, frozen=True):
    # Each with the shape of its own object, or of the objects in its list, if that too has fields to cut.
    fields: dict[str, "Shape | None"]
    required: frozenset[str]

    @classmethod
    def of(cls, names: str, **inner: "Shape") -> Self:
        """A name that ends in `?` may be absent."""
        fields = {name.rstrip("?"): inner.get(name.rstrip("?")) for name in names.split()}
        return cls(fields, frozenset(name for name in names.split() if not name.endswith("?")))

    def cut(self, value: object) -> Any:
        """Raises ValueError for what lacks a field."""
        if not isinstance(value, dict) or not self.required <= value.keys():
            raise ValueError("a reply lacks a field")
        return {
            name: inner.cut_each(value[name]) if inner and value[name] is not None else value[name]
            for name, inner in self.fields.items()
            if name in value
        }

    def cut_each(self, value: object) -> Any:
        return [*map(self.cut, value)] if isinstance(value, list) else self.cut(value)


def joined(earlier: dict[str, Any], page: dict[str, Any]) -> dict[str, Any]:
    """A page of a listing, with the items of those before it."""
    return page | {name: items + page[name] for name, items in earlier.items() if isinstance(items, list)}


_of = Shape.of
_TOTALS = "total_cost total_input_tokens total_output_tokens call_count"
_GROUP = f"group_key provider? modality? agent_run_name? {_TOTALS} unpriced_call_count? local_call_count?"
_DECISION = """allowed remaining_budget mode budget_limit current_usage project_id reservation_id? denied_by_period?
    price_hints? run_control?"""

CHECK = _of(_DECISION)
PLAIN_BATCH = _of("results", results=_of("result? error_code? error_message?", result=CHECK))
BATCH = _of(
    "operation_id status expires_at items",
    items=_of("index state result? error_code? checked_at? reservation_expires_at?", result=CHECK),
)
INGEST = _of("ingested rejected duplicates?")
ACCEPTED = _of("accepted")
KEY = _of("project_id scope")
TOKENS = _of("access_token refresh_token token_type?")

STANDING = _of("budget_limit current_usage remaining_budget utilization_pct budget_mode budget_period period_date")
BUDGET = _of(
    f"""project_id {" ".join(STANDING.fields)} thresholds sub_period? sub_limit? constraints
    outage_overspend_ceiling_usd lease_float_usd?"""
)
UNCOUNTED = _of("project_id uncounted_calls uncounted_tokens last_reported_at")
PROJECT = _of("id name budget_limit budget_period budget_mode created_at")
OVERVIEW = _of(
    """total_spend total_requests project_count trend_vs_last_period period_start period_end savings? quota_exceeded
    included_requests? current_requests? window_start? window_end?"""
)

COSTS = _of("project_id range group_by groups truncated savings? window", groups=_of(_GROUP))
ACCOUNT_COSTS = _of(
    "range group_by groups truncated analytics_withheld? savings? window",
    groups=_of(f"{_GROUP} project_name? current_period_cost? daily?"),
)
TOTAL = _of(f"project_id range {_TOTALS} unpriced_call_count local_call_count savings? window")
EVENTS = _of(
    "items next_cursor has_more window",
    items=_of(
        """id project_id agent_run_id provider model modality? provider_region? service_tier? input_tokens output_tokens
        cached_input_tokens? reasoning_tokens? audio_input_tokens? audio_output_tokens? image_input_tokens?
        image_output_tokens? cost denied_cost deny_source deny_reason estimated_cost is_unpriced? is_estimated? media?
        tags? status is_model_fallback latency_ms sdk_instance_id created_at"""
    ),
)
FORECAST = _of(
    """current_spend forecast_eom burn_rate_per_day ci_low ci_high period_start period_end days_elapsed days_remaining
    insufficient_data"""
)
BASELINE = _of("project_id lookback_days days_with_data mean_daily_spend stdev_daily_spend armed")
ECONOMICS = _of(
    """range window_start window_end prev_window_start prev_window_end cost_per_request cost_per_agent_run
    tokens_per_dollar avg_prompt_tokens suspected_cause"""
)
DRIFT = _of(
    """project_id range window actual_total estimate_total difference included_event_count missing_estimate_count groups
    caveats"""
)
MODELS = _of("project_id pricing_version provenance? models", models=_of("provider model modality"))
SIMULATION = _of(
    """project_id range window target baseline_actual_cost simulated_cost delta_cost scanned_event_count
    baseline_event_count included_event_count excluded_event_count excluded caveats"""
)

TAGS = _of("keys usage scope?")
TAG_VALUES = _of("key values next_cursor has_more")
RUN = _of(
    """id name parent_run_id project_id started_at last_seen_at total_calls total_cost total_denied_cost
    total_input_tokens total_output_tokens velocity_flags stopped_at stopped_by_user_id stoppable"""
)
RUNS = _of("runs next_cursor has_more window", runs=RUN)

PROVIDER = _of(
    """provider total_calls success_count error_count failover_count model_failover_count provider_failover_count
    success_rate avg_latency_ms circuit_state circuit_source"""
)
FAILOVER = _of(
    """requested_provider requested_model served_provider served_model failover_reason failover_error_class event_count
    total_cost_usd first_seen last_seen is_unpriced"""
)
SURFACE = _of(
    "provider client_shape mode surface rule_kind capability_scope posture occurrences first_seen_at last_seen_at"
)

_ALERT = _of(
    """id project_id account_id scope rule_key emitted_at event_type rule_type value_at_event threshold_at_event
    period_key linked_event_ids? metadata_json? delivery"""
)
ALERTS = _of("events next_cursor window", events=_ALERT)
OPEN_ALERTS = _of("events next_cursor", events=_ALERT)
LATEST_ALERTS = _of("events window", events=_ALERT)
ACCOUNT_ALERT = _of("account_id spend_threshold_usd enabled channel_ids? snoozed_until? routing created_at updated_at")

CHANGES = _of(
    "events next_cursor has_more",
    events=_of("id account_id actor_user_id action target_type target_id detail? created_at"),
)
USER = _of(
    """user_id email email_verified first_name marketing_emails_subscribed account_id display_name subscription_tier
    alert_email_override"""
)
ACCOUNT = _of("id display_name subscription_tier alert_email_override seat_limit seats_used your_role")
MEMBER = _of("user_id email name role joined_at")
INVITATION = _of("id invited_email invited_role expires_at delivery_status")
PHONE = _of(
    """state phone_number? verified? verified_at? pending_phone_number? verification_expires_at? resend_available_at?
    sms_alerts_consented_at? sms_alerts_disclosure_version?"""
)
PLAN = _of(
    """tier billing_interval limits capabilities status? current_period_end? cancel_at? grace_period_until?
    pending_plan? scheduled_plan_change?"""
)
CATALOG = _of("currency tax_behavior tax_code tiers")
PREVIEW = _of(
    "target_tier target_billing_interval mode effective_at proration_date amount_due_cents total_cents currency lines"
)
