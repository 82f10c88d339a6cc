"""Looking up a time zone by its name, or finding this machine's."""

from zoneinfo import ZoneInfo

from shared.base.errors import Code, Refusal


def _is_zone(name: str) -> bool:
    try:
        ZoneInfo(name)
    except (OSError, KeyError, ValueError):
        return False
    # IANA names begin with a capital. The system has other zone files, such as `localtime`, whose meaning can change.
    return name[0].isupper()


def zone_named(name: str | None) -> ZoneInfo:
    """Return the IANA zone of this name, or this machine's zone if the name is None."""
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
