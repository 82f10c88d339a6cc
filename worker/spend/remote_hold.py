"""A run's hold on a remote ledger: it is reserved before the agent starts, and renewed while the agent works."""

import time
from contextlib import suppress

import anyio
import msgspec

from shared.base import money
from shared.base.clock import MINUTE, SECOND
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.spend import agent_runs, holds
from shared.spend.remote import Ledger, ledger_outbox
from shared.spend.remote.client import Exchange, malformed_as
from shared.spend.remote.routes import ROUTES
from shared.store import Store, Tx
from shared.tasks import funding
from shared.tasks.model import Parking, Task
from shared.tasks.runs import metering
from shared.tasks.runs.metering import Stop
from shared.tasks.runs.team_holds import NO_ROOM, HoldDecision, HoldRequest
from worker.base.failure import CannotStartYet, Failure
from worker.base.stop_switch import StopSwitch
from worker.spend import pending_charges
from worker.spend.meter import failure_of
from worker.spend.remote_ledger import RemoteLedger, end_run

UNREACHABLE = "ledger_unreachable"

_KEY_REFUSED_CODES = (Code.AUTHENTICATION_FAILED, Code.FORBIDDEN, Code.READ_ONLY_KEY)
# The hold is renewed this often. A run that makes no call learns from a renewal that it must stop.
_RENEW_SECONDS = 10
_SHORTEST_WAIT = 5 * SECOND
_LONGEST_WAIT = 5 * MINUTE
# How long a run that has ended tries to reach the ledger. The outbox keeps whatever was not sent.
_CLOSING_SECONDS = 5
# Solwyn checks only a model that it has a price for, and a task need not name one. So a check names the vendor's model
# from this table. Nothing is spent on these models.
_CHECK_MODELS = {"anthropic": "claude-sonnet-4-5", "google": "gemini-2.5-pro", "openai": "gpt-4o"}


