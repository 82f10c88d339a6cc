"""The inbox, the form for a new task, replies and trust, without JavaScript."""

import pytest

from shared.tasks.endings import Checkpoint, Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support.in_process import say_yes
from tests.support.repositories import commit

pytestmark = pytest.mark.anyio


async def asking(gateway, **fields):
    task, claim = await gateway.active(provider="claude", budget_usd=1, **fields)
    report = RunReport(verdict=Verdict.QUESTION, question="zzwhich?")
    await gateway.store.write(runs.finish, claim, Ending(Outcome.COMPLETED, report, "", Checkpoint("talk"), calls=[]))
    return task


async def test_the_inbox_goes_by_repository_with_the_most_urgent_first(console, gateway):
    for name in ("zzquiet", "zzurgent"):
        (gateway.workspace / name).mkdir()
    quiet, urgent = ({"folder": str(gateway.workspace / name)} for name in ("zzquiet", "zzurgent"))
    await gateway.ended(Outcome.FAILED, title="zzfailed", **urgent)
    await asking(gateway, title="zzasking", **urgent)
    await gateway.active(title="zzrunning")
    await gateway.create(title="zzwaiting", queue=True, **quiet)
    text = (await console.open("")).text
    order = ("No worker", "zzurgent", "zzasking", "zzwhich?", "zzfailed", "zzquiet", "zzwaiting", "zzrunning")
    assert sorted(order, key=text.index) == list(order)


async def test_an_answer_that_is_refused_is_kept_and_can_be_sent_again(console, gateway):
    task = await asking(gateway)
    page = await console.open(*(await console.open("")).links(**{"class": "title"}))
    assert "Its agent asks zzwhich?" in page.text
    refused = await console.submit(page, "reply", text="zzblue", row_version="1")
    assert (refused.status, "is kept" in refused.text) == (409, True)
    again = await console.open(str(page.url))
    assert "Your answer zzblue" in again.text
    assert "approve" in (await console.submit(again, "reply", text="zzblue")).forms
    assert (await console.submit(again, "reply", text="zzblue")).status == 409
    assert await gateway.notes(task, "replied") == ["zzblue"]


async def test_a_form_that_is_sent_twice_makes_one_task_in_the_folder_that_it_names(console, gateway, tmp_path_factory):
    commit(other := tmp_path_factory.mktemp("other").resolve())
    page = await console.open("new")
    typed = {"instructions": "Fix it\r\nWell.", "folder": f" {other}/ ", "provider": "claude", "check": "true"}
    for _ in range(2):
        asked = await console.submit(page, "new", **typed, budget_usd="2.5", hosts="a.example, b.example")
        assert all(words in asked.text for words in ("a.example, b.example", "$2.50", "Exactly what you are approving"))
    assert await gateway.sql("SELECT title, instructions, workspace FROM tasks") == [
        ("Fix it", "Fix it\nWell.", str(other))
    ]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ({"folder": "/no/such"}, "no such folder"),
        ({"folder": "~zznobody\0"}, "no such folder"),
        ({}, "must be in a git repository"),
        ({"budget_usd": "lots"}, "budget_usd"),
        ({"hosts": "not/a/host"}, "hosts"),
    ],
)
async def test_a_mistake_in_the_form_is_named_and_loses_nothing(console, gateway, typed, cause):
    page = await console.submit(await console.open("new"), "new", instructions="zzlong", provider="claude", **typed)
    assert (page.status >= 400, cause in page.text, "zzlong" in page.text) == (True, True, True)
    assert typed.items() <= page.forms["new"][1].items()
    assert await gateway.sql("SELECT id FROM tasks") == []


async def test_what_a_new_task_will_lack_is_said_before_it_is_approved(console, gateway):
    commit(gateway.workspace, {"a": "1"})
    (gateway.workspace / "a").write_text("2")
    page = await console.submit(
        await console.open("new"), "new", instructions="Go", provider="claude", folder="project"
    )
    assert "Uncommitted work is left out: a" in page.text
    assert "approve" in (await console.open(*page.links(id="onward"))).forms


async def test_trust_and_refused_hosts_are_listed_and_trust_can_be_revoked(console, gateway):
    commit(gateway.workspace)
    for refused in (["b.example"], ["a.example", "b.example"]):
        _, claim = await gateway.active(provider="claude", worktree=True, budget_usd=1, title="zztask")
        await gateway.finish(claim, Outcome.FAILED, refused_hosts=refused)
    await gateway.ok("workspace.trust", {"hosts": ["a.example"], "web_search": True}, show_form=say_yes)
    page = await console.open("trust")
    wanted = ("its model and a.example, and may search", "b.example 2 runs", "--hosts a.example,b.example --web-search")
    assert ([words for words in wanted if words not in page.text], page.text.count("trust --hosts")) == ([], 1)
    assert "None is." in (await console.submit(page, "revoke")).text
    assert await gateway.sql("SELECT id FROM trusts") == []
