"""Cost events, one for each call. This module also keeps every total that is derived from them up to date."""

from typing import Any, NamedTuple

import msgspec

from shared.base import ids
from shared.base.clock import HOUR, Instant, from_datetime
from shared.base.values import as_json
from shared.spend import agent_runs, run_counts, totals
from shared.spend.agent_runs import AgentRun
from shared.spend.periods import date_of
from shared.spend.pricing import prices
from shared.spend.totals import Spender
from shared.spend.usage import CallStatus, Receipt
from shared.store import Record, Table, Tx

DENIED: CallStatus = "budget_denied"
# In the hourly totals, this facet sums all the calls that have a tag, whatever its value. The row's value names the
# tag's key.
ANY_VALUE_OF = "any"

# Reports can filter and group by these columns, and by runs and tags. An absent value is stored as empty text.
DIMENSIONS = (
    "provider",
    "model",
    "modality",
    "status",
    "service_tier",
    "provider_region",
    "failover_reason",
    "is_model_fallback",
    "is_provider_fallback",
)


class Sums(NamedTuple):
    """The figures that a report adds up. Both a cost event and an hourly total have these columns."""

    calls: int = 0
    cost: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced_calls: int = 0
    local_calls: int = 0
    # The number of calls that were timed, and their total latency.
    timed_calls: int = 0
    latency_microseconds: int = 0
    # The number of calls that were read from an agent's transcript, which omits failed calls.
    transcript_calls: int = 0
    # The cost of the calls that named a run.
    named_run_cost: int = 0
    # The price of a denied call's input.
    denied_cost: int = 0
    # The number of calls that a check had priced beforehand, their estimated cost, and their actual cost.
    checked_calls: int = 0
    checked_estimate: int = 0
    checked_cost: int = 0


class CostEvent(Record, frozen=True):
    id: str
    project_id: str
    call_id: str
    attempt_index: int
    # Reports use the time when the call was made. Budgets use the time when it was charged, so that a backdated call
    # cannot dodge a limit.
    at: Instant
    charged_at: Instant
    run_id: str
    unattended: bool
    # A provisional event is charged, but its caller has yet to send the full record that attributes it.
    is_provisional: bool
    provider: str
    model: str
    modality: str
    status: str
    service_tier: str
    provider_region: str
    failover_reason: str
    is_model_fallback: bool
    is_provider_fallback: bool
    calls: int
    cost: int
    input_tokens: int
    output_tokens: int
    unpriced_calls: int
    local_calls: int
    timed_calls: int
    latency_microseconds: int
    transcript_calls: int
    named_run_cost: int
    denied_cost: int
    checked_calls: int
    checked_estimate: int
    checked_cost: int
    receipt_json: str

    @property
    def receipt(self) -> Receipt:
        return msgspec.json.decode(self.receipt_json, type=Receipt)

    @property
    def price(self) -> int | None:
        return None if self.unpriced_calls else self.cost

    @property
    def estimate(self) -> int | None:
        return self.checked_estimate if self.checked_calls else None


EVENTS = Table("spend_events", CostEvent)

_HOUR_KEY = ", ".join(("project_id", "facet", "value", "at", *DIMENSIONS))
_ADD_TO_HOUR = f"""
    INSERT INTO spend_hours ({_HOUR_KEY}, {", ".join(Sums._fields)})
    VALUES ({", ".join("?" * (4 + len(DIMENSIONS) + len(Sums._fields)))})
    ON CONFLICT ({_HOUR_KEY})
    DO UPDATE SET {", ".join(f"{name} = spend_hours.{name} + excluded.{name}" for name in Sums._fields)}"""

_ADD_TO_TAG = """
    INSERT INTO spend_tags AS tag (project_id, tag_key, tag_value, first_seen_at, last_seen_at, cost)
    VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (project_id, tag_key, tag_value) DO UPDATE SET
        first_seen_at = CASE WHEN excluded.first_seen_at < tag.first_seen_at
                        THEN excluded.first_seen_at ELSE tag.first_seen_at END,
        last_seen_at = CASE WHEN excluded.last_seen_at > tag.last_seen_at
                       THEN excluded.last_seen_at ELSE tag.last_seen_at END,
        cost = tag.cost + excluded.cost"""


def spender_of(project_id: str, receipt: Receipt, *, unattended: bool = False) -> Spender:
    return Spender(project_id, receipt.provider, receipt.model, receipt.agent_run_id, receipt.tags or {}, unattended)


def time_of(receipt: Receipt, now: Instant) -> Instant:
    """Return when a call was made, clamped to lie between the epoch and now."""
    return max(0, min(from_datetime(receipt.timestamp), now))


def attempts_of_call(tx: Tx, project_id: str, call_id: str) -> list[CostEvent]:
    """Return a call's events, one for each attempt."""
    return EVENTS.all(tx, "WHERE project_id = ? AND call_id = ?", project_id, call_id)


