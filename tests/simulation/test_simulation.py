import pytest

from gateway.calls import paging
from gateway.operations.tasks import changes
from shared.landing import land
from shared.records import journal, retention
from shared.spend import totals
from shared.store.schema import Schema
from shared.tasks import rows
from shared.tasks.runs import after_run
from tests.simulation.invariants import Broken
from tests.simulation.world import World

pytestmark = pytest.mark.anyio

real_page = paging.page
real_ending = after_run._end_occurrence


def keeping_consent(tx, task, *rest):
    ended = real_ending(tx, task, *rest)
    return rows.TASKS.update(tx, ended, authorized_digest=task.authorized_digest)


async def skipping_the_check(self, work, commit):
    pass


FAULTS = {
    "consent outlives an unknown outcome": (1, after_run, "_end_occurrence", keeping_consent),
    "an older version is not shut out": (1, Schema, "admit", lambda self, tx, found: found),
    "the journal is not read": (2, journal, "look_up", lambda tx, journal_key, now: None),
    "a wrong clock is trusted": (2, retention, "advance_trusted_time", lambda tx, now: now),
    "versions are not compared": (3, changes, "named_task", lambda tx, ref, call: rows.get(tx, ref.task_id)),
    "holds are not counted": (4, totals, "add_held", lambda tx, scopes, nanodollars, expires_at: None),
    "a combined result is not checked": (7, land._Lander, "_require_passing", skipping_the_check),
    "a cursor skips a row": (
        5,
        paging,
        "page",
        lambda rows, limit, show, position: real_page(rows, limit, show, lambda row: position(rows[-1])),
    ),
}


@pytest.mark.parametrize(
    "seeds",
    [[0, 1, 2, 4, 5, 6, 8, 9], *(pytest.param(range(first, first + 50), marks=pytest.mark.full) for first in (10, 60))],
)
async def test_the_invariants_hold_through_crashes_lost_replies_upgrades_and_jumps_of_the_clock(seeds):
    happened = {step for seed in seeds if not World(seed).has_repository for step in await World(seed).run()}
    assert {("run", "completed"), ("run", "lost"), ("task.update", "ok"), ("budget_confirm", "ok")} <= happened
    assert {("upgrade", "additive"), ("upgrade", "shuts out"), ("worker", "restarted")} <= happened
    assert {("clock", "was wrong"), ("clock", "jumped over a year")} <= happened


@pytest.mark.full
@pytest.mark.timeout(300)
async def test_they_hold_through_replies_and_landings_too():
    happened = {step for seed in range(32) if World(seed).has_repository for step in await World(seed).run()}
    assert {("run", "question"), ("task.reply", "ok"), ("run", "passed"), ("run", "lost")} <= happened
    assert {("main", "moved"), ("main", "merged"), ("task.land", "check_failed")} <= happened
    assert {("landing", "cut short"), ("run", "compared rivals")} <= happened


async def test_a_seed_replays_its_history():
    assert await World(1).run() == await World(1).run() != await World(2).run()


@pytest.mark.full
@pytest.mark.parametrize("fault", FAULTS)
async def test_breaking_an_invariant_is_caught(monkeypatch, fault):
    invariant, *replacement = FAULTS[fault]
    monkeypatch.setattr(*replacement)

    async def search():
        for world in map(World, range(260)):
            if world.has_repository == (invariant == 7):
                await world.run()

    with pytest.raises(Broken) as caught:
        await search()
    assert caught.value.invariant == invariant
