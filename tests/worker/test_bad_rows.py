"""One task or charge that makes a duty raise costs only itself."""

import pytest

from shared.clock import DAY, HOUR
from shared.remote import Ledger, ledger_outbox
from shared.tasks import admission, lifecycle, timers
from worker.duties.charges import Charges
from worker.duties.isolation import write_around_faults
from worker.duties.lapses import Lapses
from worker.spend.remote_ledger import RemoteLedger

pytestmark = pytest.mark.anyio


async def claim(gateway):
    return [task.id for task, _ in await write_around_faults(gateway.store, admission.claim, "owner", gateway.site)]


async def change(gateway, task, assignment):
    await gateway.store.write(
        lambda tx, now: tx.execute(f"UPDATE tasks SET {assignment} WHERE id = ?", task["task_id"])
    )


async def queue_health(gateway):
    health = await gateway.ok("resource.read", {"uri": "solar://health"})
    return next(part for part in health["contents"]["components"] if part["component"] == "queue")


async def test_a_row_that_cannot_be_read_is_set_aside_and_tried_again_later(gateway, clock):
    bad, good = await gateway.authorized(), await gateway.authorized()
    await change(gateway, bad, "risk = 'unheard of'")
    assert await claim(gateway) == [good["task_id"]]
    queue = await queue_health(gateway)
    assert (queue["state"], bad["task_id"][:8] in queue["detail"]) == ("problem", True)

    await change(gateway, bad, "risk = 'high'")
    assert (await gateway.view(bad, "status"))["blocked_by"] == "worker_fault"
    clock.ahead = HOUR
    await gateway.tick()
    assert (await queue_health(gateway))["state"] == "ok"


async def test_a_schedule_whose_zone_is_gone_holds_up_no_other_task(gateway, clock):
    bad = await gateway.authorized(schedule={"cron": "* * * * *", "scheduled_timezone": "Asia/Tokyo"})
    await change(gateway, bad, "spec_json = REPLACE(spec_json, 'Asia/Tokyo', 'Asia/Gone')")
    clock.ahead = HOUR
    await gateway.tick()
    good = await gateway.authorized()
    assert await claim(gateway) == [good["task_id"]]
    assert await gateway.sql("SELECT parked_for FROM tasks WHERE id = ?", bad["task_id"]) == [("worker_fault",)]


@pytest.mark.parametrize(("rule", "step"), [(timers.fire, "end_wait"), (admission.reassess_waiting, "reassess")])
async def test_a_waiting_task_that_makes_a_rule_raise_holds_up_no_other(gateway, clock, monkeypatch, rule, step):
    writing = {"mode": "write", "scopes": [str(gateway.workspace)]}
    bad, good = [await gateway.create(queue=True, provider="claude", access_policy=writing) for _ in range(2)]
    original, reached = getattr(lifecycle, step), set()

    def faulty(tx, task, *rest):
        if task.id == bad["task_id"]:
            raise KeyError
        reached.add(task.id)
        return original(tx, task, *rest)

    monkeypatch.setattr(lifecycle, step, faulty)
    clock.ahead = 30 * DAY
    await write_around_faults(gateway.store, rule, gateway.site)
    assert reached == {good["task_id"]}
    assert await gateway.sql("SELECT id FROM tasks WHERE parked_for = 'worker_fault'") == [(bad["task_id"],)]


async def test_one_runs_charges_hold_up_no_others(store, home, clock, monkeypatch):
    async def deliver(ledger, run_id):
        if run_id == "bad":
            raise KeyError
        await store.write(ledger_outbox.remove, await store.read(ledger_outbox.of_run, run_id))

    def post(tx, run_id, now):
        ledger_outbox.post_end(tx, Ledger("http://127.0.0.1:9"), run_id, now, is_unaccounted=False)

    monkeypatch.setattr(RemoteLedger, "deliver", deliver)
    for run_id in ("bad", "good"):
        await store.write(post, run_id)
    clock.ahead = HOUR
    assert await Charges(store, home).run_once() > store.now()
    assert await store.read(lambda tx: tx.rows("SELECT run_id FROM ledger_outbox")) == [("bad",)]


async def test_one_lapsed_run_that_cannot_be_closed_holds_up_no_other(gateway, stranger, store):
    (bad, _), (good, _) = await gateway.active(), await stranger.active()
    await store.write(lambda tx, now: tx.execute("UPDATE runs SET machine = 'another', pid = 1"))
    await change(gateway, bad, "risk = 'unheard of'")
    duty = Lapses(store, lease_seconds=60)
    await duty.run_once()
    with pytest.raises(ExceptionGroup):
        await duty.run_once()
    assert (await stranger.view(good))["status"] == "error"
