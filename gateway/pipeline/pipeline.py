"""The one path that every call takes, whichever front end it came through.

A call is looked up for its caller's role, admitted to a lane under its deadline, and decoded against a closed schema. A
read then runs and is audited. A write or an effect goes through the gate (`writes_and_effects`, `gate`). If a remote
ledger is configured, a spend operation is sent there instead (`remote`). Whatever happens, `replies` makes an envelope
of it.
"""

import logging
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, Any

import anyio
import msgspec

from gateway.calls import arguments
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call, Caller, Request
from gateway.calls.envelope import Reply
from gateway.operations import registry
from gateway.operations.fields import OperationId
from gateway.operations.kinds import AnyOperation, Args, Change, Effect, Input, Operation, Read, Write
from gateway.pipeline import nesting, replays, replies, writes_and_effects
from gateway.pipeline.gate import Attempt
from gateway.pipeline.lanes import Lane
from gateway.pipeline.live_workers import LiveWorkers
from gateway.pipeline.trace import REPLAYED, AuditBuffer, Trace
from gateway.pipeline.workspace_registration import WorkspaceRegistration
from shared.base import ids, limits
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.installation.config import Config, ConfigFile
from shared.installation.home import Home
from shared.installation.providers import AGENTS, AgentName
from shared.processes import locks
from shared.records import audit, journal
from shared.records.journal import JournalKey
from shared.spend import projects
from shared.spend.pricing import list_prices
from shared.store import Store, open_store

if TYPE_CHECKING:
    from gateway.pipeline.remote import Forwarder

log = logging.getLogger(__name__)

# How long a reply, or an exit, waits for the audit while another process holds the write lock.
_AUDIT_WAIT_SECONDS = 0.5


class _GivenId(Arguments, frozen=True):
    operation_id: OperationId


