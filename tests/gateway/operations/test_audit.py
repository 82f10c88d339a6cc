import pytest

from tests.support.ledger import planned
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio


async def outcomes(gateway, **filters):
    page = await gateway.ok("audit.list", {"without_reads": True} | filters)
    return [entry["outcome"] for entry in reversed(page["decisions"])]


async def test_a_denied_check_is_audited_as_denied_also_when_it_is_repeated_or_recovered(gateway, ledger, clock):
    await ledger.limit(1)
    await ledger.check(0.5)
    operation_id = clock.operation_id()
    for recover_only in (False, False, True):
        await gateway.ok("budget_check", planned(2), operation_id=operation_id, recover_only=recover_only)
    assert await outcomes(gateway) == ["ok", "budget_denied", "budget_denied", "budget_denied"]


async def test_a_batch_is_audited_by_how_many_of_its_checks_were_denied(gateway, ledger):
    await ledger.limit(1)
    for amounts in ((0.1, 0.1), (0.1, 2), (2, 2)):
        await gateway.ok("budget_check_batch", {"checks": [planned(usd) for usd in amounts]})
    assert await outcomes(gateway) == ["ok", "partly_denied", "budget_denied"]


async def test_a_task_has_its_changes_and_refusals_and_no_stranger_can_ask_for_them(gateway, stranger):
    await gateway.create()
    task = await gateway.create()
    await gateway.refusal("task.cancel", ref(task))
    assert await outcomes(gateway, task_id=task["task_id"][:8]) == ["ok", "task_state_refused"]
    assert await stranger.refusal("audit.list", {"task_id": task["task_id"]}) == "task_not_found"


async def test_text_that_is_given_as_a_task_id_stays_out_of_the_audit(gateway):
    await gateway.refusal("task.cancel", {"task_id": "private words", "row_version": 1})
    assert await gateway.sql("SELECT task_id FROM audit WHERE operation = 'task.cancel'") == [(None,)]
