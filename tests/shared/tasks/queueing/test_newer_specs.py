"""Tasks that a newer version of Solar stored, with settings that this one does not know."""

import json

import httpx
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.base.clock import DAY
from shared.base.values import as_json
from shared.installation.config import Config
from shared.installation.home import Home
from shared.records.workers import RunSite
from shared.spend.remote import Ledger
from shared.store import open_store
from shared.tasks import stored_spec
from shared.tasks.endings import Outcome
from shared.tasks.queueing import admission, timers
from shared.tasks.schedule import Schedule
from shared.tasks.spec import AccessPolicy, Continuation, Dependency, Evidence, Review, Reviewer, Spec
from tests.support.console import start_console
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

FULL = Spec(
    provider="claude",
    folder="/work",
    priority="low",
    timeout_seconds=5,
    access_policy=AccessPolicy("read", ("/work",), ("gpu",)),
    review=Review(evidence=(Evidence("a", "b", "c"),), reviewers=(Reviewer("k", "t", "i", "codex"),)),
    schedule=Schedule(cron="* * * * *", recurring=True),
    depends_on=(Dependency("id", "digest"),),
    continues=Continuation("id", 1),
    budget_usd=4.0,
    ledger=Ledger("https://ledger.example"),
)
NEWER = {
    "a field": lambda spec: json.dumps(spec | {"colour": "red"}),
    "a provider": lambda spec: json.dumps(spec | {"provider": "oracle"}),
    "a nested field": lambda spec: json.dumps(spec | {"access_policy": {"mode": "read", "colour": "red"}}),
    "a value": lambda spec: json.dumps(spec | {"priority": "urgent"}),
    "no JSON": lambda spec: "{",
}


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(inner)


@given(st.data(), st.sampled_from([None, False, 0, "", [], {"a": 1}]))
def test_an_unknown_field_is_found_at_any_depth_and_the_rest_is_still_read(data, value):
    stored = json.loads(as_json(FULL))
    data.draw(st.sampled_from(list(objects_in(stored))))["colour"] = value
    read = stored_spec.read(json.dumps(stored))
    assert (read.known, len(read.unknown)) == (FULL, 1)


def test_the_order_and_spacing_of_known_fields_do_not_matter():
    assert stored_spec.read(json.dumps(msgspec.to_builtins(FULL), sort_keys=True)) == stored_spec.StoredSpec(FULL)


async def spec_json(gateway, task):
    return (await gateway.sql("SELECT spec_json FROM tasks WHERE id = ?", task["task_id"]))[0][0]


async def store_spec(gateway, task, text):
    update = "UPDATE tasks SET spec_json = ? WHERE id = ?"
    await gateway.store.write(lambda tx, now: tx.execute(update, text, task["task_id"]))


async def make_newer(gateway, task, change=NEWER["a field"]):
    """Returns the spec as it was. Putting that back stands for an upgrade to a version that knows the setting."""
    before = await spec_json(gateway, task)
    await store_spec(gateway, task, change(json.loads(before)))
    return before


@pytest.mark.parametrize("change", NEWER)
async def test_it_waits_for_a_newer_worker_while_other_tasks_run_and_every_view_works(gateway, operator, change):
    newer, other = await gateway.authorized(), await gateway.authorized()
    known = await make_newer(gateway, newer, NEWER[change])
    ((claimed, claim),) = await gateway.claim()
    assert claimed.id == other["task_id"]
    await gateway.finish(claim)
    assert (await gateway.due(), await gateway.tick()) == ([], None)

    assert (await gateway.ok("task.list"))["count"] == 2
    await operator.ok("status")
    for view in ("detail", "instructions", "result", "error", "history", "log"):
        assert "newer version" in (await gateway.view(newer, view))["next"]
    assert (await gateway.view(newer, "config"))["unknown_settings"]
    assert (await gateway.view(newer, "status"))["blocked_by"] == "needs_newer_worker"

    await store_spec(gateway, newer, known)
    assert await gateway.tick() is None
    assert [task.id for task, _ in await gateway.claim()] == [newer["task_id"]]


async def test_a_line_full_of_them_holds_up_no_task_behind_it(gateway, monkeypatch):
    monkeypatch.setattr(admission, "_LINE_DEPTH", 10)
    for _ in range(12):
        await make_newer(gateway, await gateway.authorized())
    last = await gateway.authorized()
    assert [task.id for _ in range(2) for task, _ in await gateway.claim()] == [last["task_id"]]


