"""The rules for several machines, with two stores on one database."""

import msgspec
import pytest

from gateway.calls.call import Caller, Role
from gateway.pipeline.pipeline import serve_pipeline
from shared.base.clock import HOUR, MINUTE
from shared.installation.config import Config
from shared.installation.home import Home
from shared.processes import locks
from shared.records import journal, workers
from shared.records.workers import RunSite
from shared.store import leases, open_store
from shared.tasks.endings import USAGE_LIMIT, Checkpoint, Ending, Outcome, RunReport
from shared.tasks.runs import orphans, runs
from tests.support.in_process import Gateway
from tests.support.raw_client import ref

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("postgresql")]

ASK = {"provider": "claude", "ask": {}, "queue": True}


@pytest.fixture
def far_home(tmp_path, url):
    return Home(tmp_path / "far", url)


@pytest.fixture
async def far(far_home, gateway, clock):
    """A client in the same workspace, on another machine."""
    caller = Caller(Role.CLIENT, "mcp", str(gateway.workspace))
    async with open_store(far_home, clock) as store, serve_pipeline(far_home, store, caller) as pipeline:
        yield Gateway(pipeline, store, clock, gateway.workspace)


async def start_worker(gateway, *labels):
    machine = msgspec.structs.replace(gateway.site.machine, labels=labels)
    gateway.site = RunSite(machine, Config(worker_labels=labels))

    def publish(tx, now):
        leases.take(tx, tx.machine, 3600, now)
        machine_json = msgspec.json.encode(machine).decode()
        workers.publish(tx, workers.Worker(tx.machine, tx.machine, 1, "0", now, now, machine_json))

    await gateway.store.write(publish)


async def claimed(gateway):
    return [task.id for task, _ in await gateway.claim()]


def writing(scope, *resources):
    return {"access_policy": {"mode": "write", "scopes": [f"/scopes/{scope}"], "resources": resources}}


async def test_a_task_runs_where_it_was_made_and_its_result_is_read_anywhere(gateway, far, home):
    task = await gateway.authorized()
    await start_worker(far, "gpu")
    assert await claimed(far) == []
    ((_, claim),) = await gateway.claim()
    await gateway.finish(claim, result="answer")
    assert (await far.view(task, "result"))["result"]["text"] == "answer"
    error = (await far.call("task.get", {"task_id": task["task_id"], "view": "log"}))["error"]
    assert (error["code"], home.machine in error["hint"]) == ("log_elsewhere", True)


async def test_the_end_of_another_machines_log_says_where_it_is(operator, far, far_home):
    task, _ = await far.active()
    assert far_home.machine in (await operator.ok("task.tail", {"task_id": task["task_id"], "attempt": 1}))["text"]


async def test_a_labelled_task_runs_only_where_the_label_is(gateway, far):
    await start_worker(far, "gpu")
    served, unserved = (
        await gateway.authorized(worker="gpu", folder="/only/there"),
        await gateway.create(**ASK, worker="arm"),
    )
    assert (served["worker_running"], unserved["worker_running"]) == (True, False)
    assert (await gateway.view(unserved, "status"))["blocked_detail"] == "No worker is running for arm."
    assert (await claimed(gateway), await claimed(far)) == ([], [served["task_id"]])


async def test_the_digest_and_the_form_cover_the_label(gateway):
    task, forms = await gateway.authorized(worker="gpu"), []
    moved = await gateway.ok("task.update", ref(task) | {"worker": "arm"})
    assert (moved["approval_withdrawn"], moved["digest"] == task["digest"]) == (True, False)

    async def look(form):
        forms.append(form.content)

    await gateway.refusal("task.authorize_run", ref(await gateway.ok("task.approve", ref(moved))), show_form=look)
    assert "Runs on: any machine with the label arm" in forms[0]


@pytest.mark.only_on("sqlite")
async def test_a_label_is_refused_on_an_embedded_store(gateway):
    assert await gateway.refusal("task.create", {"title": "t", "instructions": "x", **ASK, "worker": "a"}) == (
        "invalid_arguments"
    )


