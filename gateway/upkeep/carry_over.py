"""What a restore keeps from the store that it replaces.

A restore must revive no key, lift no limit and forget no charge. In the SQL here, `main` is the backup that is being
restored, and `later` is a copy of the store that it replaces.
"""

from pathlib import Path

from shared.base import clock
from shared.base.errors import Refusal
from shared.spend import agent_runs, events
from shared.spend.events import CostEvent
from shared.spend.projects import DEFAULT_ID
from shared.store import Tx, file_copies, file_format
from shared.store.schema import Schema
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.runs import metering, runs

_DECISIONS = (
    *("projects", "spend_rules", "account_alerts", "prices", "spend_changes", "pool_policies", "action_runs"),
    *("api_keys", "members", "logins", "invitations"),
)
_LEDGER = (
    *("spend_events", "spend_facets", "spend_hours", "spend_tags", "spend_run_counts", "spent_totals", "agent_runs"),
    *("holds", "held_totals", "alerts", "uncounted", "untracked_surfaces", "ledger_outbox"),
)
TABLES = (*_DECISIONS, *_LEDGER, "retention_clock", "workspaces")

# Writes to the ledger are journalled under their project. Their effects are kept, so their journal entries must be too.
_LEDGER_JOURNAL = """
    INSERT INTO main.journal SELECT * FROM later.journal WHERE scope IN (SELECT id FROM later.projects)
    ON CONFLICT DO NOTHING"""
_NOT_IN_LATER = """
    AS ours WHERE NOT EXISTS (
        SELECT 1 FROM later.spend_events WHERE project_id = ours.project_id AND call_id = ours.call_id
    )"""


def carry_over(replaced: Path, backup: Path) -> bool:
    """Copy the owner's decisions and the ledger from `replaced` into `backup`, and return whether that was done.

    It is done only if `replaced` is a later state of the store that the backup was taken from. This blocks.
    """
    with file_copies.draft_of(replaced, backup) as later, file_copies.connect(backup) as connection:
        try:
            _bring_up_to_date(later)
        except Refusal:
            return False  # The replaced store cannot be migrated, which may be the reason for the restore.
        tx = Tx(connection)
        tx.execute("ATTACH ? AS later", str(later))
        if not _descends_from_backup(tx):
            return False
        tx.execute("BEGIN")
        # An earlier restore, or a copy of the file, may have left the replaced store without some of the charges.
        only_in_backup = events.EVENTS.all(tx, _NOT_IN_LATER)
        for table in TABLES:
            tx.execute(f"DELETE FROM main.{table}")
            tx.execute(f"INSERT INTO main.{table} SELECT * FROM later.{table}")
        tx.execute(_LEDGER_JOURNAL)
        missing_charges = [event for event in only_in_backup if not _is_superseded(tx, event)]
        for event in missing_charges:
            _charge_again(tx, event)
        tx.execute("COMMIT")
    return True


def _bring_up_to_date(later: Path) -> None:
    """Migrate the copy to the backup's format, and close its open runs, whose holds nothing else would ever close."""
    with file_copies.connect(later) as connection:
        file_format.clear_moved_mark(connection)
        file_format.migrate(connection, Schema())
        tx = Tx(connection)
        tx.execute("BEGIN")
        for run in runs.open_runs(tx):
            runs.finish(tx, run.claim, Ending(Outcome.UNKNOWN, RunReport()), clock.now())
        tx.execute("COMMIT")


def _descends_from_backup(tx: Tx) -> bool:
    """Return whether both stores were created at the same instant, and `later` has every decision of the backup."""
    backup_created_at, later_created_at = (
        tx.value(f"SELECT created_at FROM {side}.projects WHERE id = ?", DEFAULT_ID) for side in ("main", "later")
    )
    lacks_a_change = tx.value("SELECT 1 FROM main.spend_changes WHERE id NOT IN (SELECT id FROM later.spend_changes)")
    return backup_created_at == later_created_at and not lacks_a_change


def _is_superseded(tx: Tx, event: CostEvent) -> bool:
    """Return whether the event only guessed the cost of a run for which the replaced store has its own record."""
    return metering.is_guess(event) and agent_runs.get(tx, event.project_id, event.run_id) is not None


def _charge_again(tx: Tx, event: CostEvent) -> None:
    events.add(
        tx,
        event.project_id,
        event.receipt,
        event.denied_cost or event.price,
        event.charged_at,
        estimate=event.estimate,
        unattended=event.unattended,
        is_provisional=event.is_provisional,
    )
