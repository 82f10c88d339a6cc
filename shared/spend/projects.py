"""Projects: each has its own limit, rules and history."""

import re
import secrets

from shared.base.clock import Instant
from shared.base.errors import Code, Refusal
from shared.spend import rules
from shared.spend.periods import Period
from shared.spend.rules import Mode
from shared.store import Record, Table, Tx

# The first migration creates both of these projects.
DEFAULT_ID = "proj_000000000000000000000000"
# Runs that are charged to a remote ledger are metered locally in this project, which limits nothing.
MIRROR_ID = "proj_ffffffffffffffffffffffff"

_ID = re.compile(r"proj_[0-9a-f]{24}")


class Project(Record, frozen=True):
    id: str
    name: str
    created_at: Instant
    limit_nanodollars: int
    period: Period
    mode: Mode
    # An optional second limit, over a shorter period, that applies as well.
    sub_period: Period | None = None
    sub_limit_nanodollars: int | None = None


PROJECTS = Table("projects", Project)


def find(tx: Tx, name_or_id: str | None) -> Project | None:
    """Return the project with this name or id, if there is one. None names the default project."""
    wanted = (name_or_id or DEFAULT_ID).lower()
    return PROJECTS.first(tx, "WHERE id = ?" if _ID.fullmatch(wanted) else "WHERE name = ?", wanted)


def get(tx: Tx, name_or_id: str | None) -> Project:
    project = find(tx, name_or_id)
    if project is None:
        raise Refusal(Code.PROJECT_NOT_FOUND)
    return project


def list_all(tx: Tx) -> list[Project]:
    """Return all projects except the mirror project, oldest first."""
    return PROJECTS.all(tx, "WHERE id <> ? ORDER BY created_at, id", MIRROR_ID)


def create(tx: Tx, name: str, limit_nanodollars: int, period: Period, mode: Mode, now: Instant) -> Project:
    """Create a project that alerts at 100% of its limit. A name that has the form of an id also becomes the id."""
    name = name.lower()
    project_id = name if _ID.fullmatch(name) else f"proj_{secrets.token_hex(12)}"
    project = Project(
        id=project_id, name=name, created_at=now, limit_nanodollars=limit_nanodollars, period=period, mode=mode
    )
    PROJECTS.insert(tx, project)
    rules.put(tx, project.id, rules.Threshold(percent=100))
    return project