async def test_each_machine_has_the_pools_whole_capacity(gateway, far):
    tasks = [await gateway.authorized(worker="any", **writing(number)) for number in range(7)]
    for side in (gateway, far):
        await start_worker(side, "any")
    assert len(await claimed(gateway)) == 3
    assert (await gateway.view(tasks[-1], "status"))["blocked_by"] != "global_capacity"
    assert len(await claimed(far)) == 3
    assert (await gateway.view(tasks[-1], "status"))["blocked_by"] == "global_capacity"


async def test_a_path_belongs_to_its_machine_and_a_resource_to_all(gateway, far):
    _, claim = await gateway.active(**writing("a", "staging"))
    same_path, same_resource = await far.authorized(**writing("a")), await far.authorized(**writing("b", "Staging"))
    assert await claimed(far) == [same_path["task_id"]]
    assert (await far.view(same_resource, "status"))["blocked_by"] == "resource:staging"
    await gateway.finish(claim)
    assert await claimed(far) == [same_resource["task_id"]]


async def test_a_machine_does_not_judge_anothers_tasks_by_its_own_settings(gateway, far, clock):
    task = await gateway.create(queue=True)
    clock.ahead = 73 * HOUR
    assert await far.tick() is None
    assert (await gateway.view(task))["awaiting_approval"]
    await gateway.tick()
    assert (await gateway.view(task))["status"] == "draft"


async def test_a_conversation_goes_on_where_its_transcript_is(gateway, far, clock):
    for side in (gateway, far):
        await start_worker(side, "any")
    first = await gateway.create(**ASK, worker="any")
    for outcome, code in ((Outcome.FAILED, USAGE_LIMIT), (Outcome.COMPLETED, None)):
        (claim,) = await far.due()
        await far.store.write(runs.finish, claim, Ending(outcome, RunReport(error_code=code), "", Checkpoint("talk")))
        clock.ahead += 2 * MINUTE
        assert await gateway.due() == []
    following = {"title": "t", "instructions": "more", "continues_task_id": first["task_id"], "queue": True}
    assert await gateway.refusal("task.create", following | {"worker": None}) == "continuation_invalid"
    second = await gateway.ok("task.create", following)
    assert (await claimed(gateway), await claimed(far)) == ([], [second["task_id"]])


async def test_only_another_machine_gives_up_a_run_and_only_once_its_lease_is_over(gateway, far, clock):
    await gateway.store.write(leases.take, "owner", 60)
    (begun, claim), (unbegun, late) = await gateway.active(**writing("a")), await gateway.active(**writing("b"))
    await gateway.store.write(runs.attach, claim, 1, None)
    suspects = {claim.run_id, late.run_id}
    assert await far.store.write(orphans.give_up, suspects) == []
    clock.ahead = 2 * MINUTE
    assert await gateway.store.write(orphans.give_up, suspects) == []
    assert len(await far.store.write(orphans.give_up, suspects)) == 2
    assert [run.id for run in await gateway.store.read(orphans.possibly_running_here)] == [claim.run_id]
    await gateway.finish(claim, result="late")
    await gateway.finish(late)
    ended = await far.view(begun, "result")
    assert (ended["status"], ended["result"]["error_code"], ended["result"]["text"]) == ("error", "lease_lost", "late")
    assert ((await far.view(unbegun))["status"], await gateway.store.read(orphans.possibly_running_here)) == (
        "queued",
        [],
    )


async def test_a_lease_has_one_holder_until_it_runs_out(gateway, far, clock):
    async def holders():
        return [await side.store.write(leases.take, "it", 60) for side in (far, gateway)]

    assert await gateway.store.write(leases.take, "it", 60)
    assert await holders() == [False, True]
    clock.ahead = 2 * MINUTE
    assert await holders() == [True, False]


async def test_an_effect_under_way_on_another_machine_is_in_progress_until_its_deadline(gateway, far, far_home, clock):
    journal_key = journal.JournalKey(str(gateway.workspace), clock.operation_id(), "telegram.send", "digest")
    with locks.ownership(far_home) as owner:
        await far.store.write(journal.begin_effect, journal_key, None, owner, clock() + MINUTE)
    asking = {"operation_id": journal_key.operation_id, "recover_only": True}
    assert await far.refusal("telegram.send", **asking) == "outcome_unknown"
    assert await gateway.refusal("telegram.send", **asking) == "operation_in_progress"
    clock.ahead = 2 * MINUTE
    assert await gateway.refusal("telegram.send", **asking) == "outcome_unknown"
