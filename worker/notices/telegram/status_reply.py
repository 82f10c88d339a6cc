"""The answer to `/status`. Like a notice, it has titles and no instructions or results."""

from shared.base import text
from shared.base.clock import Instant
from shared.consent import approvals
from shared.records import restores
from shared.store import Filter, Tx
from shared.tasks import rows
from shared.tasks.model import BUDGET_WAITS, Parking
from shared.tasks.runs import recent
from shared.tasks.search import TaskSearch
from shared.tasks.states import Status

# These limits make the answer always fit in one message.
_ITEMS_PER_SECTION = 5
_LINE_CHARS = 70


def compose(tx: Tx, now: Instant) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in rows.counts(tx, None).items() if count)
    lines = [f"Tasks: {counts or 'none yet'}."]
    if restores.is_paused(tx):
        lines.append("Paused by a restore.")
    running = TaskSearch(workspaces=None, status=Status.ACTIVE, since=None, words=()).page(tx, None, _ITEMS_PER_SECTION)
    sections = {
        "Waiting for you": [(item.id, item.title) for item in approvals.pending(tx, (0, ""), _ITEMS_PER_SECTION, now)],
        "Questions for you": _parked_tasks(tx, (Parking.ANSWER,)),
        "Waiting for room in a budget": _parked_tasks(tx, BUDGET_WAITS),
        "Running": [(task.id, task.title) for task in running],
        "Finished lately": [
            (run.task_id, f"{run.outcome}: {rows.get(tx, run.task_id).title}")
            for run in recent.finished(tx, _ITEMS_PER_SECTION)
        ],
    }
    for heading, items in sections.items():
        if items:
            lines += ["", f"{heading}:"]
            lines += [f"{item_id[:8]} {text.reveal_invisible(title)}"[:_LINE_CHARS] for item_id, title in items]
    return "\n".join(lines)


def _parked_tasks(tx: Tx, reasons: tuple[Parking, ...]) -> list[tuple[str, str]]:
    where = Filter().add_any("parked_for", reasons)
    tasks = rows.TASKS.all(tx, f"{where} ORDER BY created_at LIMIT ?", *where.parameters, _ITEMS_PER_SECTION)
    return [(task.id, task.title) for task in tasks]
