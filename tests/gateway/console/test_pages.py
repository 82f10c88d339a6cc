import random

import pytest

from shared.base.clock import DAY, HOUR
from shared.tasks.endings import Outcome
from tests.support.raw_client import ref
from tests.support.repositories import commit

pytestmark = pytest.mark.anyio

MARKUP = ("<script>alert(1)</script>", "</pre>", '"><img src=x onerror=alert(1)>', "' autofocus='", "&lt;", "{{ 7 }}")
CALL = {"provider": "openai", "model": "gpt-4o", "input_tokens": 1_000_000}


def address(task, rest=""):
    return f"tasks/{task['task_id']}{rest}"


async def test_each_empty_page_says_what_to_do_next(console):
    advice = {
        "": "do 'Make the failing test pass'",
        "overview": "task create",
        "trust": "shows what it covers",
        "approvals": "See the tasks",
        "tasks": "task create",
        "tasks?query=x": "Show all tasks",
        "spend": "budget set",
        "audit": "Queue a task",
        "audit?trace_id=0000": "Copy it from",
    }
    assert [path for path, words in advice.items() if words not in (await console.open(path)).text] == []


async def test_the_overview_shows_what_waits_runs_is_due_and_failed(console, gateway):
    failed = await gateway.ended(Outcome.FAILED, title="zzfailed")
    for _ in range(10):
        await gateway.ended()
    await gateway.active(title="zzrunning")
    await gateway.authorized(title="zzdue", schedule={"cron": "0 3 * * *"})
    await gateway.create(title="zzwaiting", queue=True)
    await gateway.ok("record_call", CALL)
    text = (await console.open("overview")).text
    order = ("zzwaiting", "1 task has failed", "zzrunning", "Recent failures zzfailed", "$2.50 of $100.00", "zzdue")
    assert sorted(order, key=text.index) == list(order)
    await gateway.ok("task.archive", ref(failed) | {"reason": "seen"})
    assert "zzfailed" not in (await console.open("overview")).text


async def test_a_mistake_in_the_settings_is_shown_and_leaves_the_overview_standing(console, gateway, home):
    await gateway.create(title="zzwaiting", queue=True)
    home.config.write_text("zzunknown = 1")
    page = await console.open("overview")
    assert (page.status, "zzwaiting" in page.text, "zzunknown" in page.text) == (200, True, True)


async def test_approving_shows_the_whole_content_and_is_recorded_as_the_consoles(console, gateway, operator):
    instructions = "\nfirst\u202e\n" + "long\n" * 10_000 + "last"
    task = await gateway.create(provider="claude", instructions=instructions, budget_usd=7, queue=True)
    assert "high risk: It declares no access" in (await console.open("approvals")).text
    review = await console.open(f"approvals/{task['task_id'][:8]}")
    assert (await operator.ok("approval.show", {"id": task["task_id"]}))["content"] in review.exact_text
    assert ("Cap $7.00" in review.text, "\u202e" in review.text) == (True, False)
    shown = await console.submit(review, "approve")
    assert ("Authorized by console" in shown.text, "last" in shown.text) == (True, True)
    assert await gateway.sql("SELECT actor, outcome FROM audit WHERE operation = 'approval.grant'") == [
        ("console", "ok")
    ]
    assert len(await gateway.claim()) == 1
    assert "no longer waits" in (await console.submit(review, "deny")).text


async def test_an_answer_does_not_cover_content_that_changed_after_it_was_shown(console, gateway):
    task = await gateway.create(queue=True)
    path = f"approvals/{task['task_id']}"
    review = await console.open(path)
    await gateway.ok("task.approve", ref(await gateway.ok("task.update", ref(task) | {"instructions": "rm -r ."})))
    refused = await console.submit(review, "approve")
    assert (refused.status, "nothing was done" in refused.text, await gateway.claim()) == (409, True, [])
    assert "back in draft" in (await console.submit(await console.open(path), "deny")).text
    assert (await gateway.view(task))["status"] == "draft"


