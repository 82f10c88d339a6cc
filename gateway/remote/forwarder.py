"""The pipeline's way to a remote ledger."""

import msgspec

from gateway.arguments import Arguments
from gateway.call import Call
from gateway.operations import Authority, Operation
from gateway.remote import reads, writes
from gateway.remote.errand import Errand
from gateway.trace import REPLAYED, Trace
from shared import ids, journal
from shared.errors import Code, Refusal
from shared.home import Home
from shared.journal import Ticket
from shared.remote.client import Server
from shared.store import Store, Tx
from shared.values import as_json


class Forwarder:
    def __init__(self, home: Home, store: Store) -> None:
        self._home = home
        self._store = store
        self._servers: dict[str, Server] = {}

    async def send(self, url: str, operation: Operation, args: Arguments, call: Call, trace: Trace) -> bytes | str:
        if operation.authority is Authority.READ:
            return msgspec.json.encode(await reads.read(await self._errand(url, call, trace), operation, args))
        is_given = trace.operation_id is not None
        call.operation_id = trace.operation_id = trace.operation_id or ids.ordered_id()
        if is_given and not args.follows_up and (data := await self._replay(call, trace)):
            return data
        errand = await self._errand(url, call, trace)
        result = await writes.write(errand, operation, args)
        data = as_json(result)
        if not errand.is_journalled and not args.follows_up:
            writes.note(errand, result)
            await self._store.write(journal.record, _ticket(call, trace), data)
        trace.known = None
        return data

    async def recover(self, url: str, operation: Operation, call: Call, trace: Trace) -> bytes | str:
        if data := await self._replay(call, trace):
            return data
        try:
            result = await writes.recover(await self._errand(url, call, trace), operation)
        except Refusal as refusal:
            raise (Refusal(Code.OPERATION_NOT_FOUND) if refusal.code is Code.NOT_OFFERED else refusal) from None
        trace.decision, trace.known = REPLAYED, None
        return msgspec.json.encode(result)

    async def aclose(self) -> None:
        for server in self._servers.values():
            await server.aclose()

    async def _errand(self, url: str, call: Call, trace: Trace) -> Errand:
        if url not in self._servers:
            self._servers[url] = Server(self._home, url)
        return Errand(await self._servers[url].exchange(), self._store, call, trace)

    async def _replay(self, call: Call, trace: Trace) -> str | None:
        """What our own journal has, of a server that keeps none."""
        entry = await self._store.glance(_look_up, _ticket(call, trace), call)
        if entry is None:
            return None
        trace.decision = REPLAYED
        return entry.data_json


def _look_up(tx: Tx, ticket: Ticket, call: Call) -> journal.Entry | None:
    scope = journal.scope_of(tx, ticket.operation_id, call.caller.own_visibility, call.now)
    return journal.look_up(tx, msgspec.structs.replace(ticket, scope=scope), call.now)


def _ticket(call: Call, trace: Trace) -> Ticket:
    assert trace.operation_id is not None
    return Ticket(call.caller.workspace, trace.operation_id, trace.operation, trace.call_digest)
