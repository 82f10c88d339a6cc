import pytest

from gateway import paging
from gateway.operations.tasks import changes
from shared import journal
from shared.spend import totals
from shared.tasks import aftermath, rows
from tests.simulation.invariants import Broken
from tests.simulation.world import World

pytestmark = pytest.mark.anyio

real_page = paging.page
real_ending = aftermath._end_occurrence


def keeping_consent(tx, task, *rest):
    ended = real_ending(tx, task, *rest)
    return rows.TASKS.update(tx, ended, authorized_digest=task.authorized_digest)


FAULTS = {
    1: (aftermath, "_end_occurrence", keeping_consent),
    2: (journal, "look_up", lambda tx, ticket, now: None),
    3: (changes, "_at_version", lambda tx, ref, call: rows.get(tx, ref.task_id)),
    4: (totals, "add_held", lambda tx, scopes, nanodollars, expires_at: None),
    5: (
        paging,
        "page",
        lambda rows, limit, show, position: real_page(rows, limit, show, lambda row: position(rows[-1])),
    ),
}


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 150), marks=pytest.mark.full)])
async def test_the_invariants_hold_through_crashes_lost_replies_and_jumps_of_the_clock(seeds):
    happened = {step for seed in seeds for step in await World(seed).run()}
    assert {("run", "completed"), ("run", "lost"), ("task.update", "ok"), ("budget_confirm", "ok")} <= happened


async def test_a_seed_replays_its_history():
    assert await World(1).run() == await World(1).run() != await World(2).run()


@pytest.mark.full
@pytest.mark.parametrize("invariant", FAULTS)
async def test_breaking_an_invariant_is_caught(monkeypatch, invariant):
    monkeypatch.setattr(*FAULTS[invariant])

    async def search():
        for seed in range(200):
            await World(seed).run()

    with pytest.raises(Broken) as caught:
        await search()
    assert caught.value.invariant == invariant
