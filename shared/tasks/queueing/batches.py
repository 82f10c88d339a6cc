"""A review batch: its reviewers become subtasks with no model call, and its own run is the synthesis."""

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
        draft = lifecycle.new(content, parent.workspace, "subtask", None, site, context.now + position, parent.machine)
        # The form that a person said yes to showed every reviewer in full.
        consent = draft.digest if parent.is_authorized else None
        child = msgspec.structs.replace(
            draft,
            parent_id=parent.id,
            parent_round=parent.subtask_round,
            authorized_digest=consent,
            cap_nanodollars=parent.cap_nanodollars,
        )
        lifecycle.add_queued(tx, child, site, context)
