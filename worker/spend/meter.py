"""Charging an agent's calls as it makes them, and stopping it when it may make no more."""

from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from shared.base.errors import Refusal
from shared.spend.usage import Tokens
from shared.store import Store
from shared.tasks.endings import ModelCall
from shared.tasks.runs import metering, runs
from shared.tasks.runs.metering import SpendAllowance, Stop
from shared.tasks.runs.runs import Claim
from worker.base.failure import Failure
from worker.base.stop_switch import StopSwitch
from worker.providers import usage
from worker.providers.base import Provider
from worker.spend.tail import TranscriptReader

_LOOK_SECONDS = 0.1
# When the next few calls could reach the cap, it is watched closely enough to stop the agent before it makes another.
_CLOSE_LOOK_SECONDS = 0.005
_CALLS_OF_WARNING = 10
_STORE_PATIENCE_SECONDS = 1
# By then a CLI that keeps a transcript has long since opened it.
_STEPS_UNCOUNTED = 3


class Meter:
    def __init__(
        self, store: Store, claim: Claim, terms: SpendAllowance, provider: Provider, root: Path | None
    ) -> None:
        self._store = store
        self._claim = claim
        self._terms = terms
        self._provider = provider
        started_at = terms.started_at - store.skew()  # Transcripts go by this machine's clock.
        self._tail = TranscriptReader(provider.transcripts, root, started_at) if provider.transcripts and root else None
        self._uncharged: list[ModelCall] = []
        self._is_noted = False
        is_strict = terms.is_strict or provider.task.spec.budget_usd is not None
        self._must_be_counted = is_strict and bool(terms.own_prices or not provider.caps_itself)

    async def follow(self, stop_switch: StopSwitch) -> None:
        """The cap goes by a count of our own, so it holds even while the store takes no writes."""
        left, dearest = self._terms.cap, 0
        while self._tail is not None:
            await anyio.sleep(_CLOSE_LOOK_SECONDS if left <= _CALLS_OF_WARNING * dearest else _LOOK_SECONDS)
            if (conversation_id := self._provider.conversation_id) is None:
                continue
            if calls := await anyio.to_thread.run_sync(self._tail.read, conversation_id):
                self._uncharged += calls
                name, own_prices, now = self._provider.task.spec.provider, self._terms.own_prices, self._store.now()
                cost = sum(metering.price(name, own_prices, call, now) or 0 for call in calls)
                left, dearest = left - cost, max(dearest, cost // len(calls))
                if left <= 0:
                    stop_switch.pull(failure_of(metering.at_cap(self._terms.cap)))
            if not self._tail.is_found and self._must_be_counted and self._provider.steps >= _STEPS_UNCOUNTED:
                stop_switch.pull(failure_of(metering.UNCOUNTED))
            with anyio.move_on_after(_STORE_PATIENCE_SECONDS), suppress(Refusal):
                await self._write(stop_switch)

    async def account(self, *, was_stopped: bool) -> list[ModelCall] | None:
        """Every call of the run, once its processes are gone. None if it may have made some, and left no account."""
        provider, tail = self._provider, self._tail
        if tail and provider.conversation_id:
            await anyio.to_thread.run_sync(lambda: tail.read(provider.conversation_id or "", is_last=True))
        calls = list(tail.calls.values()) if tail else []
        if provider.totals is not None or calls:
            return calls + _beyond(calls, provider.totals or [])
        # A CLI that keeps transcripts names its conversation, and opens the file, before its first call.
        may_have_called = was_stopped and (tail is None or bool(provider.conversation_id and not tail.is_found))
        return None if provider.has_worked or may_have_called else []

    async def _write(self, stop_switch: StopSwitch) -> None:
        if not self._is_noted and (checkpoint := self._provider.checkpoint):
            # After a crash, this is what leads to the transcript.
            await self._store.write(runs.note_progress, self._claim, checkpoint)
            self._is_noted = True
        if self._uncharged:
            has_own_budget = self._provider.task.spec.budget_usd is not None
            stop = await self._store.write(metering.charge, self._claim.run_id, [*self._uncharged], has_own_budget)
            self._uncharged.clear()
            if stop is not None:
                stop_switch.pull(failure_of(stop))


def failure_of(stop: Stop) -> Failure:
    return Failure(stop.code, stop.message)


def _beyond(calls: list[ModelCall], totals: list[ModelCall]) -> list[ModelCall]:
    """What a CLI's own totals have and its transcripts lack, such as the calls that route a prompt or compact it.

    The two may name a model differently, so no more is added than the totals exceed the calls by as a whole.
    """
    lacking = _less(_buckets(totals), _buckets(calls))
    rest = []
    for number, total in enumerate(totals):
        model = calls[-1].model if calls and total.model == metering.UNKNOWN_MODEL else total.model
        seen = _buckets([call for call in calls if call.model == model])
        share = list(map(min, lacking, _less(_buckets([total]), seen)))
        lacking = _less(lacking, share)
        if any(share):
            fresh, read, written_5m, written_1h, output = share
            used = usage.tokens(fresh, read, written_5m + written_1h, output, written_1h=written_1h)
            rest.append(replace(total, id=f"total {number}", model=model, tokens=used, is_total=True))
    return rest


def _buckets(calls: list[ModelCall]) -> list[int]:
    def of(used: Tokens) -> tuple[int, ...]:
        written = (used.cache_creation_5m_tokens, used.cache_creation_1h_tokens)
        fed = used.tool_use_input_tokens  # Gemini's totals cannot tell these from output.
        return used.input_tokens - used.cache_tokens - fed, used.cached_input_tokens, *written, used.output_tokens + fed

    return [sum(bucket) for bucket in zip(of(Tokens()), *(of(call.tokens) for call in calls), strict=True)]


def _less(counts: list[int], others: list[int]) -> list[int]:
    return [max(0, count - other) for count, other in zip(counts, others, strict=True)]