class Pipeline:
    def __init__(self, home: Home, store: Store, caller: Caller) -> None:
        self.audit = AuditBuffer(store)
        self._home = home
        self._store = store
        self._caller = caller
        self._config = ConfigFile(home.config)
        self._live_workers = LiveWorkers(store)
        self._workspace_registration = WorkspaceRegistration(store, caller)
        self._lanes = {
            "calls": Lane(limits.CALLS_AT_ONCE),
            "waits": Lane(limits.WAITS_AT_ONCE),
            "forms": Lane(limits.CALLS_AT_ONCE),
        }
        # This is looked up once. A run is on record before its first instruction, so it never turns true later.
        self._is_nested: bool | None = None
        self._forwarder: Forwarder | None = None

    @property
    def caller(self) -> Caller:
        """Who a request speaks for, unless it names another caller."""
        return self._caller

    async def call(self, request: Request) -> Reply:
        """Answer a request. Whatever goes wrong is in the envelope; only cancellation is raised."""
        caller = request.caller or self._caller
        operation = registry.find(request.operation, caller.role)
        if operation is None:
            return self.refuse("solar_execute", Refusal(Code.UNKNOWN_OPERATION))
        trace = Trace(ids.ordered_id(), caller, operation.name)
        try:
            # The id is read first, so that a reply has it whichever limit the call then meets.
            trace.operation_id = _given_id(operation, request)
            with anyio.move_on_after(operation.deadline_seconds):
                async with self._lanes[operation.lane]:
                    data_json = await self._run(operation, request, trace)
                return replies.success(operation, request, trace, data_json)
            raise Refusal(Code.OPERATION_DEADLINE)
        except Refusal as raised:
            refusal = raised
        except Exception:
            log.exception("%s failed, trace_id %s", operation.name, trace.id)
            refusal = Refusal(Code.OPERATION_FAILED)
        except BaseException:
            self._audit(trace, "cancelled")
            raise
        self._audit(trace, str(refusal.code))
        if isinstance(operation, Change) and refusal.code is not Code.SERVICE_BUSY:
            await self._flush_audit()
        return replies.failure(operation.schema, trace, refusal)

    def refuse(self, tool: str, refusal: Refusal, data: object = None) -> Reply:
        """Answer and audit a call that named no operation. `tool` must be a name of ours, not the caller's text."""
        trace = Trace(ids.ordered_id(), self._caller, tool, partial_result=data)
        self._audit(trace, str(refusal.code))
        return replies.failure(tool, trace, refusal)

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._flush_audit()
        if self._forwarder is not None:
            await self._forwarder.aclose()

    async def _run(self, operation: AnyOperation, request: Request, trace: Trace) -> bytes | str:
        call = Call(
            served=await self._live_workers.served(),
            machine=self._home.machine,
            now=self._store.now(),
            actor=f"{trace.caller.channel}:{operation.name}",
            trace_id=trace.id,
            worker_running=locks.is_held(self._home.worker_lock),
            caller=trace.caller,
            home=self._home,
            loaded_config=self._load_config(),
            progress=request.progress,
        )
        if operation.is_forwarded and not request.embedded:
            url = call.api_url
            if url is not None:
                return await self._forward(url, operation, request, call, trace)
        if isinstance(operation, Read):
            return await self._read(operation, request, call, trace)
        try:
            if request.recover_only:
                return await self._recover(operation, request, call, trace)
            return await self._change(operation, request, call, trace)
        except replays.EffectNotEnded as effect:
            trace.decision = REPLAYED
            data_json = await writes_and_effects.find_outcome(self._store, operation, effect, call)
        self._audit(trace, audit.OK)
        return data_json

    async def _read(self, operation: Read[Args], request: Request, call: Call, trace: Trace) -> bytes:
        await self._workspace_registration.before_read()
        args = _decode(operation, request, trace, call.caller.workspace)
        trace.decision = operation.authority.audit_decision
        if operation.reads_audit:
            await self._flush_audit()
        result = await operation.run(self._store, args, call)
        trace.name_task_in(result)
        self.audit.add_attended(call.attended)
        if not request.is_repeat:
            self._audit(trace, audit.OK)
        return msgspec.json.encode(result)

    async def _recover(self, operation: Change[Args, Input], request: Request, call: Call, trace: Trace) -> str:
        assert trace.operation_id is not None
        await self._workspace_registration.before_read()
        scope = await self._journal_scope(operation, call)
        args = _decode(operation, request, trace, scope) if request.arguments else None
        journal_key = JournalKey(scope, trace.operation_id, operation.name, trace.call_digest)
        data_json = await self._store.read(replays.recover, operation, journal_key, args, call)
        trace.decision = REPLAYED
        self._audit(trace, operation.audit_outcome(data_json))
        return data_json

    async def _change(
        self, operation: Write[Args, Input] | Effect[Args, Input, Any], request: Request, call: Call, trace: Trace
    ) -> str:
        scope = await self._journal_scope(operation, call)
        args = _decode(operation, request, trace, scope)
        await self._refuse_if_nested()
        if operation.is_in_ledger:
            await list_prices.load()
        else:
            await self._workspace_registration.before_write()
        # The id of a follow-up names the earlier call that it adds to, so the follow-up is journalled under a new one.
        given_id = None if args.follows_up else trace.operation_id
        journal_key = JournalKey(scope, given_id or ids.ordered_id(), operation.name, trace.call_digest)
        trace.operation_id = trace.operation_id or journal_key.operation_id
        call.operation_id = trace.operation_id
        attempt = Attempt(
            arguments=args,
            call=call,
            trace=trace,
            journal_key=journal_key,
            is_id_new=given_id is None,
            approval_id=request.approval_id,
            answer=request.answer,
            has_forms=request.has_forms,
        )
        if isinstance(operation, Effect):
            return await writes_and_effects.effect(self._store, operation, args, attempt, request)
        return await writes_and_effects.write(self._store, operation, args, attempt, request)

    async def _forward(
        self, url: str, operation: AnyOperation, request: Request, call: Call, trace: Trace
    ) -> bytes | str:
        if self._forwarder is None:
            # This loads the HTTP client, which an embedded ledger does without.
            from gateway.pipeline.remote import Forwarder

            self._forwarder = Forwarder(self._home, self._store)
        if request.recover_only:
            if request.arguments:
                _decode(operation, request, trace, url)
            data_json = await self._forwarder.recover(url, operation, call, trace)
        else:
            args = _decode(operation, request, trace, url)
            if isinstance(operation, Change):
                await self._refuse_if_nested()
            trace.decision = operation.authority.audit_decision
            data_json = await self._forwarder.send(url, operation, args, call, trace)
        if not request.is_repeat:
            self._audit(trace, operation.audit_outcome(data_json))
        return data_json

    async def _journal_scope(self, operation: Change[Args, Input], call: Call) -> str:
        """Return what the call's operation id belongs to: its project or its workspace."""
        if not operation.is_in_ledger:
            return call.caller.workspace
        project = await self._store.read_inline(projects.get, call.project)
        return project.id

    async def _refuse_if_nested(self) -> None:
        if self._is_nested is None:
            self._is_nested = await nesting.descends_from_a_run(self._store)
        if self._is_nested:
            raise Refusal(Code.NESTED_CALLER)

    def agents(self) -> tuple[AgentName, ...]:
        """Return the agents that a task may name. While `config.toml` has a mistake, those are the built-in ones."""
        config = self._load_config()
        return AGENTS if isinstance(config, Refusal) else config.agents

    def _load_config(self) -> Config | Refusal:
        try:
            return self._config.current()
        except Refusal as refusal:
            return refusal

    def _audit(self, trace: Trace, outcome: str) -> None:
        self.audit.add(trace.entry(outcome, self._store.now()))

    async def _flush_audit(self) -> None:
        with anyio.move_on_after(_AUDIT_WAIT_SECONDS):
            await self.audit.flush()


def _given_id(operation: AnyOperation, request: Request) -> str | None:
    """Return the operation id that the caller sent. That of a read is ignored."""
    is_read = isinstance(operation, Read)
    if request.recover_only and is_read:
        raise arguments.invalid("recover_only", "only for an operation that changes something.")
    if request.recover_only and request.operation_id is None:
        raise arguments.invalid("operation_id", "required with recover_only. operation.list shows recent ids.")
    if request.operation_id is None or is_read:
        return None
    return arguments.decode({"operation_id": request.operation_id}, _GivenId, root="").operation_id.lower()


def _decode(operation: Operation[Args], request: Request, trace: Trace, scope: str) -> Args:
    """Decode the call's arguments, and put their digest and their task in its trace."""
    args = arguments.decode(request.arguments, operation.arguments)
    trace.call_digest = journal.call_digest(operation.name, args, scope)
    trace.name_task_asked_for(args)
    return args


@asynccontextmanager
async def open_pipeline(home: Home, caller: Caller) -> AsyncIterator[Pipeline]:
    async with open_store(home) as store, serve_pipeline(home, store, caller) as pipeline:
        yield pipeline


@asynccontextmanager
async def serve_pipeline(home: Home, store: Store, caller: Caller) -> AsyncIterator[Pipeline]:
    async with aclosing(Pipeline(home, store, caller)) as pipeline, background() as tasks:
        tasks.start_soon(pipeline.audit.serve)
        yield pipeline
