"""Admitting and charging the calls that go through a run's proxy.

A call is admitted only if its expected input fits under the run's ceiling. The ceiling is the run's own cap, or less if
a hard limit has less left. Whatever is in flight counts against it at its worst case. A call that does not fit waits
for those in flight, which usually cost far less. If it still does not fit, the run is stopped. So however many calls an
agent starts at once, only the last one that was admitted can take it past its cap.

The sum that the cap is checked against is kept here, in memory, from the replies themselves. It depends on no clock and
on nothing that the run can write. Charges go to the store in the background, so no reply waits for a commit. If the
worker is suspended, so is the proxy, and no call goes anywhere.
"""

import itertools
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NoReturn

import anyio
from msgspec.structs import replace

from shared.base.errors import Refusal
from shared.spend.pricing import list_prices
from shared.spend.usage import MOST_UNITS, Tokens
from shared.store import Store
from shared.tasks.endings import ModelCall
from shared.tasks.runs import metering
from shared.tasks.runs.metering import SpendAllowance, Stop
from shared.tasks.spec import Spec
from worker.base.failure import Failure
from worker.base.stop_switch import StopSwitch
from worker.proxy.apis.base import CallRefused, ModelReply, ModelRequest, RefusalKind
from worker.spend import call_log
from worker.spend.estimates import Estimator
from worker.spend.meter import failure_of

_STORE_RETRY_SECONDS = 1
# Calls that cost nothing do not use the cap up, so this bounds what a loop of them can add to the store.
_MAX_CALLS = 100_000
_TOO_MANY_CALLS = Stop("too_many_calls", f"It has made {_MAX_CALLS:,} calls to its model.")


class RunBudget:
    def __init__(
        self, store: Store, run_id: str, spec: Spec, allowance: SpendAllowance, log: Path, stop_switch: StopSwitch
    ) -> None:
        # Every call that has ended.
        self.calls: list[ModelCall] = []
        # Why a call was refused, if one was.
        self.refusal: Failure | None = None
        self._store = store
        self._run_id = run_id
        self._provider = spec.priced_as
        self._has_own_budget = spec.budget_usd is not None
        self._allowance = allowance
        self._log = log
        self._stop_switch = stop_switch
        self._estimator = Estimator()
        self._numbers = itertools.count(1)
        self._spent = 0
        # The most that each call in flight may cost, by its id.
        self._in_flight: dict[str, int] = {}
        self._admitting = anyio.Lock(fast_acquire=True)
        self._call_ended = anyio.Event()

    @asynccontextmanager
    async def metering(self, request: ModelRequest, reply: ModelReply) -> AsyncIterator[None]:
        if request.model is None:
            yield
            return
        call = await self._admit(request, request.model)
        is_unanswered = False
        try:
            yield
        except CallRefused:
            is_unanswered = True
            raise
        finally:
            self._settle(call, request, reply, is_unanswered=is_unanswered)

    async def keep_charging(self) -> NoReturn:
        """Write each call to the ledger once it has ended. The run's ending charges any that this has not."""
        charged = 0
        while True:
            if charged == len(self.calls):
                await self._call_ended.wait()
            uncharged = self.calls[charged:]
            try:
                await self._store.write(metering.charge, self._run_id, uncharged, self._has_own_budget)
            except Refusal:
                await anyio.sleep(_STORE_RETRY_SECONDS)
            else:
                charged += len(uncharged)

    async def _admit(self, request: ModelRequest, model: str) -> ModelCall:
        async with self._admitting:
            call = ModelCall(f"call {next(self._numbers)}", model, Tokens(), request.service_tier)
            while True:
                # This is taken before the look at the store, so that a call which ends meanwhile is not missed.
                call_ended = self._call_ended
                stop = await self._reason_to_refuse(call, request)
                if stop is None:
                    break
                if not self._in_flight and not call_ended.is_set():
                    self._stop_switch.pull(failure_of(stop))
                    self.refusal = self._stop_switch.reason
                    raise CallRefused(RefusalKind.STOP, f"Solar stopped this run. {stop.message}")
                await call_ended.wait()
            self._in_flight[call.id] = self._price(replace(call, tokens=self._estimator.at_most(request))) or 0
        # If the worker dies before the reply, this is what the call is charged.
        call_log.append(self._log, [replace(call, tokens=self._estimator.for_broken_call(request, None, 0))])
        return call

    async def _reason_to_refuse(self, call: ModelCall, request: ModelRequest) -> Stop | None:
        if self._stop_switch.reason is not None:
            return Stop(self._stop_switch.reason.code, self._stop_switch.reason.message)
        if len(self.calls) >= _MAX_CALLS:
            return _TOO_MANY_CALLS
        try:
            ceiling = await self._store.read_inline(
                metering.ceiling_for_call,
                self._run_id,
                call.model,
                self._is_priced(call),
                self._has_own_budget,
                self._store.now(),
            )
        except Refusal as refusal:
            raise CallRefused(RefusalKind.UNAVAILABLE, f"Solar cannot check the budget. {refusal}") from None
        expected = self._price(replace(call, tokens=self._estimator.before_call(request))) or 0
        committed = self._spent + sum(self._in_flight.values())
        return None if committed + max(1, expected) <= ceiling.nanodollars else ceiling.stop

    def _settle(self, call: ModelCall, request: ModelRequest, reply: ModelReply, *, is_unanswered: bool) -> None:
        seconds = 0 if reply.sent_at is None else time.monotonic() - reply.sent_at
        was_rejected = reply.status is not None and not reply.has_succeeded
        if reply.sent_at is None or was_rejected or is_unanswered:
            call = replace(call, has_failed=True)
        elif reply.is_usage_final and reply.tokens is not None:
            self._estimator.learn(request, reply.tokens)
            call = replace(call, tokens=reply.tokens, service_tier=reply.service_tier)
        else:
            estimate = self._estimator.for_broken_call(request, reply, seconds)
            call = replace(call, tokens=estimate, has_failed=not reply.has_ended)
        # A vendor may answer with another model than the alias that was asked for. A gateway may answer with any name.
        if reply.model is not None and self._is_priced(replace(call, model=reply.model)):
            call = replace(call, model=reply.model)
        ended = [replace(call, latency_ms=round(seconds * 1000, 3))]
        if reply.searches and not was_rejected and not is_unanswered:
            searches = min(reply.searches, MOST_UNITS)
            ended.append(ModelCall(f"{call.id} search", list_prices.search_of(call.model), Tokens(), searches=searches))

        call_log.append(self._log, ended)
        self.calls += ended
        self._spent += sum(self._price(each) or 0 for each in ended)
        del self._in_flight[call.id]
        self._call_ended.set()
        self._call_ended = anyio.Event()

    def _is_priced(self, call: ModelCall) -> bool:
        return self._price(replace(call, tokens=Tokens(input_tokens=1, output_tokens=1))) is not None

    def _price(self, call: ModelCall) -> int | None:
        return metering.price(self._provider, self._allowance.own_prices, call, self._store.now())
