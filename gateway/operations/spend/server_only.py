"""The operations that only callers over HTTP need: an SDK's records, and holds for runs on other machines."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.spend.alerts import AlertItem, last_fired
from gateway.operations.spend.queries import Span, UpToAQuarter, Window
from gateway.operations.spend.reporting import Duplicate, validate_receipt
from gateway.operations.spend.tools import TEAM_ROLES, ledger_write
from shared.base.errors import Code
from shared.base.money import usd
from shared.records import audit
from shared.spend import charges, gaps, projects
from shared.spend.team.keys import KeyOwner
from shared.spend.usage import CallId, Count, Name, Receipt
from shared.store import Tx
from shared.tasks.runs import team_holds
from shared.tasks.runs.team_holds import HoldDecision, HoldRequest


class IngestEvents(Arguments, frozen=True, kw_only=True):
    events: Annotated[tuple[Receipt, ...], Meta(max_length=1000)]


class EventsIngested(Struct):
    ingested: int
    # This is always empty, because a call with no price is stored as unpriced.
    rejected: tuple[()]
    duplicates: list[Duplicate]
    costs_usd: list[float | None]


@ledger_write("ledger.ingest", roles=TEAM_ROLES)
def ingest_events(tx: Tx, args: IngestEvents, call: Call) -> EventsIngested:
    """Charge the calls that are new, and say whose each confirmed one was."""
    project = projects.get(tx, call.project)
    duplicates = []
    costs = []
    for index, receipt in enumerate(args.events):
        valid_receipt = validate_receipt(_reconcile_counts(receipt), Code.INVALID_RECORD_REQUEST)
        charge = charges.record(tx, project, valid_receipt, call.now)
        costs.append(usd(charge.event.price))
        if charge.is_new:
            team_holds.reduce_for_call(tx, charge.event)
        else:
            duplicates.append(Duplicate(index, receipt.call_id))
    return EventsIngested(ingested=len(costs) - len(duplicates), rejected=(), duplicates=duplicates, costs_usd=costs)


def _reconcile_counts(receipt: Receipt) -> Receipt:
    """Make a receipt's token totals agree with its details, by taking the larger of each.

    Refusing the receipt would lose its whole batch, because an SDK does not send a refused batch again.
    """
    tokens = receipt.token_details
    if tokens is None:
        return receipt
    totals = {
        "input_tokens": max(receipt.input_tokens, tokens.input_tokens, tokens.cache_tokens),
        "output_tokens": max(receipt.output_tokens, tokens.output_tokens),
    }
    return msgspec.structs.replace(receipt, token_details=msgspec.structs.replace(tokens, **totals), **totals)


class NoteUncounted(Arguments, frozen=True, kw_only=True):
    uncounted_calls: Count = 0
    uncounted_tokens: Annotated[int, Meta(ge=0, le=10**12)] = 0


class Acknowledged(Struct):
    pass


@ledger_write("ledger.note_uncounted", roles=TEAM_ROLES)
def note_uncounted(tx: Tx, args: NoteUncounted, call: Call) -> Acknowledged:
    """Note calls that went ahead while no ledger answered."""
    gaps.record_uncounted(tx, projects.get(tx, call.project).id, args.uncounted_calls, args.uncounted_tokens, call.now)
    return Acknowledged()


class HoldRun(Arguments, frozen=True, kw_only=True):
    request: HoldRequest = field(name="wish")


def _hold_outcome(data_json: bytes | str) -> str:
    stop = msgspec.json.decode(data_json, type=HoldDecision).stop
    return stop.code if stop else audit.OK


@ledger_write("ledger.hold_run", roles=TEAM_ROLES, audit_outcome=_hold_outcome)
def hold_run(tx: Tx, args: HoldRun, call: Call) -> HoldDecision:
    """Hold a run's cap for 300 seconds, or for 300 more, and say whether it may go on."""
    return team_holds.hold(tx, projects.get(tx, call.project), args.request, call.now)


class EndRun(Arguments, frozen=True, kw_only=True):
    run_id: CallId
    is_unaccounted: bool = False


@ledger_write("ledger.end_run", roles=TEAM_ROLES)
def end_run(tx: Tx, args: EndRun, call: Call) -> Acknowledged:
    """Free the rest of a run's hold, or charge that if the run left no account of its usage."""
    team_holds.end(tx, projects.get(tx, call.project), args.run_id, call.now, is_unaccounted=args.is_unaccounted)
    return Acknowledged()


@declare.read("ledger.whose_key", roles=TEAM_ROLES)
def get_key_owner(tx: Tx, args: Arguments, call: Call) -> KeyOwner:
    """Read the project and the scope of the caller's key."""
    key = call.caller.key
    assert key is not None
    return KeyOwner(key.project_id, key.scope, projects.get(tx, key.project_id).name)


class RuleRef(Struct, frozen=True):
    rule_key: Name
    project_id: Name | None = None


class GetLatestAlerts(Arguments, frozen=True, kw_only=True):
    rules: Annotated[tuple[RuleRef, ...], Meta(max_length=100)]
    time_range: UpToAQuarter = "90d"


class LatestAlerts(Struct):
    events: list[AlertItem]
    window: Window


@declare.read("ledger.latest_alerts", roles=TEAM_ROLES)
def get_latest_alerts(tx: Tx, args: GetLatestAlerts, call: Call) -> LatestAlerts:
    """Read when each of these rules last fired."""
    span = Span.of(args.time_range, call.now)
    alerts = (last_fired(tx, rule.project_id, rule.rule_key, span.start) for rule in args.rules)
    return LatestAlerts([alert for alert in alerts if alert], span.window)
