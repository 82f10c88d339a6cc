"""The pipeline's way to a remote ledger."""

import msgspec

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations.kinds import AnyOperation, Authority
from gateway.pipeline.remote import reads, writes
from gateway.pipeline.remote.forwarded_call import ForwardedCall
from gateway.pipeline.trace import REPLAYED, Trace
from shared.base import ids
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.installation.home import Home
from shared.records import journal
from shared.records.journal import JournalKey
from shared.spend.remote.client import LedgerClient
from shared.store import Store, Tx


class Forwarder:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store
        self._servers: dict[str, LedgerClient] = {}

    async def send(self, url: str, operation: AnyOperation, args: Arguments, call: Call, trace: Trace) -> bytes | str:
        if operation.authority is Authority.READ:
            return msgspec.json.encode(await reads.read(await self._forwarded_call(url, call, trace), operation, args))
        is_given = trace.operation_id is not None
        call.operation_id = trace.operation_id = trace.operation_id or ids.ordered_id()
        if is_given and not args.follows_up and (data := await self._replay(call, trace)):
            return data
        forwarded = await self._forwarded_call(url, call, trace)
        result = await writes.write(forwarded, operation, args)
        data = as_json(result)
        if not forwarded.is_journalled and not args.follows_up:
            writes.note(forwarded, result)
            await self._store.write(journal.record, _journal_key(call, trace), data)
        trace.recovery = None
        return data

    async def recover(self, url: str, operation: AnyOperation, call: Call, trace: Trace) -> bytes | str:
        if data := await self._replay(call, trace):
            return data
        try:
            result = await writes.recover(await self._forwarded_call(url, call, trace), operation)
        except Refusal as refusal:
            raise (Refusal(Code.OPERATION_NOT_FOUND) if refusal.code is Code.NOT_OFFERED else refusal) from None
        trace.decision, trace.recovery = REPLAYED, None
        return msgspec.json.encode(result)

    async def aclose(self) -> None:
        for server in self._servers.values():
            await server.aclose()

    async def _forwarded_call(self, url: str, call: Call, trace: Trace) -> ForwardedCall:
        if url not in self._servers:
            self._servers[url] = LedgerClient(self._home, url)
        return ForwardedCall(await self._servers[url].exchange(), self._store, call, trace)

    async def _replay(self, call: Call, trace: Trace) -> str | None:
        """What our own journal has, of a server that keeps none."""
        entry = await self._store.read_inline(_look_up, _journal_key(call, trace), call)
        if entry is None:
            return None
        trace.decision = REPLAYED
        return entry.data_json


def _look_up(tx: Tx, journal_key: JournalKey, call: Call) -> journal.JournalEntry | None:
    scope = journal.scope_of(tx, journal_key.operation_id, call.caller.own_visibility, call.now)
    return journal.look_up(tx, msgspec.structs.replace(journal_key, scope=scope), call.now)


def _journal_key(call: Call, trace: Trace) -> JournalKey:
    assert trace.operation_id is not None
    return JournalKey(call.caller.workspace, trace.operation_id, trace.operation, trace.call_digest)
