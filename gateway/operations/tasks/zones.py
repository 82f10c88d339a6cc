"""Time zones by name, and this machine's own."""

from zoneinfo import ZoneInfo

from shared.base.errors import Code, Refusal


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (OSError, KeyError, ValueError):
        return False
    # The system also has files, such as `localtime`, whose meaning can change.
    return name[0].isupper()


def zone_named(name: str | None) -> ZoneInfo:
    """With no name, this machine's."""
    if name is None:
        import tzlocal

        try:
            name = tzlocal.get_localzone_name() or "UTC"
        except (OSError, KeyError, ValueError):
            hint = "scheduled_timezone: required, because this machine's zone has no name."
            raise Refusal(Code.SCHEDULE_INVALID, hint) from None
    if not _is_zone(name):
        raise Refusal(Code.SCHEDULE_INVALID, "scheduled_timezone: an IANA zone, such as Europe/Madrid or UTC.")
    return ZoneInfo(name)
