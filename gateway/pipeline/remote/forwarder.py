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
        self._clients: dict[str, LedgerClient] = {}

    async def send(self, url: str, operation: AnyOperation, args: Arguments, call: Call, trace: Trace) -> bytes | str:
        """Return the remote ledger's result as JSON. A change is journalled here if the server does not journal it."""
        if operation.authority is Authority.READ:
            forwarded = await self._forwarded_call(url, call, trace)
            return msgspec.json.encode(await reads.read(forwarded, operation, args))
        has_given_id = trace.operation_id is not None
        trace.operation_id = trace.operation_id or ids.ordered_id()
        call.operation_id = trace.operation_id
        if has_given_id and not args.follows_up:
            replayed = await self._replay(call, trace)
            if replayed:
                return replayed
        forwarded = await self._forwarded_call(url, call, trace)
        result = await writes.write(forwarded, operation, args)
        data_json = as_json(result)
        if not forwarded.is_journalled and not args.follows_up:
            writes.keep_partial_result(forwarded, result)
            await self._store.write(journal.record, _journal_key(call, trace), data_json)
        trace.recovery = None
        return data_json

    async def recover(self, url: str, operation: AnyOperation, call: Call, trace: Trace) -> bytes | str:
        """Answer `recover_only` from the local journal, or else from the server's."""
        replayed = await self._replay(call, trace)
        if replayed:
            return replayed
        try:
            forwarded = await self._forwarded_call(url, call, trace)
            result = await writes.recover(forwarded, operation)
        except Refusal as refusal:
            if refusal.code is Code.NOT_OFFERED:
                raise Refusal(Code.OPERATION_NOT_FOUND) from None
            raise refusal from None
        trace.decision = REPLAYED
        trace.recovery = None
        return msgspec.json.encode(result)

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()

    async def _forwarded_call(self, url: str, call: Call, trace: Trace) -> ForwardedCall:
        if url not in self._clients:
            self._clients[url] = LedgerClient(self._home, url)
        exchange = await self._clients[url].exchange()
        return ForwardedCall(exchange, self._store, call, trace)

    async def _replay(self, call: Call, trace: Trace) -> str | None:
        """Return the call's result from the local journal, which stands in for a server that keeps no journal."""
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
