"""Charging an agent's calls as it makes them, and stopping it when it may make no more.

A run begins with a hold on the ledger, and the amount held is its cap. The agent's CLI calls its model directly, so the
meter learns of each call afterwards, from the transcripts that the CLI writes. A run can therefore pass its cap, by the
calls that were under way when it reached it.

While the agent works, `Meter.follow` polls the transcripts and does two things with each new call. It prices the call
and takes that from the cap in memory, so the cap holds even while the store takes no writes. It also charges the call
to the ledger, which answers whether any other limit now stops the run. Charges that the store does not take are tried
again at the next poll. If a run must stay under its cap and its transcript never appears, the run is stopped, unless
its CLI enforces the cap itself.

Once the run's processes are gone, `Meter.account` lists every call, to be stored with the run's ending. The ledger
knows each call by its id, so none is charged twice. A CLI also reports totals at its end, and those can include calls
that no transcript has, so the difference is added to the list. If the agent may have made calls and left neither
transcript nor totals, there is no list, and the ledger charges the rest of the hold.
"""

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
from worker.base import usage
from worker.base.failure import Failure
from worker.base.stop_switch import StopSwitch
from worker.providers.base import Provider
from worker.spend.transcript_reader import TranscriptReader

_POLL_SECONDS = 0.1
# When this many more calls could reach the cap, the meter polls fast enough to stop the agent before its next call.
_NEAR_CAP_CALLS = 10
_NEAR_CAP_POLL_SECONDS = 0.005
_STORE_PATIENCE_SECONDS = 1
# After this many steps, a CLI that keeps a transcript has long since opened it.
_MOST_STEPS_WITHOUT_TRANSCRIPT = 3


