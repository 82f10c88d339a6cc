"""Random calls, repeats and claims against the real rules, checking after every step what must always hold."""

import random
from collections import Counter

import pytest

from shared.tasks.endings import Outcome
from tests.support.in_process import say_yes

pytestmark = pytest.mark.anyio

VERBS = ("approve", "authorize_run", "authorize_run", "update", "cancel", "requeue", "return_to_draft", "archive")


@pytest.mark.parametrize("seed", range(8))
async def test_random_histories_keep_the_invariants(gateway, clock, seed):
    dice = random.Random(seed)
    task_ids, answered, claims, consented = [], [], [], set()
    for step in range(200):
        roll = dice.random()
        if roll < 0.15 and answered:
            operation, arguments, key, data = dice.choice(answered)
            before = await gateway.sql("SELECT COUNT(*) FROM task_events")
            assert await gateway.ok(operation, arguments, operation_id=key) == data
            assert await gateway.sql("SELECT COUNT(*) FROM task_events") == before
        elif roll < 0.3:
            for task, claim in await gateway.claim():
                assert (task.id, task.digest) in consented
                claims.append(claim)
        elif roll < 0.4 and claims:
            await gateway.finish(claims.pop(), dice.choice(list(Outcome)))
        else:
            operation = "task.create"
            arguments = {"title": "t", "instructions": str(step), "provider": "shell", "queue": dice.random() < 0.7}
            if task_ids and roll > 0.5:
                current = await gateway.view({"task_id": dice.choice(task_ids[-4:])})
                operation, stale = f"task.{dice.choice(VERBS)}", dice.random() < 0.2
                arguments = {"task_id": current["task_id"], "expected_row_version": current["row_version"] + stale}
                arguments |= {"task.update": {"instructions": str(step)}, "task.archive": {"reason": "r"}}.get(
                    operation, {}
                )
            key = clock.operation_id()
            envelope = await gateway.call(operation, arguments, operation_id=key, show_form=say_yes)
            if data := envelope["data"]:
                answered.append((operation, arguments, key, data))
                if operation == "task.create":
                    task_ids.append(data["task_id"])
                else:
                    assert not stale
                if operation == "task.authorize_run":
                    consented.add((data["task_id"], data["digest"]))

        tasks = await gateway.sql("SELECT id, status, row_version FROM tasks")
        versions = dict(await gateway.sql("SELECT task_id, COUNT(*) FROM task_events GROUP BY task_id"))
        assert versions == {task_id: version for task_id, _, version in tasks}
        totals = dict(await gateway.sql("SELECT status, tasks FROM task_counts WHERE tasks <> 0"))
        assert totals == Counter(status for _, status, _ in tasks)
        running = await gateway.sql("SELECT task_id FROM runs WHERE ended_at IS NULL")
        assert running == [(task_id,) for task_id, status, _ in tasks if status == "active"]
    assert consented
