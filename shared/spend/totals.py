"""Running totals of what is spent and held, so that a budget check is equally fast however many calls came before.

A limit applies to a scope: a whole project, or one of its providers, models, runs or tag values. A `Spender` describes
one call, and lists every scope that the call belongs to. An amount is added to the totals of all of those scopes,
whether or not they have a limit, so a limit that is set later already sees the earlier spending.

Spending is summed in `spent_totals` by the UTC day on which it was charged. Every budget period consists of whole days,
so a period's spending is the sum of at most 31 rows.

Holds are summed in `held_totals` by expiry time, which for a check's hold is a whole second. A check adds up only the
sums that lie in the future, so an expired hold stops counting without any write.

Freeing a hold or withdrawing a charge adds a negative amount to the row that the original amount went to. The totals
change in the same transaction as the hold or the cost event.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from shared.base.clock import Instant
from shared.spend import agent_runs
from shared.spend.periods import Period
from shared.spend.pricing.rates import Rates
from shared.spend.remote import Ledger
from shared.spend.usage import model_names
from shared.store import Tx

# The facets of a scope. The facet of a tag is TAG followed by the tag's key, and that of a whole project is empty.
MODEL = "model"
PROVIDER = "provider"
RUN = "run"
TAG = "tag:"

_SCOPE = "project_id = ? AND facet = ? AND value = ?"


class Scope(NamedTuple):
    """Something that can have a limit: a project, or one of its models, providers, runs or tags."""

    project_id: str
    facet: str = ""
    value: str = ""


# The scope of all the runs that nobody authorized, across every project.
UNATTENDED = Scope("", "unattended")


class Spender(Struct, frozen=True, omit_defaults=True):
    """The project, provider, model, run and tags that a call is charged to."""

    project_id: str
    provider: str
    # The model is None if a task leaves the choice to its agent.
    model: str | None
    agent_run_id: str | None = None
    tags: dict[str, str] = {}
    unattended: bool = False
    # The remote ledger that a locally metered run is charged to. It is set once that ledger has let the run begin.
    ledger: Ledger | None = None
    # The remote ledger's own prices for this provider's models, which replace this machine's own prices.
    ledger_prices: dict[str, Rates] | None = None
    # The resolution and quality of the image or video in a check. They are used if the confirmation omits them.
    resolution: str | None = None
    quality: str | None = None

    @property
    def run(self) -> str | None:
        """The storage id of the agent run, if the call names one."""
        return self.agent_run_id and agent_runs.storage_id(self.project_id, self.agent_run_id)

    def scopes(self) -> list[Scope]:
        """Return every scope that the call counts against. A dated model name counts under its undated name too."""
        facets = {"": "", PROVIDER: self.provider, RUN: self.run}
        facets |= {TAG + key: value for key, value in self.tags.items()}
        scopes = [Scope(self.project_id, facet, value) for facet, value in facets.items() if value is not None]
        scopes += [Scope(self.project_id, MODEL, name) for name in model_names(self.model or "") if name]
        if self.unattended:
            scopes.append(UNATTENDED)
        return scopes


def spent_and_held(tx: Tx, scope: Scope, since: Instant, now: Instant) -> tuple[int, int]:
    """Return what a scope has spent from the day that starts at `since`, and what it holds at `now`."""
    total = f"SELECT CAST(COALESCE(SUM(nanodollars), 0) AS BIGINT) FROM {{}} WHERE {_SCOPE}"
    sql = f"SELECT ({total.format('spent_totals')} AND day >= ?), ({total.format('held_totals')} AND expires_at > ?)"
    return tx.rows(sql, *scope, since, *scope, now)[0]


def spent_by_all(tx: Tx, since: Instant) -> int:
    """Return what all projects together have spent from the day that starts at `since`."""
    spent: int = tx.value(
        """SELECT CAST(COALESCE(SUM(nanodollars), 0) AS BIGINT) FROM spent_totals
           WHERE project_id IN (SELECT id FROM projects) AND facet = '' AND value = '' AND day >= ?""",
        since,
    )
    return spent


def next_expiry(tx: Tx, scope: Scope, now: Instant) -> Instant | None:
    """Return when the next of a scope's open holds expires, or None if it has none."""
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
