"""One task or charge that makes a duty raise costs only itself."""

import json
import sqlite3

import httpx
import pytest

from shared.base.clock import DAY, HOUR
from shared.base.errors import Refusal
from shared.spend.remote import Ledger, ledger_outbox
from shared.tasks import lifecycle
from shared.tasks.model import Task
from shared.tasks.queueing import admission, timers
from tests.support.console import start_console
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from worker.duties.charges import Charges
from worker.duties.expired_leases import Lapses
from worker.duties.isolation import write_around_faults
from worker.spend.remote_ledger import RemoteLedger

pytestmark = pytest.mark.anyio


async def claim(gateway):
    return [task.id for task, _ in await write_around_faults(gateway.store, admission.claim, "owner", gateway.site)]


async def change(gateway, task, assignment, *values):
    await gateway.store.write(
        lambda tx, now: tx.execute(f"UPDATE tasks SET {assignment} WHERE id = ?", *values, task["task_id"])
    )


async def queue_health(gateway):
    health = await gateway.ok("resource.read", {"uri": "solar://health"})
    return next(part for part in health["contents"]["components"] if part["component"] == "queue")


@pytest.mark.parametrize("column", ["risk", "profile", "last_event"])
async def test_a_row_that_cannot_be_read_is_shown_and_waits_until_it_can(gateway, operator, column):
    bad, good = await gateway.authorized(), await gateway.authorized()
    ((sound,),) = await gateway.sql(f"SELECT {column} FROM tasks WHERE id = ?", bad["task_id"])
    await change(gateway, bad, f"{column} = 'unheard of'")
    assert await claim(gateway) == [good["task_id"]]
    queue = await queue_health(gateway)
    assert (queue["state"], bad["task_id"][:8] in queue["detail"]) == ("problem", True)
    assert len((await gateway.ok("task.list"))["tasks"]) == 2
    await operator.ok("status")
    assert column in (await gateway.view(bad, "status"))["blocked_detail"]

    await change(gateway, bad, f"{column} = '{sound}'")
    await gateway.tick()
    assert (await queue_health(gateway))["state"] == "ok"


async def test_a_row_that_cannot_be_read_gets_no_consent_but_can_be_cancelled(gateway):
    bad = await gateway.create(queue=True)
    await change(gateway, bad, "risk = 'unheard of'")
    assert await gateway.refusal("task.authorize_run", ref(bad), show_form=say_yes) == "task_too_new"
    assert (await gateway.ok("task.cancel", ref(bad)))["status"] == "cancelled"


async def test_a_task_whose_status_cannot_be_read_is_listed_and_never_moved(gateway):
    bad = await gateway.create()
    await change(gateway, bad, "status = 'unheard of'")
    assert len((await gateway.ok("task.list"))["tasks"]) == 1
    assert await gateway.refusal("task.archive", ref(bad) | {"reason": "r"}) == "task_too_new"


@pytest.mark.parametrize("damage", ["UPDATE tasks SET risk = 'unheard of'", "UPDATE runs SET lane = 'unheard of'"])
async def test_an_active_task_that_cannot_be_read_holds_up_no_claim_and_keeps_its_result(gateway, stranger, damage):
    bad, running = await gateway.active()
    await gateway.store.write(lambda tx, now: tx.execute(damage))
    good = await stranger.authorized()
    assert await claim(gateway) == [good["task_id"]]
    await gateway.finish(running, result="kept")
    assert (await gateway.view(bad, "result"))["result"]["text"] == "kept"


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize("made", ["authorized", "active"])
async def test_junk_in_any_column_of_a_task_breaks_no_list_and_no_claim(gateway, stranger, operator, made):
    await getattr(gateway, made)()
    (bad,) = (await gateway.ok("task.list"))["tasks"]
    for column in Task.__struct_fields__:
        ((sound,),) = await gateway.sql(f"SELECT {column} FROM tasks WHERE id = ?", bad["task_id"])
        try:
            await change(gateway, bad, f"{column} = x'ff'")
        except (Refusal, sqlite3.IntegrityError):
            continue  # A constraint keeps this column sound.
        good = await stranger.authorized()
        ((task, running),) = await write_around_faults(gateway.store, admission.claim, "owner", gateway.site)
        assert task.id == good["task_id"], column
        await gateway.tick()
        for operation in ("task.list", "status", "approval.list"):
            assert (await operator.call(operation))["ok"], (column, operation)
        await gateway.finish(running)
        await change(gateway, bad, f"{column} = ?", sound)
        await change(gateway, bad, "parked_for = NULL, parked_until = NULL")


@pytest.mark.full
def test_the_commands_and_the_console_show_damaged_tasks_and_runs(solar):
    task_ids = [solar.data("run", f"echo answer-{n}", "--provider=shell")["task_id"] for n in range(3)]
    solar.sql("UPDATE tasks SET risk = 'unheard of', created_at = 'never' WHERE id = ?", task_ids[0])
    solar.sql("UPDATE runs SET report_json = '{' WHERE task_id = ?", task_ids[1])
    solar.sql("UPDATE runs SET outcome = 'unheard of' WHERE task_id = ?", task_ids[2])
    assert len(solar.data("task", "list")["tasks"]) == 3
    assert "report_unreadable" in solar.cli("--json", "status").stdout
    assert "answer-1" in solar.cli("task", "show", task_ids[1], "--view=result").stdout

    _, url = start_console(solar)
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        home = browser.get(url)
        pages = ["tasks", *(f"tasks/{task_id}" for task_id in task_ids)]
        assert [browser.get(home.url.join(page)).status_code for page in pages] == [200] * 4
        assert all(task_id in browser.get(home.url.join("overview")).text for task_id in task_ids)


async def store_policy(gateway, **fields):
    insert = "INSERT INTO pool_policies (revision, applied_at, policy_json) VALUES (1, 0, ?)"
    await gateway.store.write(lambda tx, now: tx.execute(insert, json.dumps({"revision": 1} | fields)))


async def test_a_policy_with_names_of_a_newer_version_still_holds_and_keeps_them(gateway, stranger, home):
    newer = {"provider_capacity": {"oracle": 2, "shell": 1}, "enabled_reader_profiles": ["oracle_v1"]}
    await store_policy(gateway, **newer)
    first, _ = await gateway.authorized(), await stranger.authorized()
    assert await claim(gateway) == [first["task_id"]]

    proposed = await gateway.ok("async_execution.propose", {"global_capacity": 2}, show_form=say_yes)
    proposal = {name: proposed[name] for name in ("revision", "proposal_digest")}
    applied = await gateway.ok("async_execution.apply", proposal, show_form=say_yes)
    assert {name: applied[name] for name in newer} == newer


async def test_no_task_starts_without_a_field_of_the_policy_and_the_refusal_names_it(gateway):
    await gateway.authorized()
    await store_policy(gateway, quiet_hours=[1, 2])
    with pytest.raises(Refusal) as refused:
        await claim(gateway)
    assert "quiet_hours" in refused.value.hint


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
        await store.write(ledger_outbox.remove, await store.read(ledger_outbox.messages_of_run, run_id))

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
    await change(gateway, bad, "status = 'unheard of'")
    duty = Lapses(store, lease_seconds=60)
    await duty.run_once()
    with pytest.raises(ExceptionGroup):
        await duty.run_once()
    assert (await stranger.view(good))["status"] == "error"
