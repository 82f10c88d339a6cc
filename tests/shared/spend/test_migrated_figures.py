"""The totals that the migration works out for the released version's calls are those that charging them gives."""

import random

import pytest

from shared.base.clock import DAY, HOUR, now, to_datetime
from shared.installation.home import Home
from tests.support.installation import Installation
from tests.support.ledger import receipt
from tests.support.outsider import connected

pytestmark = [pytest.mark.full, pytest.mark.only_on("sqlite", "postgresql")]

TOTALS = (
    "SELECT call_id, timed_calls, transcript_calls, named_run_cost FROM spend_events",
    "SELECT * FROM spend_hours",
    "SELECT * FROM spend_run_counts WHERE runs <> 0",
)


def random_receipts():
    chance = random.Random(0)
    return [
        receipt(
            to_datetime(now() - chance.choice([HOUR, 8 * DAY]) - chance.randrange(4 * HOUR)).isoformat(),
            chance.randrange(10**6),
            sdk_instance_id=chance.choice(["app", "worker", "Worker"]),
            latency_ms=chance.choice([0, 250]),
            status=chance.choice(["success", "success", "error", "budget_denied"]),
            agent_run_id=chance.choice([None, *"abcde"]),
            tags=chance.choice([None, {"team": "a"}, {"team": "b", "sdk_instance_id": "worker", "run": "c"}]),
        )
        for _ in range(150)
    ]


def charge(installation, receipts):
    installation.data("prices", "set", "cheap", "--provider=acme", "--input=1", "--output=2")
    installation.data("budget", "set", "1")
    client = installation.mcp()
    for one in receipts:
        client.ok("budget_confirm", {"record_only": one})
    return client


def totals(home):
    with connected(home) as connection:
        return [set(connection.execute(query).fetchall()) for query in TOTALS]


def test_an_upgraded_ledger_has_the_totals_of_a_new_one_and_keeps_its_alerts(solar, url, released):
    upgraded, fresh, receipts = (
        solar.share(url) if url else solar,
        Installation(solar.root / "fresh"),
        random_receipts(),
    )
    solar.cleanup.enter_context(fresh.cleanup)
    before = charge(released.at(upgraded), receipts)
    alerts, economics = before.ok("list_alert_events"), before.ok("get_unit_economics", {"time_range": "7d"})
    upgraded.data("migrate")
    charge(fresh, receipts)

    assert totals(Home(upgraded.home, url)) == totals(Home(fresh.home))
    after = upgraded.mcp()
    assert after.ok("list_alert_events")["events"] == alerts["events"] != []
    per_run = after.ok("get_unit_economics", {"time_range": "7d"})["cost_per_agent_run"]
    assert per_run == economics["cost_per_agent_run"]