async def test_a_call_that_waits_can_be_approved_and_then_repeated(console, gateway):
    arguments = {"global_capacity": 5}
    approval_id = (await gateway.call("async_execution.propose", arguments))["recovery"]["approval_id"]
    assert "A call to async_execution.propose" in (await console.open("approvals")).text
    assert "15 minutes" in (await console.submit(await console.open(f"approvals/{approval_id}"), "approve")).text
    await gateway.ok("async_execution.propose", arguments, approval_id=approval_id)


async def test_a_task_is_requeued_cancelled_and_archived_only_as_it_was_shown(console, gateway):
    task = await gateway.ended(Outcome.FAILED)
    failed = await console.open(address(task))
    assert (set(failed.forms), "It broke." in failed.text) == ({"requeue", "archive"}, True)
    queued = await console.submit(failed, "requeue")
    stale = await console.submit(failed, "archive")
    assert ("The task has changed" in stale.text, (await gateway.view(task))["status"]) == (True, "queued")
    cancelled = await console.submit(queued, "cancel")
    assert (await console.submit(cancelled, "archive", reason="déjà vu & more")).forms == {}
    assert (await gateway.view(task))["archived_reason"] == "déjà vu & more"


async def test_tasks_are_filtered_and_paged_with_the_filter_kept(console, gateway):
    for number in range(30):
        await gateway.create(title=f"a&b {number}")
    await gateway.create(title="a&b queued", queue=True)
    await gateway.create(title="other")
    first = await console.open("tasks", params={"query": "a&b", "state": "draft"})
    second = await console.open(*first.links(rel="next"))
    listed = [page.links(**{"class": "title"}) for page in (first, second)]
    assert (*map(len, listed), len({*listed[0], *listed[1]}), second.links(rel="next")) == (25, 5, 30, [])


async def test_every_run_of_a_task_keeps_its_result(console, gateway, clock):
    task = await gateway.authorized(schedule={"recurring": True, "recurring_min_interval": 3600})
    for number in range(1, 13):
        (claim,) = await gateway.due()
        await gateway.finish(claim, result=f"zzanswer{number}.")
        clock.ahead += 2 * HOUR
    latest = await console.open(address(task))
    assert ("Result zzanswer12." in latest.text, "zzanswer2." in latest.text) == (True, False)
    assert "zzanswer2." in (await console.open(*latest.links(rel="next"))).text
    assert "Result zzanswer1." in (await console.open(address(task, "?run=1"))).text


async def test_a_batch_and_its_subtasks_lead_to_each_other(console, gateway):
    commit(gateway.workspace)
    reviews = [{"key": "k", "title": "zzchild", "instructions": "x", "provider": "codex"}]
    batch = await gateway.create(title="zzparent", provider="claude", review_batch={"reviews": reviews}, queue=True)
    await gateway.claim()
    page = await console.open(address(batch))
    assert "Subtasks zzchild" in page.text
    assert "zzparent Parent" in (await console.open(*page.links(**{"class": "title"}))).text


async def test_spend_is_charted_by_day_and_broken_down(console, gateway, operator, clock):
    clock.set("2031-04-09T12:00:00+00:00")
    await operator.ok("budget.set", {"limit_usd": 60})
    task = await gateway.create(title="zztask")
    await gateway.ok("record_call", CALL | {"tags": {"task": task["task_id"]}})
    clock.ahead += DAY
    await gateway.ok("record_call", CALL | {"input_tokens": 3_000_000, "tags": {"team": "zzteam", "task": "\tno id"}})
    await gateway.ok("record_call", CALL | {"model": "zzunpriced"})
    text = (await console.open("spend")).text
    chart = ("Wed Apr 9: $2.50", "Thu Apr 10: $7.50", "Wed Apr 30: $1.05, forecast", "comes to $2.00 a day")
    figures = (
        "$10.00 of $60.00",
        "heading for $31.58",
        "not in these amounts: 1",
        "gpt-4o openai 2 4,000,000 0 $10.00",
    )
    assert [words for words in (*chart, *figures) if words not in text] == []
    rows = {
        "provider": "openai 3 5,000,000 0 $10.00",
        "task": f"zztask {task['task_id'][:8]} 1 1,000,000 0 $2.50",
        "tag": "zzteam 1 3,000,000 0 $7.50 No team",
    }
    assert [by for by, row in rows.items() if row not in (await console.open(f"spend?by={by}")).text] == []


