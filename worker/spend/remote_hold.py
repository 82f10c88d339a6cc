"""A run's money on a remote ledger: reserved before its agent starts, and renewed while that works."""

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
from worker.base.failure import Failure, NotNow
from worker.base.stop_switch import StopSwitch
from worker.spend import pending_charges
from worker.spend.meter import failure_of
from worker.spend.remote_ledger import RemoteLedger, end_run

UNREACHABLE = "ledger_unreachable"

_SHUT_OUT = (Code.AUTHENTICATION_FAILED, Code.FORBIDDEN, Code.READ_ONLY_KEY)
# It is also how soon a run hears of a stop while it makes no call.
_RENEW_SECONDS = 10
_SHORTEST_WAIT, _LONGEST_WAIT = 5 * SECOND, 5 * MINUTE
# A run is over by then, and the outbox keeps what was not sent.
_PARTING_SECONDS = 5
# Solwyn checks only a model that it has a price for, and a task need not name one. Nothing is spent on these.
_PROBES = {"anthropic": "claude-sonnet-4-5", "google": "gemini-2.5-pro", "openai": "gpt-4o"}


class RemoteHold:
    def __init__(self, store: Store, home: Home, task: Task, run_id: str, ledger: Ledger) -> None:
        self._store = store
        self._home = home
        self._task = task
        self._run_id = run_id
        self._remote = RemoteLedger(store, home, ledger)
        self._hold_request: HoldRequest | None = None
        # The server holds the run's cap, and judges each of its calls.
        self._is_kept = False

    async def reserve(self) -> None:
        """Unless the ledger says yes, this raises, and no agent starts."""
        self._hold_request = request = await self._store.read_inline(_hold_request, self._task, self._run_id)
        try:
            async with self._remote.exchange() as exchange:
                verdict = await self._ask(exchange, request)
        except Refusal as refusal:
            if refusal.code is Code.BUDGET_DENIED:
                hint = "budget_usd: One of the ledger's limits could never cover it, so lower it."
                raise Refusal(Code.BUDGET_DENIED, hint) from None
            code = str(refusal.code) if refusal.code in _SHUT_OUT else UNREACHABLE
            raise self._not_now(code, f"{self._remote.ledger.url}: {refusal}") from None
        if verdict.stop is not None:
            is_for_now = verdict.stop.code == NO_ROOM
            raise (
                self._not_now(str(Code.BUDGET_DENIED), verdict.stop.message) if is_for_now else failure_of(verdict.stop)
            )
        self._remote.ledger = Ledger(self._remote.ledger.url, verdict.project_id)
        await self._store.write(
            metering.apply_remote_terms, self._run_id, self._remote.ledger, verdict.cap, verdict.own_prices
        )

    async def keep(self, stop_switch: StopSwitch) -> None:
        """Send each call as it is metered. If the hold cannot be renewed, the run stops before that lapses."""
        # The last try may take a wait and a request.
        lapse_seconds = holds.LIFE / SECOND - 2 * _RENEW_SECONDS
        # This clock stands still while the machine sleeps.
        renewed_at = time.monotonic()
        with self._store.listen(ledger_outbox.TOPIC) as bell:
            while not self._is_kept or (left := renewed_at + lapse_seconds - time.monotonic()) > 0:
                await bell.wait(_RENEW_SECONDS)
                asked_at = time.monotonic()
                with anyio.move_on_after(max(left, _RENEW_SECONDS) if self._is_kept else None), suppress(Refusal):
                    await self._remote.deliver(self._run_id)
                    if stop := await self._renew():
                        stop_switch.pull(failure_of(stop))
                    renewed_at = asked_at
        stop_switch.pull(Failure(UNREACHABLE, "Its ledger could not be reached for as long as a hold lasts."))

    async def part(self, *, has_begun: bool) -> None:
        """Once the run's ending is stored, or its claim is handed back."""
        with anyio.move_on_after(_PARTING_SECONDS), suppress(Refusal):
            if has_begun:
                await self._remote.deliver(self._run_id)
                # There may be no worker to send what other runs left.
                await pending_charges.send_due(self._store, self._home)
            elif self._is_kept:
                async with self._remote.exchange() as exchange:
                    await end_run(exchange, self._run_id)
        await self._remote.aclose()

    async def _ask(self, exchange: Exchange, request: HoldRequest) -> HoldDecision:
        try:
            verdict = await _hold(exchange, request)
        except Refusal as refusal:
            if refusal.code is not Code.NOT_OFFERED:
                raise
            return await _check_once(exchange, request)
        self._is_kept = verdict.stop is None
        return verdict

    async def _renew(self) -> Stop | None:
        if not self._is_kept:
            return None
        assert self._hold_request is not None
        try:
            async with self._remote.exchange() as exchange:
                return (await _hold(exchange, self._hold_request)).stop
        except Refusal as refusal:
            if refusal.code not in _SHUT_OUT:
                raise
            return Stop(str(refusal.code), f"Its ledger no longer takes this machine's key. {refusal}")

    def _not_now(self, code: str, message: str) -> NotNow:
        """Nothing tells us when another machine has room, so the longer a task has waited, the less often it asks."""
        now = self._store.now()
        waited = now - (self._task.occurrence_at or self._task.created_at)
        until = now + min(max(waited // 2, _SHORTEST_WAIT), _LONGEST_WAIT)
        return NotNow(code, message, parked_for=Parking.LEDGER, parked_until=until)


def _hold_request(tx: Tx, task: Task, run_id: str) -> HoldRequest:
    """What the claim has set aside on this machine."""
    hold = holds.get(tx, run_id)
    assert hold is not None
    subject = hold.subject
    return HoldRequest(
        run_id=run_id,
        name=agent_runs.find(tx, hold.project_id, run_id).name,
        provider=subject.provider,
        model=subject.model,
        tags=subject.tags,
        nanodollars=hold.nanodollars,
        is_exact=task.spec.budget_usd is not None,
    )


async def _hold(exchange: Exchange, request: HoldRequest) -> HoldDecision:
    answer = await exchange.send(ROUTES["ledger.hold_run"], {"wish": request})
    with malformed_as(Code.INVALID_BUDGET_CHECK_RESPONSE):
        return msgspec.convert(answer.data, HoldDecision)


class _Decision(msgspec.Struct):
    allowed: bool
    mode: str
    remaining_budget: float
    project_id: str


async def _check_once(exchange: Exchange, request: HoldRequest) -> HoldDecision:
    """Solwyn's API cannot hold an amount, but its check says how much is left."""
    provider = request.provider if request.provider in _PROBES else "openai"
    check = {"provider": provider, "model": _PROBES[provider], "agent_run_id": request.run_id, "tags": request.tags}
    answer = await exchange.send(ROUTES["budget_check"], check | {"estimated_input_tokens": 1})
    with malformed_as(Code.INVALID_BUDGET_CHECK_RESPONSE):
        decision = msgspec.convert(answer.data, _Decision)
    room = money.nanodollars(decision.remaining_budget) if decision.mode == "hard_deny" else request.nanodollars
    needed = funding.least(request.nanodollars, request.nanodollars, is_exact=request.is_exact)
    if decision.allowed and room >= needed:
        return HoldDecision(project_id=decision.project_id, cap=min(room, request.nanodollars))
    message = f"Its ledger has {money.in_words(room)} left, and it needs {money.in_words(needed)}."
    stop = Stop(NO_ROOM, message if decision.allowed else "Its ledger denied it.")
    return HoldDecision(project_id=decision.project_id, stop=stop)
