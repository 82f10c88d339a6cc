"""Approve and Deny buttons. A button carries only a random id, and that id's row says which question it answers."""

import os

import msgspec
from msgspec import Struct

from shared.base import clock, ids
from shared.base.clock import Instant
from shared.base.errors import Refusal
from shared.consent import approvals
from shared.consent.approvals import ApprovalState, PendingConsent
from shared.records import audit, outbox
from shared.records.context import RuleContext
from shared.store import Record, Table, Tx
from shared.tasks.notices import TAP_ACTOR
from shared.tasks.states import Event
from shared.telegram.bot import ButtonPress

_APPROVE = "y"
_DENY = "n"
_NO_LONGER_OPEN = "This is no longer open."


class Prompt(Record, frozen=True):
    """A question that was put to the owner with buttons."""

    id: str
    # The next three fields identify one wait for one exact content. A task that is queued again is a new question.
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


def find_pending(tx: Tx, pending_id: str, now: Instant) -> PendingConsent | None:
    try:
        return approvals.find_pending(tx, pending_id, now)
    except Refusal:
        return None


def is_shown(tx: Tx, item: PendingConsent) -> bool:
    prompt = _find_prompt(tx, item)
    return prompt is not None and prompt.message_id is not None


def open_prompt(tx: Tx, item: PendingConsent, text: str, now: Instant) -> Prompt:
    """Store the item's prompt before it is sent, so that its buttons work even if Telegram's reply is lost."""
    prompt = _find_prompt(tx, item)
    if prompt:
        return _PROMPTS.update(tx, prompt, text=text)
    prompt = Prompt(
        id=os.urandom(12).hex(),
        pending_id=item.id,
        since=item.since,
        digest=item.digest,
        workspace=item.workspace,
        text=text,
    )
    _PROMPTS.insert(tx, prompt)
    return prompt


def note_message(tx: Tx, prompt: Prompt, message_id: int) -> None:
    tx.execute("UPDATE telegram_prompts SET message_id = ? WHERE id = ? AND verdict IS NULL", message_id, prompt.id)


def answer(tx: Tx, press: ButtonPress, is_allowed: bool, now: Instant) -> str:
    """Apply a button press, and return what to tell the person who pressed it."""
    choice = press.data[:1]
    prompt = _PROMPTS.first(tx, "WHERE id = ? AND verdict IS NULL", press.data[1:])
    if prompt is None or choice not in (_APPROVE, _DENY):
        return _NO_LONGER_OPEN
    granted = choice == _APPROVE
    context = RuleContext(now=now, actor=f"{TAP_ACTOR}{press.sender.user_id}", trace_id=ids.ordered_id())
    operation = "approval.grant" if granted else "approval.deny"
    entry = audit.AuditEntry(
        id=ids.ordered_id(),
        at=now,
        trace_id=context.trace_id,
        workspace=prompt.workspace,
        actor=context.actor,
        operation=operation,
        decision=audit.REFUSED,
        outcome="",
    )
    if not is_allowed:
        audit.ENTRIES.insert(tx, msgspec.structs.replace(entry, outcome="user_not_allowed"))
        return "You may not decide this."
    item = find_pending(tx, prompt.pending_id, now)
    if item is None or (item.since, item.digest) != (prompt.since, prompt.digest):
        entry = msgspec.structs.replace(entry, outcome="stale_tap")
        verdict = _verdict_from_elsewhere(tx, prompt)
        reply = _NO_LONGER_OPEN
    else:
        approvals.decide(tx, item.id, prompt.digest, granted, context)
        subject_fields = (
            {"task_id": item.id, "task_digest": item.task.digest} if item.task else {"approval_id": item.id}
        )
        entry = msgspec.structs.replace(entry, decision="allowed_user", outcome=audit.OK, **subject_fields)
        decided = "Approved" if granted else "Denied"
        reply = f"{decided}."
        verdict = f"{decided} by {press.sender.name[:64]} at {clock.in_words(now)}."
        if granted and not item.task:
            verdict += " The caller has 15 minutes to repeat its call."
    audit.ENTRIES.insert(tx, entry)
    _PROMPTS.update(tx, prompt, message_id=press.message_id, verdict=verdict)
    tx.wake(outbox.TOPIC)
    return reply


def first_ended(tx: Tx, now: Instant) -> EndedPrompt | None:
    """Return a prompt whose question has been answered, in Telegram or elsewhere, or has lapsed."""
    prompt = _PROMPTS.first(
        tx,
        """WHERE verdict IS NOT NULL OR NOT (
               EXISTS (SELECT 1 FROM tasks WHERE id = pending_id AND waiting_since = since)
               OR EXISTS (SELECT 1 FROM approvals WHERE id = pending_id AND state = 'pending' AND expires_at > ?))""",
        now,
    )
    if prompt is None:
        return None
    return EndedPrompt(prompt, prompt.verdict or _verdict_from_elsewhere(tx, prompt))


def forget(tx: Tx, prompt: Prompt, now: Instant) -> None:
    tx.execute("DELETE FROM telegram_prompts WHERE id = ?", prompt.id)


def _find_prompt(tx: Tx, item: PendingConsent) -> Prompt | None:
    return _PROMPTS.first(tx, "WHERE pending_id = ? AND since = ? AND digest = ?", item.id, item.since, item.digest)


def _verdict_from_elsewhere(tx: Tx, prompt: Prompt) -> str:
    """Return the verdict for a prompt whose question ended without a press of its buttons."""
    approval = approvals.get(tx, prompt.pending_id)
    if approval:
        ending = approval.state
    else:
        ending = tx.value(
            "SELECT event FROM task_events WHERE task_id = ? AND at > ? AND event <> ? ORDER BY row_version LIMIT 1",
            prompt.pending_id,
            prompt.since,
            Event.RENAMED,
        )
    if ending in (Event.AUTHORIZED, ApprovalState.GRANTED, ApprovalState.SPENT):
        return "Approved elsewhere."
    if ending in (Event.DENIED, ApprovalState.DENIED):
        return "Denied elsewhere."
    return "Not decided: it was changed, withdrawn or left too long."
