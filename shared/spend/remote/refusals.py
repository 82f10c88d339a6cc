"""Mapping a refusal to an HTTP status, and a server's error to a refusal. A server's own text is never passed on."""

import msgspec

from shared.base.errors import Code, Exit, Refusal

# These error codes are accepted from any server.
_COMMON_CODES = """
    authentication_failed authentication_required unauthorized invalid_token token_expired forbidden read_only_key
    account_membership_revoked email_not_verified email_provider_unavailable not_found invalid_project project_not_found
    project_limit_reached quota_exceeded upgrade_required rate_limited budget_denied unknown_model reservation_not_found
    unknown_notification_channel invalid_operation_id operation_expired operation_not_found operation_conflict
    operation_in_future outcome_unavailable admission_failed billing_plan_no_change billing_subscription_not_found
    billing_preview_unavailable account_alert_not_found"""
# These error codes are accepted only from `solar serve`, whose own handlers add them.
_SOLAR_CODES = """
    invalid_arguments invalid_cost_query invalid_record_request invalid_budget_confirm_request
    invalid_budget_check_batch_request fallback_alignment_required custom_window_pair_required custom_window_invalid
    cursor_sort_mismatch agent_run_not_found ambiguous_agent_run run_not_stoppable rule_not_found rule_invalid
    key_not_found member_not_found already_a_member request_size_limit outcome_unknown"""
_FROM_ANY = frozenset(_COMMON_CODES.split())
_FROM_SOLAR = _FROM_ANY | frozenset(_SOLAR_CODES.split())

_CODE_BY_STATUS = {401: Code.AUTHENTICATION_FAILED, 403: Code.FORBIDDEN, 429: Code.RATE_LIMITED, 503: Code.SERVICE_BUSY}
_STATUS_BY_EXIT = {Exit.FAILED: 503, Exit.USAGE: 422, Exit.AUTHENTICATION: 401, Exit.DENIED: 403, Exit.NOT_FOUND: 404}
_STATUS_BY_CODE = {
    Code.FORBIDDEN: 403,
    Code.READ_ONLY_KEY: 403,
    Code.OPERATION_CONFLICT: 409,
    Code.RUN_NOT_STOPPABLE: 409,
    Code.ALREADY_A_MEMBER: 409,
    Code.BILLING_PREVIEW_UNAVAILABLE: 409,
    Code.OPERATION_EXPIRED: 410,
    Code.REQUEST_SIZE_LIMIT: 413,
    Code.OPERATION_IN_FUTURE: 422,
    Code.UNKNOWN_MODEL: 422,
    Code.RATE_LIMITED: 429,
    Code.OPERATION_FAILED: 500,
    Code.CONFIG_INVALID: 503,
}


def status_of(code: Code) -> int:
    return _STATUS_BY_CODE.get(code) or _STATUS_BY_EXIT[code.exit_status]


def from_reply(status: int, body: bytes, *, is_solar: bool) -> Refusal:
    try:
        code_name = msgspec.json.decode(body)["detail"]["code"]
        if code_name in (_FROM_SOLAR if is_solar else _FROM_ANY):
            return Refusal(Code[code_name.upper()], status_code=status)
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    # A proxy may answer 503 for a request that it has already passed on, so the request may have taken effect.
    hint = Code.API_ERROR.hint if status == 503 else None
    return Refusal(_CODE_BY_STATUS.get(status, Code.API_ERROR), hint, status_code=status)
