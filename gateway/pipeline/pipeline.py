"""The one path that every call takes: admit, validate, authenticate, run, audit, answer."""

import logging
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import msgspec
from msgspec import Raw

from gateway import operations
from gateway.calls import arguments
from gateway.calls.arguments import Arguments
from gateway.calls.call import Call, Caller, Form, FormAnswer, Request
from gateway.calls.envelope import NULL, Envelope, Error, Incomplete, Recoverable, RecoveryIds, Reply
from gateway.operations import Authority, Operation, Prepared
from gateway.operations.fields import OperationId
from gateway.pipeline import gate
from gateway.pipeline.lanes import Lane
from gateway.pipeline.live_workers import LiveWorkers
from gateway.pipeline.trace import REPLAYED, AuditBuffer, Trace
from gateway.pipeline.workspace_registration import WorkspaceRegistration
from shared.base import ids, limits
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.base.values import as_json
from shared.consent.approvals import Approval
from shared.installation.config import Config, ConfigFile
from shared.installation.home import Home
from shared.installation.invocation import solar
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


class _Id(Arguments, frozen=True):
    operation_id: OperationId


class _AwaitingConsent(Refusal):
    """The call's approval stays pending, and this is the way to it."""

    def __init__(self, code: Code, approval: Approval, form: Form | None = None) -> None:
        then = "The task then starts by itself." if approval.task_id else "Then repeat the call with approval_id."
        hint = f"The user can decide in a terminal: `{solar()} approve {approval.id[:8]}`. {then}"
        super().__init__(code, hint, approval_id=approval.id)
        self.form = form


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
        # A run is on record before its first instruction, so this never turns true later.
        self._is_nested: bool | None = None
        self._forwarder: Forwarder | None = None

    async def call(self, request: Request) -> Reply:
        """Answer a request. Whatever goes wrong is in the envelope; only cancellation is raised."""
        caller = request.caller or self._caller
        operation = operations.find(request.operation, caller)
        if operation is None:
            return self.refuse("solar_execute", Refusal(Code.UNKNOWN_OPERATION))
        trace = Trace(ids.ordered_id(), caller, operation.name)
        try:
            trace.operation_id = _given_id(operation, request)  # First, so that no limit loses it.
            with anyio.move_on_after(operation.deadline_seconds):
                async with self._lanes[operation.lane]:
                    data = await self._run(operation, request, trace)
                return _answer(operation, request, trace, data)
            raise Refusal(Code.OPERATION_DEADLINE)
        except Refusal as raised:
            refusal = raised
        except gate.UnderWay as effect:
            is_alive = locks.may_be_alive(self._home, effect.owner)
            refusal = Refusal(Code.OPERATION_IN_PROGRESS) if is_alive else gate.lost()
        except Exception:
            log.exception("%s failed, trace_id %s", operation.name, trace.id)
            refusal = Refusal(Code.OPERATION_FAILED)
        except BaseException:
            self._audit(trace, "cancelled")
            raise
        self._audit(trace, str(refusal.code))
        if operation.authority is not Authority.READ and refusal.code is not Code.SERVICE_BUSY:
            with anyio.move_on_after(_AUDIT_WAIT_SECONDS):
                await self.audit.flush()
        if isinstance(refusal, Incomplete):
            return _reply(
                operation.schema, trace, Raw(msgspec.json.encode(refusal.result)), refusal, refusal.result.recovery()
            )
        return _reply(operation.schema, trace, Raw(msgspec.json.encode(trace.partial)), refusal, trace.known)

    async def aclose(self) -> None:
        with anyio.move_on_after(_AUDIT_WAIT_SECONDS, shield=True):
            await self.audit.flush()
        if self._forwarder is not None:
            await self._forwarder.aclose()

    def refuse(self, tool: str, refusal: Refusal, data: object = None) -> Reply:
        """Answer and audit a call that named no operation. `tool` must be a name of ours, not the caller's text."""
        trace = Trace(ids.ordered_id(), self._caller, tool)
        self._audit(trace, str(refusal.code))
        return _reply(tool, trace, Raw(msgspec.json.encode(data)), refusal)

    async def _run(self, operation: Operation, request: Request, trace: Trace) -> bytes | str:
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
        if operation.forwarded and not request.embedded and (url := call.api_url):
            return await self._forward(url, operation, request, call, trace)
        if operation.authority is Authority.READ or request.recover_only:
            await self._workspace_registration.before_read()
        if operation.authority is Authority.READ:
            return await self._read(operation, request, call, trace)
        scope = (
            (await self._store.read_inline(projects.get, call.project)).id
            if operation.in_ledger
            else call.caller.workspace
        )
        return await (self._recover if request.recover_only else self._write)(operation, request, call, trace, scope)

    async def _forward(self, url: str, operation: Operation, request: Request, call: Call, trace: Trace) -> bytes | str:
        if self._forwarder is None:
            from gateway.pipeline.remote import Forwarder

            self._forwarder = Forwarder(self._home, self._store)
        decoded = _decode(operation, request, trace, url) if request.arguments or not request.recover_only else None
        if request.recover_only:
            data = await self._forwarder.recover(url, operation, call, trace)
        else:
            assert decoded is not None
            if operation.authority is not Authority.READ:
                await self._refuse_if_nested()
            trace.decision = operation.authority.passes_as
            data = await self._forwarder.send(url, operation, decoded, call, trace)
        if not request.is_repeat:
            self._audit(trace, audit.OK)
        return data

    async def _refuse_if_nested(self) -> None:
        if self._is_nested is None:
            self._is_nested = await gate.descends_from_a_run(self._store)
        if self._is_nested:
            raise Refusal(Code.NESTED_CALLER)

    async def _read(self, operation: Operation, request: Request, call: Call, trace: Trace) -> bytes:
        decoded = _decode(operation, request, trace, call.caller.workspace)
        trace.decision = operation.authority.passes_as
        if operation.reads_audit:
            with anyio.move_on_after(_AUDIT_WAIT_SECONDS):
                await self.audit.flush()
        if operation.is_async:
            result = await operation.handler(self._store, decoded, call)
        else:
            result = await self._store.read(operation.handler, decoded, call)
        trace.note(result)
        if not request.is_repeat:
            self._audit(trace, audit.OK)
        return msgspec.json.encode(result)

    async def _recover(self, operation: Operation, request: Request, call: Call, trace: Trace, scope: str) -> str:
        assert trace.operation_id is not None
        decoded = _decode(operation, request, trace, scope) if request.arguments else None
        journal_key = JournalKey(scope, trace.operation_id, operation.name, trace.call_digest)
        data = await self._store.read(gate.recover, operation, journal_key, decoded, call)
        trace.decision = REPLAYED
        self._audit(trace, audit.OK)
        return data

    async def _write(self, operation: Operation, request: Request, call: Call, trace: Trace, scope: str) -> str:
        decoded = _decode(operation, request, trace, scope)
        await self._refuse_if_nested()
        if operation.in_ledger:
            await list_prices.load()
        else:
            await self._workspace_registration.before_write()
        given_id = None if decoded.follows_up else trace.operation_id
        journal_key = JournalKey(scope, given_id or ids.ordered_id(), operation.name, trace.call_digest)
        call.operation_id = trace.operation_id = trace.operation_id or journal_key.operation_id
        attempt = gate.Attempt(
            operation=operation,
            given=decoded,
            arguments=decoded,
            call=call,
            trace=trace,
            journal_key=journal_key,
            minted=given_id is None,
            approval_id=request.approval_id,
            answer=request.answer,
            has_forms=request.has_forms,
        )
        with ExitStack() as stack:
            if operation.effect is not None:
                attempt.owner = stack.enter_context(locks.ownership(self._home))
            outcome = await self._attempt(attempt, decoded)
            if isinstance(outcome, Approval):
                outcome = await self._obtain_consent(outcome, attempt, decoded, request)
            return await self._carry_out(attempt, outcome) if isinstance(outcome, gate.Begun) else outcome

    async def _attempt(self, attempt: gate.Attempt, decoded: Arguments) -> str | Approval | gate.Begun:
        if attempt.operation.prepare is not None:
            try:
                attempt.arguments = Prepared(
                    decoded, await attempt.operation.prepare(self._store, decoded, attempt.call)
                )
            except Refusal:
                # The world may have changed since the first call, but a replay is owed that call's answer.
                if await self._store.read(gate.replay, attempt) is None:
                    raise
        return await self._store.write(gate.attempt, attempt)

    async def _obtain_consent(
        self, approval: Approval, attempt: gate.Attempt, decoded: Arguments, request: Request
    ) -> str | gate.Begun:
        if attempt.answer is None:
            if request.approval_id is not None:
                raise _AwaitingConsent(Code.APPROVAL_PENDING, approval)
            form = Form(approval.content, approval.form_token)
            if request.show_form is None:
                raise _AwaitingConsent(Code.APPROVAL_REQUIRED, approval, form)
            with anyio.move_on_after(limits.FORM_SECONDS):
                if (approved := await request.show_form(form)) is not None:
                    attempt.answer = FormAnswer(form.token, approved)
            if attempt.answer is not None:
                # The id is on record by now, and the operator may have settled it while the form was open.
                attempt.minted = False
                if not isinstance(outcome := await self._attempt(attempt, decoded), Approval):
                    return outcome
        declined = attempt.answer is not None and not attempt.answer.approved
        raise _AwaitingConsent(Code.APPROVAL_DECLINED if declined else Code.APPROVAL_REQUIRED, approval)

    async def _carry_out(self, attempt: gate.Attempt, begun: gate.Begun) -> str:
        """Make an effect outside the database. If this is cut short, the journal's answer is `outcome_unknown`."""
        assert attempt.operation.effect is not None
        try:
            data = as_json(await attempt.operation.effect(begun.plan, attempt.call))
        except Refusal as refusal:
            await self._store.write(gate.conclude, attempt, refusal)
            raise
        try:
            await self._store.write(gate.conclude, attempt, data)
        except Refusal:
            raise gate.lost() from None
        return data

    def _load_config(self) -> Config | Refusal:
        try:
            return self._config.current()
        except Refusal as refusal:
            return refusal

    def _audit(self, trace: Trace, outcome: str) -> None:
        self.audit.add(trace.entry(outcome, self._store.now()))


