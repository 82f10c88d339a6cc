"""Sending the records of calls to a remote ledger, and reading what became of each."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from shared.spend.remote.client import Exchange, malformed_as
from shared.spend.remote.routes import ROUTES
from shared.spend.usage import Receipt

_REASONS = ("unknown_model", "unknown_service_tier", "invalid_tags", "tag_cardinality_exceeded", "unsupported_modality")

Status: TypeAlias = Literal["ingested", "deduplicated", "rejected", "unknown"]


class IngestResult(Struct, frozen=True):
    status: Status
    cost_usd: float | None = None
    # Why it was rejected, in a word that we know.
    reason: str | None = None


class _Noted(Struct):
    index: int
    code: str = ""
    reason: str = ""


class _Reply(Struct):
    ingested: int
    rejected: list[_Noted]
    duplicates: list[_Noted] = []
    costs_usd: list[float | None] = []


async def send(exchange: Exchange, receipts: Sequence[Receipt]) -> list[IngestResult]:
    route = ROUTES["ledger.ingest"]
    answer = await exchange.send(route, {"events": receipts})
    with malformed_as(route.invalid):
        reply = msgspec.convert(answer.data, _Reply)
        # Solwyn also takes two calls with one timestamp and sender for the same, so that may not be a repeat.
        others: dict[int, Status] = {
            noted.index: "deduplicated" if noted.reason == "call_id" else "unknown" for noted in reply.duplicates
        }
        others |= {noted.index: "rejected" for noted in reply.rejected}
        positions = range(len(receipts))
        if reply.ingested + len(others) != len(receipts) or not all(index in positions for index in others):
            raise ValueError("the counts do not add up")
    costs = dict(enumerate(reply.costs_usd))
    reasons = {noted.index: noted.code if noted.code in _REASONS else "other" for noted in reply.rejected}
    return [IngestResult(others.get(index, "ingested"), costs.get(index), reasons.get(index)) for index in positions]
