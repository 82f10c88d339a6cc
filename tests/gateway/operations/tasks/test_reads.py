import json

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.calls import paging
from shared.base.errors import Refusal
from shared.tasks.search import Position
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

AWKWARD = 'plain "quoted" \\ \n\x01 é 漢 🙂 '


async def pages(gateway, operation, arguments, within=lambda data: data):
    cursor = {}
    while True:
        envelope = await gateway.call(operation, arguments | cursor)
        assert len(json.dumps(envelope, ensure_ascii=False, separators=(",", ":"))) <= 30_000
        yield (page := within(envelope["data"]))
        if page["next_cursor"] is None:
            return
        cursor = {"cursor": page["next_cursor"]}


async def test_500_tasks_come_in_pages_that_fit_and_join_up(gateway):
    async with anyio.create_task_group() as tasks:
        for _ in range(500):
            tasks.start_soon(lambda: gateway.create(title='"' * 200))
    for search in ({}, {"query": '" absent'}):
        found = [page async for page in pages(gateway, "task.list", {"limit": 50} | search)]
        listed = [task["task_id"] for page in found for task in page["tasks"]]
        assert len(listed) == len(set(listed)) == found[0]["count"] == 500


async def test_a_megabyte_of_result_comes_in_pages_that_fit_and_join_up(gateway):
    result = AWKWARD * 40_000 + "\x01" * 20_000
    task = await gateway.ended(result=result)
    arguments = {"task_id": task["task_id"], "view": "result"}
    assert (
        "".join([page["text"] async for page in pages(gateway, "task.get", arguments, lambda data: data["result"])])
        == result
    )


async def test_long_instructions_and_logs_come_in_pages_that_fit_and_join_up(gateway, home):
    content = AWKWARD * 2000
    task, claim = await gateway.active(instructions=content)
    home.run_log(claim.run_id).write_text(content * 3)
    await gateway.finish(claim)
    for view, field, whole in (("instructions", "instructions", content), ("log", "text", content * 3)):
        arguments = {"task_id": task["task_id"], "view": view}
        assert "".join([page[field] async for page in pages(gateway, "task.get", arguments)]) == whole


async def test_a_long_history_comes_in_pages(gateway):
    task = await gateway.create()
    for number in range(120):
        task = await gateway.ok("task.update", ref(task) | {"title": str(number)})
    found = pages(gateway, "task.get", {"task_id": task["task_id"], "view": "history"})
    assert [event["row_version"] async for page in found for event in page["events"]] == list(range(121, 0, -1))


async def test_a_search_ranks_by_words_matched_and_takes_them_literally(gateway):
    for title in ("Ärger Report", "100% ärger", "report_x", "reportXx"):
        await gateway.create(title=title)

    async def titles(**search):
        return [task["title"] for task in (await gateway.ok("task.list", search))["tasks"]]

    assert await titles(query="ÄRGER report") == ["Ärger Report", "report_x", "100% ärger", "reportXx"]
    assert await titles(query="%") == ["100% ärger"]
    assert await titles(query="report_") == ["report_x"]
    assert await titles(query="'; --") == []


async def test_a_listing_filters_by_state_and_by_time_of_change(gateway):
    old = await gateway.create(title="old")
    new = await gateway.view(await gateway.create(title="new", queue=True))
    for search in ({"state": "queued"}, {"since": new["updated_at"]}):
        found = await gateway.ok("task.list", search)
        assert ([task["title"] for task in found["tasks"]], found["count"]) == (["new"], 1)
    await gateway.ok("task.approve", ref(old))
    assert (await gateway.ok("task.list", {"since": new["updated_at"]}))["count"] == 2
    assert (await gateway.ok("task.list", {"state": "draft"}))["count"] == 0


async def test_one_section_of_the_instructions_can_be_read(gateway):
    task = await gateway.create(provider="claude", instructions="intro\n## A\na\n```\n## no\n```\n### B\nb\n## C\nc")
    assert (await gateway.view(task, "instructions"))["sections"] == ["A", "B", "C"]
    assert (await gateway.view(task, "instructions", section="A"))[
        "instructions"
    ] == "## A\na\n```\n## no\n```\n### B\nb\n"
    arguments = {"task_id": task["task_id"], "section": "no"}
    assert await gateway.refusal("task.get", arguments | {"view": "instructions"}) == "unknown_section"
    assert await gateway.refusal("task.get", arguments) == "invalid_arguments"


async def test_mandates_are_listed_and_an_unreadable_one_says_why(gateway):
    (folder := gateway.workspace / "sun" / "delegations").mkdir(parents=True)
    (folder / "a.yaml").write_text("delegation:\n  mode: shadow\n  valid_from: 2027-01-01\n")
    (folder / "b.yaml").write_text("delegation:\n  mode: [unclosed\n")
    good, bad = (await gateway.ok("resource.read", {"uri": "solar://delegations"}))["contents"]["mandates"]
    assert (good["name"], good["mode"], good["valid_from"], good["live"]) == ("a", "shadow", "2027-01-01", False)
    assert "not valid YAML" in bad["problem"]


@given(st.text() | st.lists(st.integers() | st.text(), max_size=4).map(paging.encode_cursor))
def test_any_cursor_is_a_usable_position_or_a_refusal(cursor):
    try:
        position = paging.decode_cursor(cursor, Position)
    except Refusal:
        return
    assert 0 <= position.created_at < 2**63
