"""Agent runs. Each groups the calls of one job, keeps their lifetime totals, and can be stopped by the owner."""

import hashlib
import re

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.store import Filter, Record, Table, Tx

# Calls that name no run are grouped in an automatic run for each caller and day, whose id has this prefix.
AUTOMATIC_PREFIX = "_auto-"

STORAGE_ID = re.compile(r"run_[0-9a-f]{32}")
_SHORTEST_PREFIX = len("run_") + 4


class AgentRun(Record, frozen=True):
    project_id: str
    id: str
    # The id that the caller gave. `id` is the storage id that is derived from it.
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
        """Whether a caller named the run. Only a named run can be stopped, or counts in the cost per run."""
        return not self.given_id.startswith(AUTOMATIC_PREFIX)


RUNS = Table("agent_runs", AgentRun, key=("project_id", "id"))


def storage_id(project_id: str, given_id: str) -> str:
    """Return the id under which a run is stored. An id that is already a storage id is returned unchanged."""
    if STORAGE_ID.fullmatch(given_id):
        return given_id
    return "run_" + hashlib.sha256(f"{project_id} {given_id}".encode()).hexdigest()[:32]


def get(tx: Tx, project_id: str, given_id: str) -> AgentRun | None:
    return RUNS.first(tx, "WHERE project_id = ? AND id = ?", project_id, storage_id(project_id, given_id))


def find(tx: Tx, project_id: str, reference: str) -> AgentRun:
    """Find a run by either of its ids, by its exact name, or by a prefix of its storage id."""
    run = get(tx, project_id, reference)
    if run:
        return run
    matches = RUNS.all(tx, "WHERE project_id = ? AND name = ? LIMIT 2", project_id, reference)
    if not matches and len(reference) >= _SHORTEST_PREFIX:
        where = Filter().add("project_id = ?", project_id).add_prefix("id", reference)
        matches = RUNS.all(tx, f"{where} LIMIT 2", *where.parameters)
    if len(matches) != 1:
        raise Refusal(Code.AMBIGUOUS_AGENT_RUN if matches else Code.AGENT_RUN_NOT_FOUND)
    return matches[0]


def record_activity(
    tx: Tx, project_id: str, given_id: str, name: str | None, parent: str | None, at: Instant
) -> AgentRun:
    """Record that a run was active at this time, with any new name or parent. An unknown run is created."""
    parent_id = parent and storage_id(project_id, parent)
    run = get(tx, project_id, given_id)
    if run is None:
        name = name or given_id
        run = AgentRun(
            project_id=project_id,
            id=storage_id(project_id, given_id),
            given_id=given_id,
            name=name,
            search_text=name.casefold(),
            parent_id=parent_id,
            started_at=at,
            last_seen_at=at,
            calls=0,
            cost=0,
            denied_cost=0,
            input_tokens=0,
            output_tokens=0,
            stopped_at=None,
            stopped_by=None,
        )
        RUNS.insert(tx, run)
        return run
    changes: dict[str, object] = {"started_at": min(run.started_at, at), "last_seen_at": max(run.last_seen_at, at)}
    if name is not None and name != run.name:
        changes |= {"name": name, "search_text": name.casefold()}
    if parent_id and not run.parent_id:
        changes["parent_id"] = parent_id
    return RUNS.update(tx, run, **changes)


def delete(tx: Tx, project_id: str, given_id: str) -> None:
    """Delete the record of a run that never began."""
    tx.execute("DELETE FROM agent_runs WHERE project_id = ? AND id = ?", project_id, storage_id(project_id, given_id))