class RemoteHold:
    def __init__(self, store: Store, home: Home, task: Task, run_id: str, ledger: Ledger) -> None:
        self._store = store
        self._home = home
        self._task = task
        self._run_id = run_id
        self._remote = RemoteLedger(store, home, ledger)
        self._hold_request: HoldRequest | None = None
        # Whether the server holds the run's cap and judges each call. A server that only offers a check does not.
        self._is_held = False

    async def reserve(self) -> None:
        """Ask the ledger for the run's cap. This raises unless the ledger grants it, so that no agent starts."""
        request = await self._store.read_inline(_build_hold_request, self._task, self._run_id)
        self._hold_request = request
        try:
            async with self._remote.exchange() as exchange:
                decision = await self._ask(exchange, request)
        except Refusal as refusal:
            if refusal.code is Code.BUDGET_DENIED:
                hint = "budget_usd: One of the ledger's limits could never cover it, so lower it."
                raise Refusal(Code.BUDGET_DENIED, hint) from None
            code = str(refusal.code) if refusal.code in _KEY_REFUSED_CODES else UNREACHABLE
            raise self._not_now(code, f"{self._remote.ledger.url}: {refusal}") from None
        if decision.stop is not None:
            if decision.stop.code == NO_ROOM:
                raise self._not_now(str(Code.BUDGET_DENIED), decision.stop.message)
            raise failure_of(decision.stop)
        self._remote.ledger = Ledger(self._remote.ledger.url, decision.project_id)
        await self._store.write(
            metering.apply_remote_terms, self._run_id, self._remote.ledger, decision.cap, decision.own_prices
        )

    async def keep_renewed(self, stop_switch: StopSwitch) -> None:
        """Send each call as it is metered, and renew the hold. If that fails, stop the run before the hold lapses."""
        # The margin is for the last attempt, which may take one wait and one request.
        lapse_seconds = holds.LIFE / SECOND - 2 * _RENEW_SECONDS
        # The monotonic clock stands still while the machine sleeps.
        renewed_at = time.monotonic()
        with self._store.listen(ledger_outbox.TOPIC) as bell:
            while True:
                timeout_seconds = None
                if self._is_held:
                    seconds_left = renewed_at + lapse_seconds - time.monotonic()
                    if seconds_left <= 0:
                        break
                    timeout_seconds = max(seconds_left, _RENEW_SECONDS)
                await bell.wait(_RENEW_SECONDS)
                asked_at = time.monotonic()
                with anyio.move_on_after(timeout_seconds), suppress(Refusal):
                    await self._remote.deliver(self._run_id)
                    stop = await self._renew()
                    if stop:
                        stop_switch.pull(failure_of(stop))
                    renewed_at = asked_at
        stop_switch.pull(Failure(UNREACHABLE, "Its ledger could not be reached for as long as a hold lasts."))

    async def close(self, *, has_begun: bool) -> None:
        """Tell the ledger that the run is over, and disconnect.

        Call this once the run's ending is stored, or its claim is handed back.
        """
        with anyio.move_on_after(_CLOSING_SECONDS), suppress(Refusal):
            if has_begun:
                await self._remote.deliver(self._run_id)
                # There may be no worker to send what other runs left.
                await pending_charges.send_due(self._store, self._home)
            elif self._is_held:
                async with self._remote.exchange() as exchange:
                    await end_run(exchange, self._run_id)
        await self._remote.aclose()

    async def _ask(self, exchange: Exchange, request: HoldRequest) -> HoldDecision:
        """Ask for a hold, or for a single budget check if the server offers no holds."""
        try:
            decision = await _send_hold_request(exchange, request)
        except Refusal as refusal:
            if refusal.code is not Code.NOT_OFFERED:
                raise
            return await _check_once(exchange, request)
        self._is_held = decision.stop is None
        return decision

    async def _renew(self) -> Stop | None:
        """Renew the hold, and return the reason if the ledger says that the run must stop."""
        if not self._is_held:
            return None
        assert self._hold_request is not None
        try:
            async with self._remote.exchange() as exchange:
                return (await _send_hold_request(exchange, self._hold_request)).stop
        except Refusal as refusal:
            if refusal.code not in _KEY_REFUSED_CODES:
                raise
            return Stop(str(refusal.code), f"Its ledger no longer takes this machine's key. {refusal}")

    def _not_now(self, code: str, message: str) -> CannotStartYet:
        """Return the exception that parks the task until its next attempt.

        Nothing tells this machine when the ledger has room again, so the longer a task has waited, the less it asks.
        """
        now = self._store.now()
        waited = now - (self._task.occurrence_at or self._task.created_at)
        until = now + min(max(waited // 2, _SHORTEST_WAIT), _LONGEST_WAIT)
        return CannotStartYet(code, message, parked_for=Parking.LEDGER, parked_until=until)


def _build_hold_request(tx: Tx, task: Task, run_id: str) -> HoldRequest:
    """Return a request for the same hold that the claim has made on this machine."""
    hold = holds.get(tx, run_id)
    assert hold is not None
    spender = hold.spender
    return HoldRequest(
        run_id=run_id,
        name=agent_runs.find(tx, hold.project_id, run_id).name,
        provider=spender.provider,
        model=spender.model,
        tags=spender.tags,
        nanodollars=hold.nanodollars,
        is_exact=task.spec.budget_usd is not None,
    )


async def _send_hold_request(exchange: Exchange, request: HoldRequest) -> HoldDecision:
    reply = await exchange.send(ROUTES["ledger.hold_run"], {"wish": request})
    with malformed_as(Code.INVALID_BUDGET_CHECK_RESPONSE):
        return msgspec.convert(reply.data, HoldDecision)


class _Decision(msgspec.Struct):
    allowed: bool
    mode: str
    remaining_budget: float
    project_id: str


async def _check_once(exchange: Exchange, request: HoldRequest) -> HoldDecision:
    """Decide from one budget check. Solwyn's API cannot hold an amount, but its check says how much is left."""
    provider = request.provider if request.provider in _CHECK_MODELS else "openai"
    check = {
        "provider": provider,
        "model": _CHECK_MODELS[provider],
        "agent_run_id": request.run_id,
        "tags": request.tags,
    }
    reply = await exchange.send(ROUTES["budget_check"], check | {"estimated_input_tokens": 1})
    with malformed_as(Code.INVALID_BUDGET_CHECK_RESPONSE):
        result = msgspec.convert(reply.data, _Decision)
    room = money.nanodollars(result.remaining_budget) if result.mode == "hard_deny" else request.nanodollars
    needed = funding.minimum_grant(request.nanodollars, request.nanodollars, is_exact=request.is_exact)
    if result.allowed and room >= needed:
        return HoldDecision(project_id=result.project_id, cap=min(room, request.nanodollars))
    if result.allowed:
        stop = Stop(NO_ROOM, f"Its ledger has {money.in_words(room)} left, and it needs {money.in_words(needed)}.")
    else:
        stop = Stop(NO_ROOM, "Its ledger denied it.")
    return HoldDecision(project_id=result.project_id, stop=stop)
