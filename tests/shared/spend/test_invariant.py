"""No hold is granted past a hard cap, and each call is charged once: against a model that keeps plain lists."""

import random
from collections import Counter
from datetime import datetime

import anyio
import pytest

from shared.base import ids
from shared.base.clock import HOUR, SECOND, from_datetime, to_datetime
from shared.spend.periods import Period
from shared.spend.projects import DEFAULT_ID
from shared.spend.selection import FACET_VALUE, Selection
from tests.support.ledger import CHEAP, planned

pytestmark = pytest.mark.anyio

LIMIT_CENTS, TEAM_CENTS = 600, 250


class Books:
    """In cents."""

    def __init__(self, ledger, chance):
        self.ledger, self.chance = ledger, chance
        self.holds, self.charges, self.settled, self.sent = {}, {}, set(), []

    def usage(self, team=None):
        now = self.ledger.clock()
        spent = sum(
            cents
            for cents, whose, at in self.charges.values()
            if team in (None, whose) and at >= Period.DAILY.start(now)
        )
        return spent, sum(cents for cents, whose, until in self.holds.values() if team in (None, whose) and until > now)

    async def send(self, operation, arguments):
        """The first try may be cut off at any point, as a crash of its caller would do. Then it is sent again."""
        call = operation, arguments, self.ledger.clock.operation_id()
        if self.chance.random() < 0.3:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.repeat, call)
                for _ in range(self.chance.randrange(30)):
                    await anyio.lowlevel.checkpoint()
                tasks.cancel_scope.cancel()
        self.sent.append((call, answer := await self.repeat(call), self.ledger.clock()))
        return answer

    async def repeat(self, call):
        return await self.ledger.ok(call[0], call[1], operation_id=call[2])

    async def check(self):
        cents, team = self.chance.randint(1, 120), self.chance.choice("ab")
        fits = sum(self.usage()) + cents <= LIMIT_CENTS and (team != "a" or sum(self.usage("a")) + cents <= TEAM_CENTS)
        answer = await self.send("budget_check", planned(cents / 100, tags={"team": team}))
        assert answer["allowed"] is fits
        if fits:
            until = from_datetime(datetime.fromisoformat(answer["reservation_expires_at"]))
            self.holds[answer["reservation_id"]] = cents, team, until

    async def confirm(self):
        reservation_id, call_id, cents = self.chance.choice([*self.holds]), self.call_id(), self.chance.randint(0, 60)
        used = {"call_id": call_id, "input_tokens": cents * 10_000, "no_record": self.chance.random() < 0.3}
        await self.send("budget_confirm", {"reservation_id": reservation_id} | used)
        team = self.free(reservation_id)
        if reservation_id not in self.settled:
            self.settled.add(reservation_id)
            self.charges.setdefault(call_id, (cents, team, self.ledger.clock()))

    async def record(self):
        call_id, cents, team = self.call_id(), self.chance.randint(0, 30), self.chance.choice("ab")
        await self.send(
            "record_call", CHEAP | {"call_id": call_id, "input_tokens": cents * 10_000, "tags": {"team": team}}
        )
        self.charges.setdefault(call_id, (cents, team, self.ledger.clock()))

    async def release(self):
        await self.send("budget_release", {"reservation_id": (reservation_id := self.chance.choice([*self.holds]))})
        self.free(reservation_id)

    async def replay(self):
        call, answer, sent_at = self.chance.choice(self.sent)
        assert self.ledger.clock() - sent_at > 23 * HOUR or await self.repeat(call) == answer

    async def wait(self):
        # Never to within a minute of a hold's end, where the time that the test itself takes would matter.
        self.ledger.clock.ahead += self.chance.choice([180 * SECOND, 180 * SECOND, 7 * HOUR])

    def call_id(self):
        return self.chance.choice([*self.charges]) if self.charges and self.chance.random() < 0.3 else ids.random_id()

    def free(self, reservation_id):
        _, team, until = self.holds[reservation_id]
        self.holds[reservation_id] = 0, team, until
        return team


@pytest.mark.parametrize("seed", range(6))
async def test_random_traffic_keeps_every_cap_and_matches_a_plain_sum(ledger, seed):
    await ledger.limit(LIMIT_CENTS / 100, period="daily")
    await ledger.rule("scoped_budget", scope="tag", match="team", match_value="a", limit=TEAM_CENTS / 100)
    books = Books(ledger, chance := random.Random(seed))
    await books.check()
    steps = {books.check: 8, books.confirm: 4, books.record: 2, books.release: 1, books.replay: 2, books.wait: 1}
    for step in chance.choices([*steps], steps.values(), k=150):
        await step()
        assert await ledger.spent_and_held() == tuple(cents / 100 for cents in books.usage())
    by_team = Counter()
    for cents, team, _ in books.charges.values():
        by_team[team] += cents
    report = await ledger.ok("get_costs", {"group_by": "tag:team", "time_range": "30d"})
    assert {group["group_key"]: round(100 * group["total_cost"]) for group in report["groups"]} == by_team
    sums = "SELECT COUNT(*), SUM(cost) FROM spend_events WHERE status <> 'budget_denied'"
    assert await ledger.sql(sums) == [(len(books.charges), by_team.total() * 10**7)]
    assert await ledger.sql("SELECT SUM(calls), SUM(cost) FROM agent_runs") == await ledger.sql(sums)


@pytest.mark.parametrize("seed", range(3))
async def test_any_window_adds_up_to_the_calls_in_it(ledger, seed):
    chance, now = random.Random(seed), ledger.clock()

    def moment():
        at = now - chance.randrange(50 * HOUR)
        return chance.choice([at, at - at % HOUR])

    calls = [(moment(), chance.randrange(1000), chance.choice("ab"), chance.choice("xy")) for _ in range(60)]
    for at, tokens, team, run in calls:
        await ledger.made(to_datetime(at).isoformat(), tokens, tags={"team": team}, agent_run_id=run)
    for _ in range(40):
        start, end = sorted((moment(), chance.choice(calls)[0]))
        run = chance.choice([None, "x"])
        window = {"from_": to_datetime(start).isoformat(), "to": to_datetime(end := end + (start == end)).isoformat()}
        expected = Counter()
        for at, tokens, team, whose in calls:
            expected[team] += tokens * (start <= at < end and run in (None, whose))
        groups = (await ledger.ok("get_costs", window | {"group_by": "tag:team", "agent_run": run}))["groups"]
        assert Counter({group["group_key"]: group["total_input_tokens"] for group in groups}) == expected


@pytest.mark.parametrize("older_calls", [0, 30])
async def test_the_dearest_of_many_runs_or_tags_are_those_of_the_window_and_not_of_their_lives(
    ledger, store, older_calls
):
    chance, now, expected = random.Random(older_calls), ledger.clock(), Counter()
    for number in range(90 + older_calls):
        name, tokens = str(chance.randrange(40)), chance.randrange(1, 10**6)
        at = now - chance.randrange(20 * HOUR) - (number >= 90) * 24 * HOUR
        await ledger.made(
            to_datetime(at).isoformat(), tokens * (1 + 9 * (number >= 90)), tags={"n": name}, agent_run_id=name
        )
        expected[name] += tokens * (number < 90)
    chosen = Selection(DEFAULT_ID, now - 20 * HOUR, now + 1)
    for facet in ("tag:n", "run"):
        groups = await store.read(lambda tx, facet: chosen.groups(tx, FACET_VALUE, facet=facet, limit=5), facet)
        assert [sums.input_tokens for sums in groups.values()] == [tokens for _, tokens in expected.most_common(5)]
