"""Replies to a rival while its contest is still open."""

import pytest

from shared.tasks.endings import Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit

pytestmark = pytest.mark.anyio

PASSED = Ending(Outcome.COMPLETED, RunReport(verdict=Verdict.PASSED), calls=[])
FAILED = Ending(Outcome.FAILED, RunReport(error_code="exit_status"), calls=[])


async def contest_after(gateway, ending):
    """Return a task whose two rivals have both ended so, and the first of those."""
    commit(gateway.workspace)
    parent = await gateway.authorized(provider="claude", rivals=["claude:a", "claude:b"])
    claims = await gateway.claim() + await gateway.claim()
    assert len(claims) == 2
    for _, claim in claims:
        await gateway.store.write(runs.finish, claim, ending)
    return parent, {"task_id": claims[0][0].id}


async def reply(gateway, rival):
    replied = await gateway.ok("task.reply", rival | {"text": "Try again."})
    await gateway.ok("task.authorize_run", ref(replied), show_form=say_yes)


async def test_a_contest_waits_for_a_rival_that_was_sent_back_to_work(gateway):
    parent, rival = await contest_after(gateway, FAILED)
    await reply(gateway, rival)
    ((task, claim),) = await gateway.claim()
    assert (task.id, (await gateway.view(parent))["status"]) == (rival["task_id"], "queued")
    await gateway.store.write(runs.finish, claim, PASSED)
    assert await gateway.claim() == []
    assert (await gateway.view(parent, "result"))["result"]["recommended_task_id"] == rival["task_id"]


@pytest.mark.parametrize(
    ("outcome", "status"), [(Outcome.COMPLETED, "queued"), (Outcome.FAILED, "queued"), (Outcome.CANCELLED, "cancelled")]
)
async def test_a_reply_during_the_comparison_is_lost_only_to_a_cancel(gateway, outcome, status):
    _, rival = await contest_after(gateway, PASSED)
    (comparison,) = await gateway.due()
    await reply(gateway, rival)
    await gateway.finish(comparison, outcome)
    assert (await gateway.view(rival))["status"] == status
