"""Usage that callers report as missing from the ledger. It has no price, and counts against no budget."""

import msgspec

from shared.base.clock import Instant
from shared.base.values import as_json
from shared.spend.usage import Label, Name, Provider, Reported
from shared.store import Tx


class Surface(Reported, frozen=True, kw_only=True, omit_defaults=False):
    """A part of a provider's API that a caller used without metering it."""

    provider: Provider
    client_shape: Name
    mode: Label
    surface: Name
    rule_kind: Label
    capability_scope: Name | None = None
    posture: Label


def record_uncounted(tx: Tx, project_id: str, calls: int, tokens: int, now: Instant) -> None:
    tx.execute(
        """INSERT INTO uncounted (project_id, calls, tokens, last_reported_at) VALUES (?, ?, ?, ?)
           ON CONFLICT (project_id) DO UPDATE SET calls = uncounted.calls + excluded.calls,
               tokens = uncounted.tokens + excluded.tokens, last_reported_at = excluded.last_reported_at""",
        project_id,
        calls,
        tokens,
        now,
    )


def uncounted(tx: Tx, project_id: str) -> tuple[int, int, Instant | None]:
    """Return the number of uncounted calls, their tokens, and the time of the last report."""
    rows = tx.rows("SELECT calls, tokens, last_reported_at FROM uncounted WHERE project_id = ?", project_id)
    return rows[0] if rows else (0, 0, None)


def record_surface(tx: Tx, project_id: str, surface: Surface, occurrences: int, now: Instant) -> None:
    tx.execute(
        """INSERT INTO untracked_surfaces (project_id, surface_json, occurrences, first_seen_at, last_seen_at)
           VALUES (?, ?, ?, ?, ?) ON CONFLICT (project_id, surface_json) DO UPDATE SET
               occurrences = untracked_surfaces.occurrences + excluded.occurrences,
               last_seen_at = excluded.last_seen_at""",
        project_id,
        as_json(surface),
        occurrences,
        now,
        now,
    )


def surfaces(tx: Tx, project_id: str, since: Instant, limit: int) -> list[tuple[Surface, int, Instant, Instant]]:
    """Return the most frequent surfaces first, each with its count and the times when it was first and last seen."""
    rows = tx.rows(
        """SELECT surface_json, occurrences, first_seen_at, last_seen_at FROM untracked_surfaces
           WHERE project_id = ? AND last_seen_at >= ? ORDER BY occurrences DESC, surface_json LIMIT ?""",
        project_id,
        since,
        limit,
    )
    return [(msgspec.json.decode(surface, type=Surface), count, first, last) for surface, count, first, last in rows]