async def test_the_audit_is_searched_by_trace_and_hides_reads_until_asked(console, gateway):
    created = await gateway.call("task.create", {"title": "zztask", "instructions": "true", "provider": "shell"})
    await gateway.refusal("task.cancel", ref(created["data"]))
    everything = (await console.open("audit")).text
    created_entry = f"task.create {created['data']['task_id'][:8]} zztask"
    assert (created_entry in everything, "task state refused" in everything) == (True, True)
    assert ("audit.list" in everything, "audit.list" in (await console.open("audit?reads=1")).text) == (False, True)
    found = (await console.open("audit", params={"trace_id": f" {created['trace_id'].upper()} "})).text
    assert ("task.create" in found, "task.cancel" in found) == (True, False)


async def test_a_page_that_refreshes_itself_adds_nothing_to_the_audit(console, gateway):
    task = await gateway.ended()

    async def entries_after(headers):
        for path in ("", "overview", "approvals", "tasks", address(task), "spend", "trust", "audit"):
            assert (await console.open(path, headers=headers)).status == 200
        await console.open("audit", headers={"Solar-Refresh": "1"})  # It writes what is buffered.
        return await gateway.sql("SELECT COUNT(*) FROM audit WHERE actor = 'console'")

    assert [(0,)] < await entries_after({}) == await entries_after({"Solar-Refresh": "1"})


@pytest.mark.parametrize("seed", range(2))
async def test_other_peoples_text_never_becomes_markup(console, gateway, home, seed):
    text = "".join(random.Random(seed).sample(MARKUP, len(MARKUP)))
    task, claim = await gateway.active(title=text, instructions=text)
    home.run_log(claim.run_id).write_text(text)
    await gateway.finish(claim, result=text)
    waiting = await gateway.create(title=text, instructions=text, queue=True)
    await gateway.ok("record_call", CALL | {"model": text, "tags": {"team": text}})
    review = f"approvals/{waiting['task_id']}"
    for path in ("", "overview", "approvals", review, "tasks", address(task), "spend", "spend?by=tag", "audit"):
        page = await console.open(path)
        assert text in page.text
        sources = [attributes.get("src") for tag, attributes in page.elements if tag in ("script", "img")]
        assert sources == ["/static/live.js", "/static/sun.svg"]
        assert not [name for _, attributes in page.elements for name in attributes if name in ("autofocus", "onerror")]
    searched = await console.open("tasks", params={"query": text})
    assert text in [attributes.get("value") for _, attributes in searched.elements]


async def test_a_mistyped_address_gets_a_page_that_says_why(console, gateway):
    task = await gateway.ended()
    statuses = {
        "tasks/ffffffffff": 404,
        "tasks/%00": 400,
        "tasks?state=x": 400,
        "tasks?cursor=%ff": 400,
        address(task, "?run=9"): 404,
        address(task, "?run=-1"): 400,
        address(task, "?runs=x"): 400,
        address(task, "/runs/9/output"): 404,
        address(task, "?before=x"): 400,
        address(task, "/review"): 409,
        address(task, "/review?first_file=-1"): 400,
        address(task, "/file"): 400,
        "approvals/x": 410,
        "spend?project=nowhere": 404,
        "spend?days=x&by=tag&key=%00": 200,
        "audit?cursor=x": 400,
    }
    pages = {path: await console.open(path) for path in statuses}
    assert {path: page.status for path, page in pages.items()} == statuses
    assert all("Overview" in page.text for page in pages.values())


async def test_no_client_is_offered_the_consoles_own_reads(gateway):
    for operation in ("task.runs", "task.tail", "task.preview", "task.lookup", "workspace.reach"):
        assert await gateway.refusal(operation) == "unknown_operation"