def _given_id(operation: Operation, request: Request) -> str | None:
    is_read = operation.authority is Authority.READ
    if request.recover_only and is_read:
        raise arguments.invalid("recover_only", "only for an operation that changes something.")
    if request.recover_only and request.operation_id is None:
        raise arguments.invalid("operation_id", "required with recover_only. operation.list shows recent ids.")
    if request.operation_id is None or is_read:
        return None
    return arguments.decode({"operation_id": request.operation_id}, _Id, root="").operation_id.lower()


def _decode(operation: Operation, request: Request, trace: Trace, scope: str) -> Arguments:
    decoded = arguments.decode(request.arguments, operation.arguments)
    trace.call_digest = journal.call_digest(operation.name, decoded, scope)
    return decoded


def _answer(operation: Operation, request: Request, trace: Trace, data: bytes | str) -> Reply:
    known = trace.known
    if operation.is_recoverable and known is None:
        # From the bytes, since that is all that a replay has.
        result: Recoverable = msgspec.json.decode(data, type=operation.result)
        known, data = result.recovery(), msgspec.json.encode(result.recovered()) if request.recover_only else data
    if len(data) > limits.RESULT_BYTES:
        # A page that was not returned is still unread.
        known = known and msgspec.structs.replace(known, cursor=str(request.arguments.get("cursor") or "") or None)
        return _reply(operation.schema, trace, NULL, Refusal(Code.RESULT_SIZE_LIMIT), known)
    return _reply(operation.schema, trace, Raw(data), None, known)


def _reply(schema: str, trace: Trace, data: Raw, refusal: Refusal | None, known: RecoveryIds | None = None) -> Reply:
    if trace.operation_id:
        approval_id = refusal.approval_id if refusal else None
        known = msgspec.structs.replace(
            known or RecoveryIds(), operation_id=trace.operation_id, approval_id=approval_id
        )
    error = Error.of(refusal) if refusal else None
    envelope = Envelope(f"solar.{schema}.v1", refusal is None, data, error, trace.id, known)
    return Reply(envelope, refusal.form if isinstance(refusal, _AwaitingConsent) else None)


@asynccontextmanager
async def open_pipeline(home: Home, caller: Caller) -> AsyncIterator[Pipeline]:
    async with open_store(home) as store, serve_pipeline(home, store, caller) as pipeline:
        yield pipeline


@asynccontextmanager
async def serve_pipeline(home: Home, store: Store, caller: Caller) -> AsyncIterator[Pipeline]:
    async with aclosing(Pipeline(home, store, caller)) as pipeline, background() as tasks:
        tasks.start_soon(pipeline.audit.serve)
        yield pipeline