async def test_nothing_rewrites_copies_or_consents_to_it_but_it_can_be_put_away(gateway, operator):
    awaited = await gateway.create()
    task = await gateway.create(queue=True, depends_on=[awaited["task_id"]])
    await make_newer(gateway, task)
    stored = await spec_json(gateway, task)
    shown = await operator.ok("approval.show", {"id": task["task_id"]})
    fresh = {"title": "t", "instructions": "true"}
    for operation, arguments in (
        ("task.update", ref(task) | {"title": "renamed"}),
        ("task.schedule", ref(task) | {"recurring": True}),
        ("task.update", ref(awaited) | {"instructions": "false"}),
        ("task.create", fresh | {"revises_task_id": task["task_id"]}),
        ("task.create", fresh | {"continues_task_id": task["task_id"]}),
        ("task.authorize_run", ref(task)),
        ("approval.grant", {"id": task["task_id"], "digest": shown["digest"]}),
    ):
        assert await operator.refusal(operation, arguments, show_form=say_yes) == "task_too_new", operation
    assert len((await operator.ok("approval.list"))["pending"]) == 1
    assert (await gateway.ok("task.archive", ref(task) | {"reason": "r"}))["status"] == "archived"
    assert await spec_json(gateway, task) == stored


async def test_its_wait_for_consent_is_left_to_a_newer_worker_and_other_waits_still_end(gateway, clock):
    writing = {"mode": "write", "scopes": [str(gateway.workspace)]}
    newer, other = [await gateway.create(queue=True, provider="claude", access_policy=writing) for _ in range(2)]
    known = await make_newer(gateway, newer)
    await gateway.store.write(admission.reassess_waiting, gateway.site)
    clock.ahead = 30 * DAY
    assert await gateway.tick() is None
    assert [(await gateway.view(task))["status"] for task in (newer, other)] == ["queued", "draft"]
    await store_spec(gateway, newer, known)
    await gateway.tick()
    assert (await gateway.view(newer))["status"] == "draft"


async def test_a_run_of_it_that_a_newer_worker_began_holds_up_no_claim_and_can_be_closed(gateway, stranger):
    task, claim = await gateway.active()
    await make_newer(gateway, task, NEWER["a provider"])
    assert (await stranger.ended())["status"] == "completed"
    await gateway.finish(claim, Outcome.UNKNOWN)
    failed = await gateway.view(task)
    assert (failed["status"], failed["provider"]) == ("error", "oracle")
    assert await gateway.refusal("task.requeue", ref(failed)) == "task_too_new"


@pytest.mark.only_on("postgresql")
async def test_a_newer_worker_takes_it_out_of_reach_of_the_older_ones_with_its_label(gateway, tmp_path, url):
    gateway.site = site = RunSite(gateway.site.machine, Config(worker_labels=("any",)))
    task = await gateway.authorized(worker="any")
    known = await make_newer(gateway, task)
    assert await gateway.due() == []
    await store_spec(gateway, task, known)
    async with open_store(Home(tmp_path / "newer", url)) as newer:
        await newer.write(timers.fire, site)
        assert await gateway.due() == []
        assert [claimed.id for claimed, _ in await newer.write(admission.claim, "newer", site)] == [task["task_id"]]


@pytest.mark.full
def test_a_real_worker_parks_it_and_the_commands_and_the_console_still_show_it(solar):
    client = solar.mcp()
    newer, waiting = client.authorized("touch ran"), client.queue()
    solar.sql("UPDATE tasks SET spec_json = json_set(spec_json, '$.provider', 'oracle', '$.colour', 'red')")
    other = client.authorized()
    solar.worker()
    assert client.wait(other)["status"] == "completed"
    status = client.view(newer, "status")
    assert (status["blocked_by"], "provider, colour" in status["blocked_detail"]) == ("needs_newer_worker", True)
    assert not (solar.workspace / "ran").exists()
    for command in ("task list", "status", f"task show {newer['task_id']}"):
        assert newer["task_id"][:8] in solar.cli(*command.split()).stdout
    _, sign_in = start_console(solar)
    with httpx.Client(follow_redirects=True, trust_env=False) as browser:
        inbox = browser.get(sign_in)
        paths = ["", "overview", "tasks", "approvals", f"approvals/{waiting['task_id']}", f"tasks/{newer['task_id']}"]
        pages = [browser.get(inbox.url.join(path)) for path in paths]
    assert [page.status_code for page in pages] == [200] * len(paths)
    assert "oracle" in pages[-1].text
