"""What the owner has decided since a backup was taken. A restore must revive no key, and lift no limit."""

from pathlib import Path

from shared.spend.projects import DEFAULT_ID
from shared.store import Tx, copies

_TABLES = (
    *("projects", "spend_rules", "account_alerts", "prices", "spend_changes", "pool_policies", "action_runs"),
    *("api_keys", "members", "logins", "invitations"),
)
# A run that the backup lacks comes without its totals, since its calls are lost.
_STOPPED_RUNS = """
    INSERT INTO main.agent_runs
    SELECT project_id, id, given_id, name, search_text, parent_id, started_at, last_seen_at, 0, 0, 0, 0, 0,
           stopped_at, stopped_by
    FROM later.agent_runs WHERE stopped_at IS NOT NULL
    ON CONFLICT (project_id, id) DO UPDATE SET stopped_at = excluded.stopped_at, stopped_by = excluded.stopped_by"""


def carry_over(later: Path, backup: Path) -> bool:
    """Give the backup the limits, stops, prices and access of `later`, if that is what became of it. It blocks."""
    with copies.connect(backup) as connection:
        (tx := Tx(connection)).execute("ATTACH ? AS later", str(later))
        if not (_have_one_schema(tx) and _has_followed(tx)):
            return False
        tx.execute("BEGIN")
        for table in _TABLES:
            tx.execute(f"DELETE FROM main.{table}")
            tx.execute(f"INSERT INTO main.{table} SELECT * FROM later.{table}")
        tx.execute(_STOPPED_RUNS)
        tx.execute("COMMIT")
    return True


def _have_one_schema(tx: Tx) -> bool:
    """A store that was moved to PostgreSQL no longer has a version to say so."""
    return not tx.rows("SELECT name, sql FROM main.sqlite_schema EXCEPT SELECT name, sql FROM later.sqlite_schema")


def _has_followed(tx: Tx) -> bool:
    """Both began at the same instant, and the later one knows every decision that the backup does."""
    began = {tx.value(f"SELECT created_at FROM {side}.projects WHERE id = ?", DEFAULT_ID) for side in ("main", "later")}
    unknown = tx.value("SELECT 1 FROM main.spend_changes WHERE id NOT IN (SELECT id FROM later.spend_changes)")
    return len(began) == 1 and not unknown
