"""A notice as the channels besides Telegram get it."""

from datetime import datetime

import msgspec
from msgspec import Struct

from shared.base import money, text
from shared.base.clock import Instant, to_datetime
from shared.git.diffs import DiffSize
from shared.installation.invocation import solar
from shared.records import outbox
from shared.records.outbox import NoticeKind
from shared.store import Tx
from shared.tasks.endings import Verdict
from shared.tasks.notices import EndingFacts
from worker.notices.telegram import prompts

_WAITS = (NoticeKind.WAIT_BEGAN, NoticeKind.WAIT_ENDED, NoticeKind.CALL_WAITS)


class NoticePayload(Struct, frozen=True, kw_only=True):
    """The JSON that `notify_command` reads. The other channels show only the text."""

    id: str
    kind: str
    created_at: datetime
    text: str
    task_id: str | None = None
    approval_id: str | None = None
    verdict: Verdict | None = None
    size: DiffSize | None = None
    cost_usd: float | None = None
    next_command: str | None = None


def compose(tx: Tx, notice_id: str, now: Instant) -> NoticePayload | None:
    """Return the payload for a notice, or None if there is no longer anything to say."""
    notice = outbox.NOTICES.first(tx, "WHERE id = ?", notice_id)
    if notice is None:
        return None
    ending = msgspec.json.decode(notice.ending_json or "{}", type=EndingFacts)
    words = text.reveal_invisible(notice.text)
    next_command = ending.next_command
    pending_id = notice.approval_id or notice.task_id
    if notice.kind in _WAITS and pending_id and prompts.find_pending(tx, pending_id, now):
        next_command = f"{solar()} approve {pending_id[:8]}"
        words += f"\nNext: {next_command}"
    elif notice.kind is NoticeKind.CALL_WAITS:
        return None
    return NoticePayload(
        id=notice.id,
        kind=notice.kind,
        created_at=to_datetime(notice.created_at),
        text=words,
        task_id=notice.task_id,
        approval_id=notice.approval_id,
        verdict=ending.verdict,
        size=ending.size,
        cost_usd=money.usd(ending.cost_nanodollars),
        next_command=next_command,
    )
