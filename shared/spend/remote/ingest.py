"""Sending the records of calls to a remote ledger, and reading what became of each."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from shared.spend.remote.client import Exchange, malformed_as
from shared.spend.remote.routes import ROUTES
from shared.spend.usage import Receipt

_KNOWN_REASONS = (
    "unknown_model",
    "unknown_service_tier",
    "invalid_tags",
    "tag_cardinality_exceeded",
    "unsupported_modality",
)

Status: TypeAlias = Literal["ingested", "deduplicated", "rejected", "unknown"]


class IngestResult(Struct, frozen=True):
    status: Status
    cost_usd: float | None = None
    # Why the record was rejected: one of the known reasons, or "other".
    reason: str | None = None


class _ItemRemark(Struct):
    """The server's remark on one record that it rejected or took for a duplicate."""

    index: int
    code: str = ""
    reason: str = ""


class _IngestReply(Struct):
    ingested: int
    rejected: list[_ItemRemark]
    duplicates: list[_ItemRemark] = []
    costs_usd: list[float | None] = []


async def send(exchange: Exchange, receipts: Sequence[Receipt]) -> list[IngestResult]:
    """Send receipts to the ledger, and return a result for each, in the same order."""
    route = ROUTES["ledger.ingest"]
    raw_reply = await exchange.send(route, {"events": receipts})
    with malformed_as(route.invalid):
        reply = msgspec.convert(raw_reply.data, _IngestReply)
        # Solwyn also takes two calls with the same timestamp and sender for duplicates. Only a matching call id proves
        # that a record is a repeat.
        not_ingested: dict[int, Status] = {
            remark.index: "deduplicated" if remark.reason == "call_id" else "unknown" for remark in reply.duplicates
        }
        not_ingested |= {remark.index: "rejected" for remark in reply.rejected}
        positions = range(len(receipts))
        if reply.ingested + len(not_ingested) != len(receipts) or not all(index in positions for index in not_ingested):
            raise ValueError("the counts do not add up")
    costs = dict(enumerate(reply.costs_usd))
    reasons = {remark.index: remark.code if remark.code in _KNOWN_REASONS else "other" for remark in reply.rejected}
    return [
        IngestResult(status=not_ingested.get(index, "ingested"), cost_usd=costs.get(index), reason=reasons.get(index))
        for index in positions
    ]
