"""Reviewers and rivals become subtasks without a model call. Their parent's own run then weighs what they did."""

import msgspec

from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.store import Tx
from shared.tasks import lifecycle, rows
from shared.tasks.model import Content, Parking, Task
from shared.tasks.states import Event


def needs_subtasks(task: Task) -> bool:
    return task.subtask_round is None and task.spec.has_subtasks


def fan_out(tx: Tx, parent: Task, site: RunSite, context: RuleContext) -> None:
    """Queue a subtask for each reviewer or rival, and park the parent until they have all ended."""
    parent = rows.move(
        tx,
        parent,
        Event.FANNED_OUT,
        context,
        parked_for=Parking.SUBTASKS,
        subtask_round=parent.row_version,
        last_occurrence_at=parent.occurrence_at,
    )
    for position, content in enumerate(_contents_of_subtasks(parent)):
        # Each subtask is one microsecond younger than the one before, which keeps them in order.
        created_at = context.now + position
        draft = lifecycle.new(
            content, parent.workspace, channel="subtask", source=None, site=site, now=created_at, machine=parent.machine
        )
        # Consent to the parent covers its subtasks, because the consent form showed each of them in full.
        consent = draft.digest if parent.is_authorized else None
        child = msgspec.structs.replace(
            draft,
            parent_id=parent.id,
            parent_round=parent.subtask_round,
            authorized_digest=consent,
            cap_nanodollars=parent.cap_nanodollars,
        )
        lifecycle.add_queued(tx, child, site, context)


def _contents_of_subtasks(parent: Task) -> list[Content]:
    spec = parent.spec
    if spec.rivals:
        # A squashed landing takes its message from the title, so the rivals all keep their parent's.
        return [Content(parent.title, parent.instructions, spec.for_rival(rival)) for rival in spec.rivals]
    return [Content(each.title, each.instructions, spec.for_reviewer(each)) for each in spec.reviewers]
