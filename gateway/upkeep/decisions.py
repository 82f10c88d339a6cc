"""What the owner has decided since a backup was taken. A restore must revive no key, and lift no limit."""

from pathlib import Path

from shared.spend.projects import DEFAULT_ID
from shared.store import Tx, copies
from shared.store.schema import VERSION

_TABLES = ("projects", "spend_rules", "prices", "api_keys", "members", "logins", "invitations", "spend_changes")
_STOPPED_RUNS = """
    UPDATE main.agent_runs AS run SET stopped_at = known.stopped_at, stopped_by = known.stopped_by
    FROM later.agent_runs AS known
    WHERE (known.project_id, known.id) = (run.project_id, run.id) AND known.stopped_at IS NOT NULL"""


def carry_over(later: Path, backup: Path) -> bool:
    """Give the backup the limits, prices and access of `later`, if that is what became of it. It blocks."""
    with copies.connect(backup) as connection:
        (tx := Tx(connection)).execute("ATTACH ? AS later", str(later))
        if tx.value("PRAGMA later.user_version") != VERSION or not _has_followed(tx):
            return False
        tx.execute("BEGIN")
        for table in _TABLES:
            tx.execute(f"DELETE FROM main.{table}")
            tx.execute(f"INSERT INTO main.{table} SELECT * FROM later.{table}")
        tx.execute(_STOPPED_RUNS)
        tx.execute("COMMIT")
    return True


def _has_followed(tx: Tx) -> bool:
    """Both began at the same instant, and the later one knows every decision that the backup does."""
    began = {tx.value(f"SELECT created_at FROM {side}.projects WHERE id = ?", DEFAULT_ID) for side in ("main", "later")}
    unknown = tx.value("SELECT 1 FROM main.spend_changes WHERE id NOT IN (SELECT id FROM later.spend_changes)")
    return len(began) == 1 and not unknown
