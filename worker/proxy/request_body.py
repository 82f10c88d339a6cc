"""Parsing a request's JSON, so that the proxy and the vendor cannot read two different things in it."""

import json
from typing import Any

from worker.proxy.apis.base import CallRefused, JsonObject, RefusalKind

# This bounds the time and the memory that parsing takes. The longest real conversations have far fewer.
_MAX_COMMAS = 1_000_000


def parse(body: bytes) -> JsonObject:
    if not body:
        return {}
    if body.count(b",") > _MAX_COMMAS:
        raise CallRefused(RefusalKind.POLICY, "The request has too many parts.")
    try:
        # Unlike msgspec, this parser shows repeated keys, and takes the half emoji that a CLI leaves when it cuts text.
        document = json.loads(body.decode(), object_pairs_hook=_object_without_repeats)
    except (ValueError, RecursionError):
        raise CallRefused(RefusalKind.POLICY, "The request is not plain JSON.") from None
    if not isinstance(document, dict):
        raise CallRefused(RefusalKind.POLICY, "The request is not a JSON object.")
    return document


def _object_without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Parsers differ on which of two values for one key counts."""
    document = dict(pairs)
    if len(document) < len(pairs):
        raise CallRefused(RefusalKind.POLICY, "The request repeats a key.")
    return document
