"""Agent runs: the calls of one job, with their lifetime totals, and the switch that stops it."""

import hashlib
import re

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.store import Filter, Record, Table, Tx

# Calls that name no run are gathered in one for each caller and day.
AUTOMATIC = "_auto-"

STORAGE_ID = re.compile(r"run_[0-9a-f]{32}")
_SHORTEST_PREFIX = len("run_") + 4


class AgentRun(Record, frozen=True):
    project_id: str
    id: str
    # As its caller named it.
    given_id: str
    name: str
    search_text: str
    parent_id: str | None
    started_at: Instant
    last_seen_at: Instant
    calls: int
    cost: int
    denied_cost: int
    input_tokens: int
    output_tokens: int
    stopped_at: Instant | None
    stopped_by: str | None

    @property
    def is_named(self) -> bool:
        """Only a run that its caller named can be stopped, or counts towards the cost of a run."""
        return not self.given_id.startswith(AUTOMATIC)


RUNS = Table("agent_runs", AgentRun, key=("project_id", "id"))


def storage_id(project_id: str, given_id: str) -> str:
    if STORAGE_ID.fullmatch(given_id):
        return given_id
    return "run_" + hashlib.sha256(f"{project_id} {given_id}".encode()).hexdigest()[:32]


def get(tx: Tx, project_id: str, given_id: str) -> AgentRun | None:
    return RUNS.first(tx, "WHERE project_id = ? AND id = ?", project_id, storage_id(project_id, given_id))


def find(tx: Tx, project_id: str, wanted: str) -> AgentRun:
    """By either of its ids, by its exact name, or by the beginning of its storage id."""
    if run := get(tx, project_id, wanted):
        return run
    found = RUNS.all(tx, "WHERE project_id = ? AND name = ? LIMIT 2", project_id, wanted)
    if not found and len(wanted) >= _SHORTEST_PREFIX:
        where = Filter().add("project_id = ?", project_id).add_prefix("id", wanted)
        found = RUNS.all(tx, f"{where} LIMIT 2", *where.parameters)
    if len(found) != 1:
        raise Refusal(Code.AMBIGUOUS_AGENT_RUN if found else Code.AGENT_RUN_NOT_FOUND)
    return found[0]


def see(tx: Tx, project_id: str, given_id: str, name: str | None, parent: str | None, at: Instant) -> AgentRun:
    """Note that the run was active at that time, and whatever is newly known of it."""
    parent_id = parent and storage_id(project_id, parent)
    if (run := get(tx, project_id, given_id)) is None:
        run_id, name = storage_id(project_id, given_id), name or given_id
        run = AgentRun(
            project_id, run_id, given_id, name, name.casefold(), parent_id, at, at, 0, 0, 0, 0, 0, None, None
        )
        RUNS.insert(tx, run)
        return run
    changes: dict[str, object] = {"started_at": min(run.started_at, at), "last_seen_at": max(run.last_seen_at, at)}
    if name not in (None, run.name):
        changes |= {"name": name, "search_text": name and name.casefold()}
    if parent_id and not run.parent_id:
        changes["parent_id"] = parent_id
    return RUNS.update(tx, run, **changes)


def forget(tx: Tx, project_id: str, given_id: str) -> None:
    """For one that never began."""
    tx.execute("DELETE FROM agent_runs WHERE project_id = ? AND id = ?", project_id, storage_id(project_id, given_id))
