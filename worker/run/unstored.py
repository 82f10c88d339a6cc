"""A task that is never stored, for work that borrows the steps of a run."""

from shared.base import ids
from shared.base.values import as_json
from shared.tasks.model import Task
from shared.tasks.spec import Spec
from shared.tasks.states import Status


def unstored_task(spec: Spec, *, sandboxed: bool) -> Task:
    return Task(
        id=ids.random_id(),
        row_version=0,
        title="",
        search_text="",
        instructions="",
        digest="",
        urgency=0,
        origin_channel="",
        created_at=0,
        updated_at=0,
        in_line_since=0,
        risk_reason="",
        workspace=spec.folder,
        status=Status.DRAFT,
        profile=spec.profile,
        risk="low",
        sandboxed=sandboxed,
        cap_nanodollars=None,
        spec_json=as_json(spec),
    )
