"""What the audit will say of one call, and the buffer for entries that have no transaction of their own."""

import logging
import re
from collections import deque
from typing import NoReturn

import anyio
from msgspec import Struct

from gateway.calls.call import Caller
from gateway.calls.envelope import RecoveryIds
from shared.base import ids
from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.consent.approvals import Approval
from shared.records import audit
from shared.store import Store, Tx
from shared.tasks import inbox
from shared.tasks.inbox import Attended
from shared.tasks.summary import TaskState

log = logging.getLogger(__name__)

REPLAYED = "replayed"

# A crash loses at most this much of the record of reads. Every effect is audited in its own transaction.
_FLUSH_AFTER_SECONDS = 0.25
_RETRY_SECONDS = 5
# While the disk is full, the newest entries are kept.
_BUFFERED_ENTRIES = 50_000
# A short transaction keeps the writes behind it prompt.
_ENTRIES_PER_WRITE = 250
_WHOLE_ID = re.compile(r"[0-9a-f-]{36}")


class Trace(Struct):
    """What is known of a call so far. The pipeline and the gate fill it in, and the audit and the reply read it."""

    id: str
    caller: Caller
    operation: str
    decision: str = audit.REFUSED
    call_digest: str | None = None
    operation_id: str | None = None
    approval_id: str | None = None
    task_id: str | None = None
    task_digest: str | None = None
    # These two say how far a remote ledger has got with the call. The reply has them however the call ends.
    recovery: RecoveryIds | None = None
    partial_result: object = None

    def name_task_asked_for(self, args: object) -> None:
        """Name the task of a call that may be refused. Only a whole id is taken, since the audit holds no free text."""
        task_id = getattr(args, "task_id", None)
        if isinstance(task_id, str) and _WHOLE_ID.fullmatch(task_id):
            self.task_id = task_id

    def name_task_in(self, result: object) -> None:
        """If a result is a task or holds one, name that task in the audit."""
        task = getattr(result, "task", result)
        if isinstance(task, TaskState):
            self.task_id = task.task_id
            self.task_digest = task.digest

    def name_approval(self, approval: Approval, operation_id: str) -> None:
        self.operation_id = operation_id
        self.approval_id = approval.id
        self.task_id = approval.task_id
        self.task_digest = approval.task_digest

    def write(self, tx: Tx, outcome: str, now: Instant) -> None:
        """Write the call's audit entry in the transaction of its effect."""
        audit.ENTRIES.insert(tx, self.entry(outcome, now))

    def entry(self, outcome: str, now: Instant) -> audit.AuditEntry:
        return audit.AuditEntry(
            id=ids.ordered_id(),
            at=now,
            trace_id=self.id,
            workspace=self.caller.workspace,
            actor=self.caller.channel,
            operation=self.operation,
            decision=self.decision,
            outcome=outcome,
            call_digest=self.call_digest,
            operation_id=self.operation_id,
            approval_id=self.approval_id,
            task_id=None if outcome == str(Code.TASK_NOT_FOUND) else self.task_id,
            task_digest=self.task_digest,
        )


class AuditBuffer:
    """It also holds what reads have taken out of the inbox, so that no read waits for a commit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._entries: deque[audit.AuditEntry] = deque(maxlen=_BUFFERED_ENTRIES)
        self._attended: set[Attended] = set()
        self._has_entries = anyio.Event()

    def add_attended(self, attended: list[Attended]) -> None:
        if attended:
            self._attended.update(attended)
            self._has_entries.set()

    def add(self, entry: audit.AuditEntry) -> None:
        self._entries.append(entry)
        self._has_entries.set()

    async def flush(self) -> bool:
        """Write the buffered entries, and return whether that succeeded. Unwritten entries stay buffered."""
        for _ in range(0, len(self._entries), _ENTRIES_PER_WRITE):
            batch_size = min(len(self._entries), _ENTRIES_PER_WRITE)
            batch = [self._entries.popleft() for _ in range(batch_size)]
            try:
                if batch:
                    await self._store.write(_insert_entries, batch)
            except BaseException as error:
                self._entries.extendleft(reversed(batch))
                if not isinstance(error, Refusal):
                    raise
                log.info("The audit could not be written: %s", error)
                return False
        attended = list(self._attended)
        if attended:
            try:
                await self._store.write(inbox.clear, attended)
            except Refusal:
                return False
            self._attended.difference_update(attended)
        return True

    async def serve(self) -> NoReturn:
        """Flush shortly after entries arrive, until cancelled."""
        while True:
            await self._has_entries.wait()
            await anyio.sleep(_FLUSH_AFTER_SECONDS)
            self._has_entries = anyio.Event()
            while not await self.flush():  # noqa: ASYNC110 (nothing signals that a disk has room again)
                await anyio.sleep(_RETRY_SECONDS)


def _insert_entries(tx: Tx, entries: list[audit.AuditEntry], now: Instant) -> None:
    audit.ENTRIES.insert_many(tx, entries)
