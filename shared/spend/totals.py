"""Running totals of what is spent and held, so that a check costs the same however many calls came before.

What is spent is kept by the day on which it was charged, and what is held by the second in which it expires. So a
total is the sum of a few rows, and a hold lapses with nobody having to write.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from shared.base.clock import Instant
from shared.spend import agent_runs
from shared.spend.periods import Period
from shared.spend.pricing.rates import Rates
from shared.spend.remote import Ledger
from shared.spend.usage import names_of
from shared.store import Tx

MODEL, PROVIDER, RUN, TAG = "model", "provider", "run", "tag:"

_SCOPE = "project_id = ? AND facet = ? AND value = ?"


class Scope(NamedTuple):
    """Something that can have a limit: a project, or one of its models, providers, runs or tags."""

    project_id: str
    facet: str = ""
    value: str = ""


# All the runs that nobody authorized, in every project.
UNATTENDED = Scope("", "unattended")


class Spender(Struct, frozen=True, omit_defaults=True):
    """Whose money a call is."""

    project_id: str
    provider: str
    # A task may leave the choice to its agent.
    model: str | None
    agent_run_id: str | None = None
    tags: dict[str, str] = {}
    unattended: bool = False
    # For a run that is metered here and charged there, once that has let it begin.
    ledger: Ledger | None = None
    # That ledger's own prices for this provider's models. They then take the place of this machine's.
    ledger_prices: dict[str, Rates] | None = None
    # What a check said of the kind of picture or film, for a confirmation that does not say.
    resolution: str | None = None
    quality: str | None = None

    @property
    def run(self) -> str | None:
        return self.agent_run_id and agent_runs.storage_id(self.project_id, self.agent_run_id)

    def scopes(self) -> list[Scope]:
        facets = {"": "", PROVIDER: self.provider, RUN: self.run}
        facets |= {TAG + key: value for key, value in self.tags.items()}
        scopes = [Scope(self.project_id, facet, value) for facet, value in facets.items() if value is not None]
        scopes += [Scope(self.project_id, MODEL, name) for name in names_of(self.model or "") if name]
        return [*scopes, UNATTENDED] if self.unattended else scopes


def spent_and_held(tx: Tx, scope: Scope, since: Instant, now: Instant) -> tuple[int, int]:
    total = f"SELECT CAST(COALESCE(SUM(nanodollars), 0) AS BIGINT) FROM {{}} WHERE {_SCOPE}"
    sql = f"SELECT ({total.format('spent_totals')} AND day >= ?), ({total.format('held_totals')} AND expires_at > ?)"
    return tx.rows(sql, *scope, since, *scope, now)[0]


def spent_by_all(tx: Tx, since: Instant) -> int:
    spent: int = tx.value(
        """SELECT CAST(COALESCE(SUM(nanodollars), 0) AS BIGINT) FROM spent_totals
           WHERE project_id IN (SELECT id FROM projects) AND facet = '' AND value = '' AND day >= ?""",
        since,
    )
    return spent


def next_expiry(tx: Tx, scope: Scope, now: Instant) -> Instant | None:
    sql = f"SELECT MIN(expires_at) FROM held_totals WHERE {_SCOPE} AND expires_at > ? AND nanodollars > 0"
    expires_at: Instant | None = tx.value(sql, *scope, now)
    return expires_at


def add_spent(tx: Tx, scopes: Iterable[Scope], nanodollars: int, charged_at: Instant) -> None:
    _add(tx, "spent_totals", "day", scopes, Period.DAILY.start(charged_at), nanodollars)


def add_held(tx: Tx, scopes: Iterable[Scope], nanodollars: int, expires_at: Instant) -> None:
    _add(tx, "held_totals", "expires_at", scopes, expires_at, nanodollars)


def _add(tx: Tx, table: str, time_column: str, scopes: Iterable[Scope], time: Instant, nanodollars: int) -> None:
    if nanodollars:
        tx.execute_many(
            f"""INSERT INTO {table} (project_id, facet, value, {time_column}, nanodollars) VALUES (?, ?, ?, ?, ?)
                ON CONFLICT (project_id, facet, value, {time_column})
                DO UPDATE SET nanodollars = {table}.nanodollars + excluded.nanodollars""",
            ((*scope, time, nanodollars) for scope in scopes),
        )
