"""Approve and Deny buttons. A button carries only a random id; the row says what it was shown with."""

import os

import msgspec
from msgspec import Struct

from shared.base import clock, ids
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.consent import approvals
from shared.consent.approvals import ApprovalState, Pending
from shared.records import audit, outbox
from shared.records.context import RuleContext
from shared.store import Record, Table, Tx
from shared.tasks.notices import TAP_ACTOR
from shared.tasks.states import Event
from shared.telegram.bot import ButtonPress

_APPROVE, _DENY = "y", "n"
_NO_LONGER_OPEN = "This is no longer open."


class Prompt(Record, frozen=True):
    id: str
    # These three name one wait for one content. The same task, queued again, is another question.
    pending_id: str
    since: Instant
    digest: str
    workspace: str
    # The text of the message that has the buttons.
    text: str
    message_id: int | None = None
    verdict: str | None = None

    @property
    def buttons(self) -> dict[str, str]:
        return {"Approve": _APPROVE + self.id, "Deny": _DENY + self.id}


class EndedPrompt(Struct, frozen=True):
    prompt: Prompt
    verdict: str


_PROMPTS = Table("telegram_prompts", Prompt)


def waiting(tx: Tx, pending_id: str, now: Instant) -> Pending | None:
    try:
        return approvals.find_pending(tx, pending_id, now)
    except Refusal:
        return None


def is_shown(tx: Tx, item: Pending) -> bool:
    prompt = _about(tx, item)
    return prompt is not None and prompt.message_id is not None


def open_for(tx: Tx, item: Pending, text: str, now: Instant) -> Prompt:
    """It is on record before it is sent, so its buttons work even if Telegram's answer is lost."""
    if prompt := _about(tx, item):
        return _PROMPTS.update(tx, prompt, text=text)
    _PROMPTS.insert(tx, prompt := Prompt(os.urandom(12).hex(), item.id, item.since, item.digest, item.workspace, text))
    return prompt


def note_message(tx: Tx, prompt: Prompt, message_id: int) -> None:
    tx.execute("UPDATE telegram_prompts SET message_id = ? WHERE id = ? AND verdict IS NULL", message_id, prompt.id)


def answer(tx: Tx, tap: ButtonPress, is_allowed: bool, now: Instant) -> str:
    """Apply a tap, and return what to tell whoever made it."""
    choice, prompt = tap.data[:1], _PROMPTS.first(tx, "WHERE id = ? AND verdict IS NULL", tap.data[1:])
    if prompt is None or choice not in (_APPROVE, _DENY):
        return _NO_LONGER_OPEN
    granted = choice == _APPROVE
    context = RuleContext(now=now, actor=f"{TAP_ACTOR}{tap.sender.user_id}", trace_id=ids.ordered_id())
    operation = "approval.grant" if granted else "approval.deny"
    entry = audit.AuditEntry(
        ids.ordered_id(), now, context.trace_id, prompt.workspace, context.actor, operation, audit.REFUSED, ""
    )
    if not is_allowed:
        audit.ENTRIES.insert(tx, msgspec.structs.replace(entry, outcome="user_not_allowed"))
        return "You may not decide this."
    item = waiting(tx, prompt.pending_id, now)
    if item is None or (item.since, item.digest) != (prompt.since, prompt.digest):
        entry, verdict = msgspec.structs.replace(entry, outcome="stale_tap"), _ended_elsewhere(tx, prompt)
        words = _NO_LONGER_OPEN
    else:
        approvals.decide(tx, item.id, prompt.digest, granted, context)
        about = {"task_id": item.id, "task_digest": item.task.digest} if item.task else {"approval_id": item.id}
        entry = msgspec.structs.replace(entry, decision="allowed_user", outcome=audit.OK, **about)
        words = "Approved." if granted else "Denied."
        verdict = f"{words[:-1]} by {tap.sender.name[:64]} at {clock.in_words(now)}."
        verdict += " The caller has 15 minutes to repeat its call." if granted and not item.task else ""
    audit.ENTRIES.insert(tx, entry)
    _PROMPTS.update(tx, prompt, message_id=tap.message_id, verdict=verdict)
    tx.wake(outbox.TOPIC)
    return words


def first_ended(tx: Tx, now: Instant) -> EndedPrompt | None:
    """A prompt whose question was answered, here or elsewhere, or has lapsed."""
    prompt = _PROMPTS.first(
        tx,
        """WHERE verdict IS NOT NULL OR NOT (
               EXISTS (SELECT 1 FROM tasks WHERE id = pending_id AND waiting_since = since)
               OR EXISTS (SELECT 1 FROM approvals WHERE id = pending_id AND state = 'pending' AND expires_at > ?))""",
        now,
    )
    return None if prompt is None else EndedPrompt(prompt, prompt.verdict or _ended_elsewhere(tx, prompt))


def forget(tx: Tx, prompt: Prompt, now: Instant) -> None:
    tx.execute("DELETE FROM telegram_prompts WHERE id = ?", prompt.id)


def _about(tx: Tx, item: Pending) -> Prompt | None:
    return _PROMPTS.first(tx, "WHERE pending_id = ? AND since = ? AND digest = ?", item.id, item.since, item.digest)


def _ended_elsewhere(tx: Tx, prompt: Prompt) -> str:
    approval = approvals.get(tx, prompt.pending_id)
    ending = (approval and approval.state) or tx.value(
        "SELECT event FROM task_events WHERE task_id = ? AND at > ? AND event <> ? ORDER BY row_version LIMIT 1",
        *(prompt.pending_id, prompt.since, Event.RENAMED),
    )
    if ending in (Event.AUTHORIZED, ApprovalState.GRANTED, ApprovalState.SPENT):
        return "Approved elsewhere."
    if ending in (Event.DENIED, ApprovalState.DENIED):
        return "Denied elsewhere."
    return "Not decided: it was changed, withdrawn or left too long."