class Meter:
    """Counts and charges the model calls of one turn of a run.

    `root` is the folder that holds the CLI's transcripts.
    """

    def __init__(
        self,
        store: Store,
        claim: Claim,
        allowance: SpendAllowance,
        provider: Provider,
        root: Path | None,
        turn: int = 0,
    ) -> None:
        self._store = store
        self._claim = claim
        self._allowance = allowance
        self._provider = provider
        self._turn = turn
        # The times in a transcript are by this machine's clock.
        started_at = (store.now() if turn else allowance.started_at) - store.skew()
        self._reader: TranscriptReader | None = None
        if provider.transcripts and root:
            self._reader = TranscriptReader(provider.transcripts, root, started_at)
        self._uncharged: list[ModelCall] = []
        self._is_checkpoint_stored = False
        is_strict = allowance.is_strict or provider.task.spec.budget_usd is not None
        # A CLI does not know the owner's own prices, so it cannot enforce a cap that is reckoned in them.
        cli_enforces_cap = provider.caps_itself and not allowance.own_prices
        self._must_be_counted = is_strict and not cli_enforces_cap

    async def follow(self, stop_switch: StopSwitch) -> None:
        """Charge each call as it ends, and pull the switch when the run must stop. This goes on until cancelled."""
        remaining = self._allowance.room
        highest_call_cost = 0
        while self._reader is not None:
            is_near_cap = remaining <= _NEAR_CAP_CALLS * highest_call_cost
            await anyio.sleep(_NEAR_CAP_POLL_SECONDS if is_near_cap else _POLL_SECONDS)
            conversation_id = self._provider.conversation_id
            if conversation_id is None:
                continue
            calls = await anyio.to_thread.run_sync(self._reader.read, conversation_id)
            if calls:
                self._uncharged += calls
                cost = self._price(calls)
                remaining -= cost
                highest_call_cost = max(highest_call_cost, cost // len(calls))
                if remaining <= 0:
                    stop_switch.pull(failure_of(metering.stop_at_cap(self._allowance.cap)))
            if (
                not self._reader.is_found
                and self._must_be_counted
                and self._provider.steps >= _MOST_STEPS_WITHOUT_TRANSCRIPT
            ):
                stop_switch.pull(failure_of(metering.UNCOUNTED))
            with anyio.move_on_after(_STORE_PATIENCE_SECONDS), suppress(Refusal):
                await self._write_to_store(stop_switch)

    async def account(self, *, was_stopped: bool) -> list[ModelCall] | None:
        """Return every call of the run, or None if it may have made calls and left no record of them.

        Call this once the run's processes are gone.
        """
        provider = self._provider
        reader = self._reader
        if reader and provider.conversation_id:
            await anyio.to_thread.run_sync(lambda: reader.read(provider.conversation_id or "", is_last=True))
        calls = list(reader.calls.values()) if reader else []
        if provider.totals is not None or calls:
            return calls + _usage_missing_from_calls(calls, provider.totals or [], self._turn)
        if provider.has_worked:
            return None
        if not was_stopped:
            return []
        if reader is None:
            return None
        # A CLI that keeps transcripts names its conversation, and opens the file, before its first call.
        is_transcript_missing = provider.conversation_id and not reader.is_found
        return None if is_transcript_missing else []

    def _price(self, calls: list[ModelCall]) -> int:
        """Return what the calls cost, in nano-dollars. A call whose model has no price counts as nothing."""
        provider_name = self._provider.task.spec.priced_as
        now = self._store.now()
        return sum(metering.price(provider_name, self._allowance.own_prices, call, now) or 0 for call in calls)

    async def _write_to_store(self, stop_switch: StopSwitch) -> None:
        checkpoint = self._provider.checkpoint
        if checkpoint and not self._is_checkpoint_stored:
            # After a crash, recovery finds the transcript by the conversation id in this checkpoint.
            await self._store.write(runs.record_progress, self._claim, checkpoint)
            self._is_checkpoint_stored = True
        if self._uncharged:
            has_own_budget = self._provider.task.spec.budget_usd is not None
            stop = await self._store.write(metering.charge, self._claim.run_id, [*self._uncharged], has_own_budget)
            self._uncharged.clear()
            if stop is not None:
                stop_switch.pull(failure_of(stop))


def failure_of(stop: Stop) -> Failure:
    return Failure(stop.code, stop.message)


def _usage_missing_from_calls(calls: list[ModelCall], totals: list[ModelCall], turn: int) -> list[ModelCall]:
    """Return the usage that a CLI's totals have and its transcripts lack, such as calls that route or compact a prompt.

    Totals and transcripts may name a model differently. So that no call counts twice, the usage that is added for all
    models together is at most the amount by which the totals exceed the calls.
    """
    missing = _subtract(_sum_buckets(totals), _sum_buckets(calls))
    extra_calls = []
    for number, total in enumerate(totals):
        model = calls[-1].model if calls and total.model == metering.UNKNOWN_MODEL else total.model
        seen = _sum_buckets([call for call in calls if call.model == model])
        missing_for_model = _subtract(_sum_buckets([total]), seen)
        share = list(map(min, missing, missing_for_model))
        missing = _subtract(missing, share)
        if any(share):
            fresh, read, written_5m, written_1h, output = share
            used = usage.tokens(fresh, read, written_5m + written_1h, output, written_1h=written_1h)
            extra_calls.append(replace(total, id=f"total {turn}.{number}", model=model, tokens=used, is_total=True))
    return extra_calls


def _sum_buckets(calls: list[ModelCall]) -> list[int]:
    """Sum the calls' tokens into five counts that do not overlap, in the order of `_split_into_buckets`."""
    rows = [_split_into_buckets(Tokens()), *(_split_into_buckets(call.tokens) for call in calls)]
    return [sum(column) for column in zip(*rows, strict=True)]


def _split_into_buckets(used: Tokens) -> tuple[int, ...]:
    # What Gemini's own tools fed it counts as output here, because its totals cannot tell the two apart.
    fresh = used.input_tokens - used.cache_tokens - used.tool_use_input_tokens
    output = used.output_tokens + used.tool_use_input_tokens
    return fresh, used.cached_input_tokens, used.cache_creation_5m_tokens, used.cache_creation_1h_tokens, output


def _subtract(counts: list[int], others: list[int]) -> list[int]:
    """Subtract bucket by bucket, never going below zero."""
    return [max(0, count - other) for count, other in zip(counts, others, strict=True)]
