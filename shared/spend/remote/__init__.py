"""A ledger on another machine: its address, its HTTP API, and the credentials for it."""

import ipaddress
import re
from urllib.parse import urlsplit

from msgspec import Struct

from shared.base.errors import Code, Refusal

_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~/-]*)?", re.ASCII | re.IGNORECASE)


class Ledger(Struct, frozen=True, omit_defaults=True):
    url: str
    # The project's id or name on that ledger. None means the project that the key belongs to.
    project: str | None = None


def canonical_url(url: str) -> str:
    """Validate a ledger's URL and return its canonical form, under which credentials are stored."""
    hint = "--api-url, SOLAR_API_URL, api_url: such as https://ledger.example.com, with no user, query or fragment."
    url = url.strip()
    try:
        parts = urlsplit(url)
        if not _URL.fullmatch(url) or parts.port == 0:
            raise Refusal(Code.CONFIG_INVALID, hint)
    except ValueError:
        raise Refusal(Code.CONFIG_INVALID, hint) from None
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise Refusal(Code.CONFIG_INVALID, "The ledger's URL must be https: over http, a key goes only to loopback.")
    path = parts.path.rstrip("/").removesuffix("/api/v1")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
