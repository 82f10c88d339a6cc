"""Putting a call's result or refusal into its envelope, within the size limit and without losing an id."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from gateway.calls.call import Form, Request
from gateway.calls.envelope import NULL, Envelope, Error, Incomplete, Recoverable, RecoveryIds, Reply
from gateway.operations.kinds import AnyOperation
from gateway.pipeline.trace import Trace
from shared.base import limits
from shared.base.errors import Code, Refusal
from shared.consent.approvals import Approval
from shared.installation.invocation import solar


class ConsentNeeded(Refusal):
    """The call's approval stays pending. The hint says how a person can decide on it."""

    def __init__(self, code: Code, approval: Approval, form: Form | None = None) -> None:
        then = "The task then starts by itself." if approval.task_id else "Then repeat the call with approval_id."
        hint = f"The user can decide in a terminal: `{solar()} approve {approval.id[:8]}`. {then}"
        super().__init__(code, hint, approval_id=approval.id)
        self.form = form


def success(operation: AnyOperation, request: Request, trace: Trace, data_json: bytes | str) -> Reply:
    recovery = trace.recovery
    if recovery is None and isinstance(operation.result, type) and issubclass(operation.result, Recoverable):
        # The ids are read back from the JSON, because that is all that a replay has.
        result = msgspec.json.decode(data_json, type=operation.result)
        recovery = result.recovery()
        if request.recover_only:
            data_json = msgspec.json.encode(result.recovered())
    if len(data_json) <= limits.RESULT_BYTES:
        return _reply(operation.schema, trace, Raw(data_json), None, recovery)
    if recovery is not None:
        # The page that is not returned is still unread, so the caller keeps the cursor that it came with.
        cursor = request.arguments.get("cursor")
        recovery = replace(recovery, cursor=str(cursor) if cursor else None)
    return _reply(operation.schema, trace, NULL, Refusal(Code.RESULT_SIZE_LIMIT), recovery)


def failure(schema: str, trace: Trace, refusal: Refusal) -> Reply:
    """The reply keeps whatever part of the result there is."""
    if isinstance(refusal, Incomplete):
        return _reply(schema, trace, Raw(msgspec.json.encode(refusal.result)), refusal, refusal.result.recovery())
    return _reply(schema, trace, Raw(msgspec.json.encode(trace.partial_result)), refusal, trace.recovery)


def _reply(schema: str, trace: Trace, data: Raw, refusal: Refusal | None, recovery: RecoveryIds | None) -> Reply:
    if trace.operation_id:
        approval_id = refusal.approval_id if refusal else None
        recovery = replace(recovery or RecoveryIds(), operation_id=trace.operation_id, approval_id=approval_id)
    envelope = Envelope(
        schema=f"solar.{schema}.v1",
        ok=refusal is None,
        data=data,
        error=Error.from_refusal(refusal) if refusal else None,
        trace_id=trace.id,
        recovery=recovery,
    )
    return Reply(envelope, refusal.form if isinstance(refusal, ConsentNeeded) else None)