def add(
    tx: Tx,
    project_id: str,
    receipt: Receipt,
    price: int | None,
    charged_at: Instant,
    *,
    estimate: int | None = None,
    unattended: bool = False,
    is_provisional: bool = False,
) -> CostEvent:
    """Store and charge a call. For a denied call, `price` is what it would have cost."""
    at = time_of(receipt, charged_at)
    given_id = receipt.agent_run_id or f"{agent_runs.AUTOMATIC_PREFIX}{receipt.sdk_instance_id}-{date_of(at)}"
    run = agent_runs.record_activity(tx, project_id, given_id, receipt.agent_run_name, receipt.parent_agent_run_id, at)
    is_denied = receipt.status == DENIED
    amount = price or 0
    cost = 0 if is_denied else amount
    is_checked = estimate is not None and price is not None
    dimensions: dict[str, Any] = {}
    for name in DIMENSIONS:
        value = getattr(receipt, name)
        dimensions[name] = "" if value is None else value
    event = CostEvent(
        id=ids.ordered_id(),
        project_id=project_id,
        call_id=receipt.call_id,
        attempt_index=receipt.attempt_index,
        at=at,
        charged_at=charged_at,
        run_id=run.id,
        unattended=unattended,
        is_provisional=is_provisional,
        **dimensions,
        calls=1,
        cost=cost,
        input_tokens=receipt.input_tokens,
        output_tokens=receipt.output_tokens,
        unpriced_calls=int(price is None),
        local_calls=int(receipt.provider in prices.LOCAL_PROVIDERS),
        timed_calls=int(receipt.latency_microseconds > 0),
        latency_microseconds=receipt.latency_microseconds,
        transcript_calls=int(receipt.is_from_transcript),
        named_run_cost=cost if run.is_named else 0,
        denied_cost=amount if is_denied else 0,
        checked_calls=int(is_checked),
        checked_estimate=(estimate or 0) if is_checked else 0,
        checked_cost=cost if is_checked else 0,
        receipt_json=as_json(receipt),
    )
    EVENTS.insert(tx, event)
    tx.execute_many(
        "INSERT INTO spend_facets (event_id, facet, value, project_id, at) VALUES (?, ?, ?, ?, ?)",
        ((event.id, *facet, project_id, at) for facet in _facets(event, receipt)),
    )
    _update_totals(tx, event, receipt, run, sign=1)
    return event


def withdraw(tx: Tx, event: CostEvent) -> None:
    """Delete an event and take it out of every total, so that a better record of the same usage can replace it."""
    run = agent_runs.find(tx, event.project_id, event.run_id)
    _update_totals(tx, event, event.receipt, run, sign=-1)
    tx.execute("DELETE FROM spend_facets WHERE event_id = ?", event.id)
    tx.execute("DELETE FROM spend_events WHERE id = ?", event.id)


def _facets(event: CostEvent, receipt: Receipt) -> list[tuple[str, str]]:
    """Return the (facet, value) pairs under which an event is indexed: its run, and each of its tags."""
    tag_facets = [(totals.TAG + key, value) for key, value in (receipt.tags or {}).items()]
    return [(totals.RUN, event.run_id), *tag_facets]


def _update_totals(tx: Tx, event: CostEvent, receipt: Receipt, run: AgentRun, sign: int) -> None:
    """Add an event to every derived total (`sign` is 1), or take it out of them (`sign` is -1)."""
    sums = Sums(*(sign * getattr(event, name) for name in Sums._fields))
    hour = event.at - event.at % HOUR
    hour_columns = (hour, *(getattr(event, name) for name in DIMENSIONS), *sums)
    tags = receipt.tags or {}
    whole_project = ("", "")
    tag_keys = [(ANY_VALUE_OF, totals.TAG + key) for key in tags]
    facets = [whole_project, *tag_keys, *_facets(event, receipt)]
    tx.execute_many(_ADD_TO_HOUR, ((event.project_id, *facet, *hour_columns) for facet in facets))
    tx.execute_many(_ADD_TO_TAG, ((event.project_id, *tag, event.at, event.at, sums.cost) for tag in tags.items()))
    if run.is_named and event.status != DENIED:
        run_counts.count_call(tx, run, hour, sign)
    # A denied call was never made, so it adds only to the run's denied cost.
    made_sums = Sums() if event.status == DENIED else sums
    tx.execute(
        """UPDATE agent_runs SET calls = calls + ?, cost = cost + ?, denied_cost = denied_cost + ?,
               input_tokens = input_tokens + ?, output_tokens = output_tokens + ?
           WHERE project_id = ? AND id = ?""",
        made_sums.calls,
        made_sums.cost,
        sums.denied_cost,
        made_sums.input_tokens,
        made_sums.output_tokens,
        event.project_id,
        event.run_id,
    )
    spender = spender_of(event.project_id, receipt, unattended=event.unattended)
    totals.add_spent(tx, spender.scopes(), sums.cost, event.charged_at)
