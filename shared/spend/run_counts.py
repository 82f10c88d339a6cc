"""Counting the distinct runs that made a call in a window, in a time that does not grow with their number.

Hourly counts of runs cannot simply be added up, because a run may call in several hours. So each hour's runs are
counted by their previous hour: the latest earlier hour in which they made a call. For each run, exactly one of its
hours in a window has a previous hour that lies before the window. Adding up only those counts includes each run once.

Only runs that a caller named are counted, and denied calls are ignored.
"""

from shared.base.clock import HOUR, Instant
from shared.spend import agent_runs, totals
from shared.spend.agent_runs import AgentRun
from shared.store import Tx

# This stands in for the previous hour of a run's first hour. It lies before every window.
_NEVER = -(2**62)

_HOURS_OF_RUN = f"""spend_hours WHERE project_id = ? AND facet = '{totals.RUN}' AND value = {{run}}
    AND status <> 'budget_denied' AND calls > 0"""
_HOURS = _HOURS_OF_RUN.format(run="?")

_ADD = """
    INSERT INTO spend_run_counts (project_id, at, previous_at, runs) VALUES (?, ?, ?, ?)
    ON CONFLICT (project_id, at, previous_at) DO UPDATE SET runs = spend_run_counts.runs + excluded.runs"""

_RUNS_OF_EVENTS = (
    "SELECT run_id FROM spend_events WHERE project_id = ? AND at >= ? AND at < ? AND status <> 'budget_denied'"
)


def count_call(tx: Tx, run: AgentRun, hour: Instant, sign: int) -> None:
    """Update the counts for a call that was just added to the hourly totals (`sign` is 1) or taken out of them (-1).

    `run` is the run's record from before that change.
    """
    if run.calls == 0:
        tx.execute(_ADD, run.project_id, hour, _NEVER, sign)
        return
    run_key = run.project_id, run.id
    calls = tx.value(f"SELECT COALESCE(SUM(calls), 0) FROM {_HOURS} AND at = ?", *run_key, hour)
    calls_before = calls - sign
    if calls and calls_before:
        # The run had calls in this hour before the change and still has, so no count moves.
        return
    previous_hour = tx.value(f"SELECT COALESCE(MAX(at), ?) FROM {_HOURS} AND at < ?", _NEVER, *run_key, hour)
    next_hour = tx.value(f"SELECT MIN(at) FROM {_HOURS} AND at > ?", *run_key, hour)
    changes = [(hour, previous_hour, sign)]
    if next_hour is not None:
        # The run's next hour now has a different previous hour.
        changes += [(next_hour, hour, sign), (next_hour, previous_hour, -sign)]
    tx.execute_many(_ADD, ((run.project_id, *change) for change in changes))


def count_in_window(tx: Tx, project_id: str, start: Instant, end: Instant) -> int:
    """Count the runs in a window. Whole hours come from the counts, and the two partial hours from the events."""
    first_hour = min(start + -start % HOUR, end)
    last_hour = max(end - end % HOUR, first_hour)
    in_whole_hours: int = tx.value(
        """SELECT CAST(COALESCE(SUM(runs), 0) AS BIGINT) FROM spend_run_counts
           WHERE project_id = ? AND at >= ? AND at < ? AND previous_at < ?""",
        project_id,
        first_hour,
        last_hour,
        first_hour,
    )
    only_at_the_ends: int = tx.value(
        f"""SELECT COUNT(*) FROM agent_runs AS run
            WHERE project_id = ? AND id IN ({_RUNS_OF_EVENTS} UNION {_RUNS_OF_EVENTS}) AND SUBSTR(given_id, 1, ?) <> ?
                AND NOT EXISTS (SELECT 1 FROM {_HOURS_OF_RUN.format(run="run.id")} AND at >= ? AND at < ?)""",
        project_id,
        *(project_id, start, first_hour),
        *(project_id, last_hour, end),
        *(len(agent_runs.AUTOMATIC_PREFIX), agent_runs.AUTOMATIC_PREFIX),
        *(project_id, first_hour, last_hour),
    )
    return in_whole_hours + only_at_the_ends
