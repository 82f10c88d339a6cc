import sqlite3
from contextlib import closing

import pytest

from shared.base.clock import DAY
from shared.store import Tx
from shared.tasks import inbox
from shared.tasks.endings import Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support import work
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.anyio

ASK = {"provider": "claude", "ask": True, "queue": True}


async def listed(gateway, **arguments):
    return [(item["kind"], item["title"]) for item in (await gateway.ok("inbox", arguments))["items"]]


async def asking(gateway, **fields):
    task = await gateway.create(**ASK, **fields)
    ((_, claim),) = await gateway.claim()
    report = RunReport(verdict=Verdict.QUESTION, question="Which?")
    await gateway.store.write(runs.finish, claim, Ending(Outcome.COMPLETED, report, calls=[]))
    return {"task_id": task["task_id"]}


async def test_the_most_urgent_comes_first_and_pages_lose_nothing(gateway, operator, stranger):
    commit(gateway.workspace)
    await asking(gateway, title="asks")
    for number in range(2):
        await gateway.ended(title=f"answer {number}")
    await work.finished(gateway, {"a": "1\n2\n"}, Verdict.PASSED, title="change")
    await gateway.ended(Outcome.FAILED, title="broke")
    await gateway.create(**ASK, title="stalled", depends_on=[(await gateway.create())["task_id"]])
    await gateway.claim()
    await gateway.create(queue=True, title="script")
    await gateway.call("async_execution.propose", {"global_capacity": 2})

    items = (await gateway.ok("inbox"))["items"]
    assert [item["kind"] for item in items] == [
        *("question", "consent", "consent", "blocked", "failed", "to_land", "unread", "unread"),
    ]
    assert [" ".join(item["next"].split()[1:3])[:9] for item in items if item["kind"] != "consent"] == [
        *("task repl", "task show", "task show", "task land", "task show", "task show"),
    ]
    assert (items[0]["detail"], items[5]["size"]["insertions"], items[5]["repository"]) == (
        "Which?",
        2,
        str(gateway.workspace),
    )
    paged, cursor = [], None
    while cursor or not paged:
        page = await operator.ok("inbox", {"limit": 1, "cursor": cursor})
        paged, cursor = paged + page["items"], page["next_cursor"]
    assert (paged, await listed(stranger)) == (items, [])


async def test_what_has_been_dealt_with_leaves(gateway):
    project = gateway.workspace
    commit(project)
    question = await asking(gateway)
    answer, failure = await gateway.ended(), await gateway.ended(Outcome.FAILED)
    merged, deleted, discarded, _ = [await work.finished(gateway, {name: ""}, title=name) for name in "abcd"]
    await gateway.ok("task.reply", question | {"text": "That one."})
    await gateway.view(answer, "result")
    await gateway.ok("task.archive", ref(failure))
    git(project, "merge", f"solar/{merged['task_id']}")
    git(project, "branch", "-D", f"solar/{deleted['task_id']}")
    await gateway.ok("task.archive", ref(await gateway.view(discarded)))
    assert await listed(gateway) == await listed(gateway, limit=1) == [("to_land", "d")]
    assert await gateway.sql("SELECT title FROM tasks WHERE attention = 'to_land'") == [("d",)]


async def test_a_failed_occurrence_is_a_failure_until_it_is_read_or_the_next_one_completes(gateway, clock):
    clock.set("2030-01-07T08:00Z")
    task = await gateway.create(**ASK, title="nightly", schedule={"cron": "0 9 * * *", "scheduled_timezone": "UTC"})
    for outcome, kind in ((Outcome.FAILED, "failed"), (Outcome.COMPLETED, "unread"), (Outcome.FAILED, "failed")):
        clock.ahead += DAY
        await gateway.finish(*await gateway.due(), outcome)
        assert await listed(gateway) == [(kind, "nightly")]
    await gateway.view(task, "result")
    assert await listed(gateway) == []


@pytest.mark.only_on("sqlite")
async def test_a_page_of_any_kind_takes_no_more_steps_as_unread_answers_pile_up(gateway, home):
    async def steps_after(answers):
        for _ in range(answers):
            await gateway.ended()
        steps = []
        with closing(sqlite3.connect(home.database)) as connection:
            connection.set_progress_handler(lambda: steps.append(None), 1)
            for kind in inbox.InboxKind:
                inbox.tasks_of(Tx(connection), kind, None, (2**62, ""), 3)
        return len(steps)

    few = await steps_after(5)
    assert await steps_after(50) < 1.1 * few
