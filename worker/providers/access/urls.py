"""Checking the URL of an endpoint that the owner has named."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from shared.tasks import hosts
from worker.base.failure import Failure
from worker.proxy.dialer import DEFAULT_PORTS


def checked(url: str, setting: str) -> str:
    """Return the URL. If it is not one, fail with the name of the setting that gave it."""
    _address(url.strip(), setting)
    return url.strip()


def hosts_named_by(variables: dict[str, str], names: Iterable[str]) -> tuple[str, ...]:
    """Return the entries for `hosts` that let a CLI reach the endpoints in these variables by itself."""
    return tuple(hosts.entry_for(*_address(variables[name], name)) for name in names if variables.get(name))


def _address(url: str, setting: str) -> tuple[str, int]:
    try:
        parts = urlsplit(url)
        if parts.hostname and parts.scheme in DEFAULT_PORTS:
            return parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme]
    except ValueError:
        pass
    raise Failure("provider_settings_invalid", f"{setting} must be a URL that begins with https:// or http://.")
