"""The fields of each reply in Solwyn's API. Its clients reject any other field, so replies are cut down to these."""

from typing import Any, Self

from msgspec import Struct


class Shape(Struct, frozen=True):
    # Maps each field to the shape of its object, or of the objects in its list. None keeps the value as it is.
    fields: dict[str, "Shape | None"]
    required: frozenset[str]

    @classmethod
    def of(cls, names: str, **inner: "Shape") -> Self:
        """Build a shape from field names that are separated by spaces. A name that ends in `?` is optional."""
        fields = {name.rstrip("?"): inner.get(name.rstrip("?")) for name in names.split()}
        required = frozenset(name for name in names.split() if not name.endswith("?"))
        return cls(fields, required)

    def cut(self, value: object) -> Any:
        """Return an object with only this shape's fields. Raise ValueError if it lacks a required one."""
        if not isinstance(value, dict) or not self.required <= value.keys():
            raise ValueError("a reply lacks a field")
        kept = {}
        for name, inner in self.fields.items():
            if name not in value:
                continue
            if inner and value[name] is not None:
                kept[name] = inner.cut_each(value[name])
            else:
                kept[name] = value[name]
        return kept

    def cut_each(self, value: object) -> Any:
        """Cut each object of a list, or a single object."""
        if isinstance(value, list):
            return [self.cut(item) for item in value]
        return self.cut(value)


def join_pages(earlier: dict[str, Any], page: dict[str, Any]) -> dict[str, Any]:
    """Return a page of a listing, with the items of the earlier pages put in front of its own."""
    return page | {name: items + page[name] for name, items in earlier.items() if isinstance(items, list)}


_shape = Shape.of
_TOTALS = "total_cost total_input_tokens total_output_tokens call_count"
_GROUP = f"group_key provider? modality? agent_run_name? {_TOTALS} unpriced_call_count? local_call_count?"
_DECISION = """allowed remaining_budget mode budget_limit current_usage project_id reservation_id? denied_by_period?
    price_hints? run_control?"""

CHECK = _shape(_DECISION)
PLAIN_BATCH = _shape("results", results=_shape("result? error_code? error_message?", result=CHECK))
BATCH = _shape(
    "operation_id status expires_at items",
    items=_shape("index state result? error_code? checked_at? reservation_expires_at?", result=CHECK),
)
INGEST = _shape("ingested rejected duplicates?")
ACCEPTED = _shape("accepted")
KEY = _shape("project_id scope")
TOKENS = _shape("access_token refresh_token token_type?")

STANDING = _shape("budget_limit current_usage remaining_budget utilization_pct budget_mode budget_period period_date")
BUDGET = _shape(
    f"""project_id {" ".join(STANDING.fields)} thresholds sub_period? sub_limit? constraints
    outage_overspend_ceiling_usd lease_float_usd?"""
)
UNCOUNTED = _shape("project_id uncounted_calls uncounted_tokens last_reported_at")
PROJECT = _shape("id name budget_limit budget_period budget_mode created_at")
OVERVIEW = _shape(
    """total_spend total_requests project_count trend_vs_last_period period_start period_end savings? quota_exceeded
    included_requests? current_requests? window_start? window_end?"""
)

COSTS = _shape("project_id range group_by groups truncated savings? window", groups=_shape(_GROUP))
ACCOUNT_COSTS = _shape(
    "range group_by groups truncated analytics_withheld? savings? window",
    groups=_shape(f"{_GROUP} project_name? current_period_cost? daily?"),
)
TOTAL = _shape(f"project_id range {_TOTALS} unpriced_call_count local_call_count savings? window")
EVENTS = _shape(
    "items next_cursor has_more window",
    items=_shape(
        """id project_id agent_run_id provider model modality? provider_region? service_tier? input_tokens output_tokens
        cached_input_tokens? reasoning_tokens? audio_input_tokens? audio_output_tokens? image_input_tokens?
        image_output_tokens? cost denied_cost deny_source deny_reason estimated_cost is_unpriced? is_estimated? media?
        tags? status is_model_fallback latency_ms sdk_instance_id created_at"""
    ),
)
FORECAST = _shape(
    """current_spend forecast_eom burn_rate_per_day ci_low ci_high period_start period_end days_elapsed days_remaining
    insufficient_data"""
)
BASELINE = _shape("project_id lookback_days days_with_data mean_daily_spend stdev_daily_spend armed")
ECONOMICS = _shape(
    """range window_start window_end prev_window_start prev_window_end cost_per_request cost_per_agent_run
    tokens_per_dollar avg_prompt_tokens suspected_cause"""
)
DRIFT = _shape(
    """project_id range window actual_total estimate_total difference included_event_count missing_estimate_count groups
    caveats"""
)
MODELS = _shape("project_id pricing_version provenance? models", models=_shape("provider model modality"))
SIMULATION = _shape(
    """project_id range window target baseline_actual_cost simulated_cost delta_cost scanned_event_count
    baseline_event_count included_event_count excluded_event_count excluded caveats"""
)

TAGS = _shape("keys usage scope?")
TAG_VALUES = _shape("key values next_cursor has_more")
RUN = _shape(
    """id name parent_run_id project_id started_at last_seen_at total_calls total_cost total_denied_cost
    total_input_tokens total_output_tokens velocity_flags stopped_at stopped_by_user_id stoppable"""
)
RUNS = _shape("runs next_cursor has_more window", runs=RUN)

PROVIDER = _shape(
    """provider total_calls success_count error_count failover_count model_failover_count provider_failover_count
    success_rate avg_latency_ms circuit_state circuit_source"""
)
FAILOVER = _shape(
    """requested_provider requested_model served_provider served_model failover_reason failover_error_class event_count
    total_cost_usd first_seen last_seen is_unpriced"""
)
SURFACE = _shape(
    "provider client_shape mode surface rule_kind capability_scope posture occurrences first_seen_at last_seen_at"
)

_ALERT = _shape(
    """id project_id account_id scope rule_key emitted_at event_type rule_type value_at_event threshold_at_event
    period_key linked_event_ids? metadata_json? delivery"""
)
ALERTS = _shape("events next_cursor window", events=_ALERT)
OPEN_ALERTS = _shape("events next_cursor", events=_ALERT)
LATEST_ALERTS = _shape("events window", events=_ALERT)
ACCOUNT_ALERT = _shape(
    "account_id spend_threshold_usd enabled channel_ids? snoozed_until? routing created_at updated_at"
)

CHANGES = _shape(
    "events next_cursor has_more",
    events=_shape("id account_id actor_user_id action target_type target_id detail? created_at"),
)
USER = _shape(
    """user_id email email_verified first_name marketing_emails_subscribed account_id display_name subscription_tier
    alert_email_override"""
)
ACCOUNT = _shape("id display_name subscription_tier alert_email_override seat_limit seats_used your_role")
MEMBER = _shape("user_id email name role joined_at")
INVITATION = _shape("id invited_email invited_role expires_at delivery_status")
PHONE = _shape(
    """state phone_number? verified? verified_at? pending_phone_number? verification_expires_at? resend_available_at?
    sms_alerts_consented_at? sms_alerts_disclosure_version?"""
)
PLAN = _shape(
    """tier billing_interval limits capabilities status? current_period_end? cancel_at? grace_period_until?
    pending_plan? scheduled_plan_change?"""
)
CATALOG = _shape("currency tax_behavior tax_code tiers")
PREVIEW = _shape(
    "target_tier target_billing_interval mode effective_at proration_date amount_due_cents total_cents currency lines"
)
