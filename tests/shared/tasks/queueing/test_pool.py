import itertools
import random
from collections import Counter

import pytest

from shared.base.clock import SECOND
from shared.tasks.queueing import policy
from shared.tasks.queueing.policy import Policy
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio


def access(mode, *scopes, resources=()):
    return {"access_policy": {"mode": mode, "scopes": list(scopes), "resources": list(resources)}}


async def queue(gateway, **fields):
    task = await gateway.create(queue=True, **fields)
    return await gateway.ok("task.authorize_run", ref(task), show_form=say_yes) if task["awaiting_approval"] else task


async def set_policy(gateway, **fields):
    await gateway.store.write(policy.apply, Policy(revision=1, **fields))


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (access("read", "/a"), access("read", "/a"), None),
        (access("write", "/a/b"), access("write", "/a/bc"), None),
        (access("write", "/a"), access("read", "/A/b"), "scope_conflict"),
        (access("read", "/a", resources=["gpu"]), access("read", "/b", resources=["gpu"]), "resource:gpu"),
        (access("read", "/a", resources=["DB"]), access("read", "/b", resources=["db"]), "resource:db"),
        ({}, access("read", "/a"), "blocked_by_exclusive"),
        (access("read", "/a"), {}, "exclusive_needs_idle"),
        ({"provider": "claude", "ask": {}}, {"provider": "codex", "ask": {}}, None),
    ],
)
async def test_the_status_view_says_exactly_why_a_task_is_not_running(gateway, first, second, reason):
    running = await queue(gateway, **first)
    await gateway.claim()
    task = await queue(gateway, **second)
    assert len(await gateway.claim()) == (reason is None)
    status = await gateway.view(task, "status")
    assert (status["blocked_by"], status["blocking_task_id"]) == (reason, reason and running["task_id"])


@pytest.mark.parametrize(
    ("rules", "started", "reason"),
    [
        ({}, 3, "global_capacity"),
        ({"provider_capacity": {"claude": 2}}, 2, "provider_capacity"),
        ({"enabled_reader_profiles": ()}, 1, "exclusive_needs_idle"),
    ],
)
async def test_the_policy_limits_readers(gateway, rules, started, reason):
    await set_policy(gateway, **rules)
    tasks = [await queue(gateway, provider="claude", ask={}) for _ in range(4)]
    assert len(await gateway.claim()) == started
    assert (await gateway.view(tasks[-1], "status"))["blocked_by"] == reason


async def test_a_blocked_task_is_overtaken_only_until_it_is_overdue(gateway, clock):
    await queue(gateway, **access("read", "/a"))
    await queue(gateway, title="alone", priority="low")
    await queue(gateway, **access("read", "/a"))
    running = await gateway.claim()
    assert len(running) == 2
    clock.ahead = 61 * SECOND
    late = await queue(gateway, priority="high", **access("read", "/a"))
    assert await gateway.claim() == []
    assert (await gateway.view(late, "status"))["blocked_by"] == "drain_barrier"
    for _, claim in running:
        await gateway.finish(claim)
    assert [task.title for task, _ in await gateway.claim()] == ["alone"]


def clash(one, other):
    """The rules, written out again from the manual."""
    a, b = one.spec.access_policy, other.spec.access_policy
    if a is None or b is None:
        return one.workspace == other.workspace
    nested = any(f"{x}/".startswith(f"{y}/") or f"{y}/".startswith(f"{x}/") for x in a.scopes for y in b.scopes)
    return bool(set(a.resources) & set(b.resources)) or (nested and "write" in (a.mode, b.mode))


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(4, 12))])
async def test_under_endless_arrivals_nothing_conflicts_overflows_or_starves(gateway, stranger, clock, seed):
    dice = random.Random(seed)
    capacity, limits = dice.randint(1, 5), {"codex": dice.randint(1, 3)}
    await set_policy(
        gateway, global_capacity=capacity, provider_capacity=limits, exclusive_wait_seconds=dice.randint(1, 60)
    )
    waiting, running, longest_wait = {}, [], 0
    for step in range(250):
        clock.ahead += 20 * SECOND
        while len(waiting) < 6:
            scopes = dice.sample(["/p", "/p/a", "/p/a/x", "/p/b", "/q"], dice.randint(1, 2))
            declared = access(
                dice.choice(["read", "read", "read", "write"]),
                *scopes,
                resources=dice.sample("rs", dice.random() < 0.2),
            )
            fields = {"provider": dice.choice(["shell", "codex"])} | (declared if dice.random() < 0.9 else {})
            waiting[(await queue(dice.choice([gateway, stranger]), **fields))["task_id"]] = step
        for task, claim in await gateway.claim():
            del waiting[task.id]
            running.append((task, claim))
        active = [task for task, _ in running]
        assert 1 <= len(active) <= capacity
        assert Counter(task.spec.provider for task in active)["codex"] <= limits["codex"]
        assert not any(itertools.starmap(clash, itertools.combinations(active, 2)))
        longest_wait = max(longest_wait, step - min(waiting.values(), default=step))
        await gateway.finish(running.pop(0)[1])
    # One run ends each step. A task waits to become overdue, then for those ahead of it and the pool to drain.
    assert longest_wait <= 4 + 2 * (6 + 5)
