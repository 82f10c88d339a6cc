"""The latest runs that are still news.

A run is news while it is its task's result. A requeue, a reply or a later run ends that, and a run that will be retried
never is one. Archiving a task says that its failure has been dealt with, but a completed run stays, because landing
its work archives the task too.
"""

from shared.store import Filter, Tx
from shared.tasks.endings import Outcome
from shared.tasks.model import Parking
from shared.tasks.runs.runs import RUNS, Run
from shared.tasks.states import Status

# Only this many of the latest runs are searched, so that a long history does not slow the search.
_LATEST_RUNS = 1000
_FAILURES = (Outcome.FAILED, Outcome.TIMEOUT, Outcome.UNKNOWN)

_IS_AMONG_THE_LATEST = f"""ended_at >= (
    SELECT MIN(ended_at) FROM (
        SELECT ended_at FROM runs WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT {_LATEST_RUNS}
    ) AS latest
)"""
# A run that ended with a question has finished nothing.
_IS_NEWS = f"""EXISTS (
    SELECT 1 FROM tasks WHERE tasks.id = runs.task_id AND result_attempt = runs.attempt
        AND (status <> '{Status.ARCHIVED}' OR runs.outcome = '{Outcome.COMPLETED}')
        AND COALESCE(parked_for, '') <> '{Parking.ANSWER}'
)"""


def finished(tx: Tx, limit: int) -> list[Run]:
    return _latest(tx, None, limit)


def failed(tx: Tx, limit: int) -> list[Run]:
    return _latest(tx, _FAILURES, limit)


def _latest(tx: Tx, outcomes: tuple[Outcome, ...] | None, limit: int) -> list[Run]:
    where = Filter().add(_IS_AMONG_THE_LATEST).add_any("outcome", outcomes).add(_IS_NEWS)
    return RUNS.all(tx, f"{where} ORDER BY ended_at DESC LIMIT ?", *where.parameters, limit)
