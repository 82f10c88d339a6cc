"""Review batches. A batch's reviewers become subtasks without a model call, and its own run is the synthesis."""

import msgspec

from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Tx
from shared.tasks import lifecycle, rows
from shared.tasks.model import Content, Parking, Task
from shared.tasks.states import Event


def needs_reviewers(task: Task) -> bool:
    return task.subtask_round is None and bool(task.spec.reviewers)


def fan_out(tx: Tx, parent: Task, site: RunSite, context: RuleContext) -> None:
    """Queue a subtask for each reviewer, and park the batch until they have all ended."""
    spec = parent.spec
    parent = rows.move(
        tx,
        parent,
        Event.FANNED_OUT,
        context,
        parked_for=Parking.SUBTASKS,
        subtask_round=parent.row_version,
        last_occurrence_at=parent.occurrence_at,
    )
    for position, reviewer in enumerate(spec.reviewers):
        content = Content(reviewer.title, reviewer.instructions, spec.for_reviewer(reviewer))
        # Each reviewer is one microsecond younger than the one before, which keeps them in order.
        created_at = context.now + position
        draft = lifecycle.new(
            content, parent.workspace, channel="subtask", source=None, site=site, now=created_at, machine=parent.machine
        )
        # Consent to the batch covers its reviewers, because the consent form showed each of them in full.
        consent = draft.digest if parent.is_authorized else None
        child = msgspec.structs.replace(
            draft,
            parent_id=parent.id,
            parent_round=parent.subtask_round,
            authorized_digest=consent,
            cap_nanodollars=parent.cap_nanodollars,
        )
        lifecycle.add_queued(tx, child, site, context)
