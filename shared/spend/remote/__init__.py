"""A ledger on another machine: where it is, how it is spoken to, and who we are to it."""

import ipaddress
import re
from urllib.parse import urlsplit

from msgspec import Struct

from shared.base.errors import Code, Refusal

_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:\d{1,5})?(/[\w.~/-]*)?", re.ASCII | re.IGNORECASE)


class Ledger(Struct, frozen=True, omit_defaults=True):
    url: str
    # Its id or name there. None stands for whichever project the key is for.
    project: str | None = None


def address(typed: str) -> str:
    """One spelling for each server, since credentials are stored under it."""
    hint = "--api-url, SOLAR_API_URL, api_url: such as https://ledger.example.com, with no user, query or fragment."
    try:
        parts = urlsplit(typed := typed.strip())
        if not _URL.fullmatch(typed) or parts.port == 0:
            raise Refusal(Code.CONFIG_INVALID, hint)
    except ValueError:
        raise Refusal(Code.CONFIG_INVALID, hint) from None
    if parts.scheme == "http" and not is_loopback(parts.hostname or ""):
        raise Refusal(Code.CONFIG_INVALID, "The ledger's URL must be https: over http, a key goes only to loopback.")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/').removesuffix('/api/v1')}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
