import random
import re
import sqlite3
from contextlib import closing
from unittest.mock import patch

import anyio
import pytest

from shared.base import ids
from shared.installation.home import Home
from shared.store import Tx
from shared.tasks import search, search_index
from shared.tasks.search import TaskSearch
from tests.support.outsider import connected
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

WORDS = ("fix", "Fixes", "prefix", "42", "#42", "421", "a", "fuzz", "src/app.py", "Ärger", "修复登录", "100%", "x_y")
TERMS = (*WORDS, "fi", "fuz", "app", "登录", "%", "4", "b", "absent")


async def titles(gateway, query, **more):
    return [task["title"] for task in (await gateway.ok("task.list", {"query": query} | more))["tasks"]]


async def create_all(gateway, all_titles):
    async with anyio.create_task_group() as tasks:
        for title in all_titles:
            tasks.start_soon(lambda title=title: gateway.create(title=title))


async def test_a_whole_word_ranks_above_its_beginning_and_an_id_and_nothing_matches_inside_either(gateway):
    tasks = {
        "00000000": "Fix bug 42",
        "00000001": "Fix bug 421",
        "42000000": "By its id",
        "00420000": "Inside its id",
        "00000002": "Fix bug 142",
    }
    for start, title in tasks.items():
        with patch.object(ids, "random_id", return_value=start + ids.NIL[8:]):
            await gateway.create(title=title)
    assert await titles(gateway, "42") == ["Fix bug 42", "Fix bug 421", "By its id"]
    assert await titles(gateway, f"00420000{ids.NIL[8:]}") == ["Inside its id"]


async def test_a_renamed_task_is_found_by_its_new_title_alone(gateway):
    task = await gateway.create(title="kept old")
    await gateway.ok("task.update", ref(task) | {"title": "kept new"})
    assert [await titles(gateway, word) for word in ("old", "new", "kept")] == [[], ["kept new"], ["kept new"]]
    assert await gateway.sql("SELECT COUNT(*) FROM task_words") == [(2,)]


def expected_score(task, terms):
    """The rules in the manual's words, with no use of the stored forms."""
    matched = quality = 0
    for term in terms:
        start = "(?<![a-z0-9])" if re.match("[a-z0-9]", term) else ""
        end = "(?![a-z0-9])" if re.match("[a-z0-9]", term[-1]) else ""
        ways = (
            task["task_id"].startswith(term),
            re.search(start + re.escape(term), task["title"].casefold()),
            re.search(start + re.escape(term) + end, task["title"].casefold()),
        )
        if any(ways):
            matched += 1
            quality += max(rank for rank, way in enumerate(ways) if way)
    return matched, quality


@pytest.mark.parametrize("max_candidates", [0, 1000])
async def test_pages_join_up_in_ranked_order_whichever_shortcut_is_taken(
    gateway, stranger, monkeypatch, max_candidates
):
    monkeypatch.setattr(search, "_MAX_CANDIDATES", max_candidates)
    chance = random.Random(0)
    await create_all(gateway, [" ".join(chance.sample(WORDS, 3)) for _ in range(30)])
    await stranger.create(title=" ".join(WORDS))
    newest_first = (await gateway.ok("task.list", {"limit": 50}))["tasks"]
    for query in (*TERMS, *(" ".join(chance.sample(TERMS, 2)) for _ in range(15))):
        scores = {task["task_id"]: expected_score(task, search.words_of(query)) for task in newest_first}
        expected = sorted((task_id for task_id in scores if scores[task_id][0]), key=scores.get, reverse=True)
        listed, arguments = [], {"query": query, "limit": 4, "state": "draft"}
        while arguments.get("cursor", True):
            page = await gateway.ok("task.list", arguments)
            listed += [task["task_id"] for task in page["tasks"]]
            arguments["cursor"] = page["next_cursor"]
        assert (query, listed, page["count"]) == (query, expected, len(expected))
        assert await titles(gateway, query, state="error") == []


@pytest.mark.full
@pytest.mark.only_on("sqlite", "postgresql")
async def test_the_count_of_a_query_says_when_it_stopped(gateway):
    await create_all(gateway, ["common"] * 1000)
    exact = await gateway.ok("task.list", {"query": "common"})
    await gateway.create(title="common")
    capped = await gateway.ok("task.list", {"query": "common"})
    everything = await gateway.ok("task.list")
    counts = [(page["count"], page["count_is_capped"]) for page in (exact, capped, everything)]
    assert counts == [(1000, False), (1000, True), (1001, False)]


async def test_the_longest_query_is_answered(gateway):
    await gateway.create(title="\u4e00")
    assert await titles(gateway, " ".join(chr(0x4E00 + number) for number in range(256))) == ["\u4e00"]


@pytest.mark.only_on("sqlite")
async def test_neither_a_rare_word_nor_a_common_one_reads_every_task(gateway, home, monkeypatch):
    monkeypatch.setattr(search, "_MAX_CANDIDATES", 5)
    monkeypatch.setattr(search, "MAX_COUNTED", 5)
    await gateway.create(title="rare")

    async def steps_after(more):
        await create_all(gateway, ["common"] * more)
        steps = []
        with closing(sqlite3.connect(home.database)) as connection:
            connection.set_progress_handler(lambda: steps.append(None), 1)
            for word, count in (("rare", 1), ("common", 6), ("comm", 6), ("missing", 0)):
                one = TaskSearch(None, None, None, (word,))
                assert (len(one.page(Tx(connection), None, 3)), one.count(Tx(connection))) == (min(count, 3), count)
        return len(steps)

    few = await steps_after(10)
    assert await steps_after(100) < 1.5 * few


@pytest.mark.full
@pytest.mark.only_on("sqlite", "postgresql")
def test_the_tasks_of_a_released_version_are_indexed_as_new_ones_are(solar, url, released):
    if url:
        solar.share(url)
    old_client = released.at(solar).mcp()
    for title in (" ".join(WORDS), "two  spaces\u00a0and (brackets)", "Straße İ 🙂", "a a a", "\\1 'q' [*]"):
        old_client.ok("task.create", {"title": title, "instructions": "true", "provider": "shell"})
    solar.data("migrate")
    with connected(Home(solar.home, url)) as connection:
        tasks = connection.execute("SELECT id, title, search_text FROM tasks").fetchall()
        entries = set(connection.execute("SELECT word, task_id FROM task_words").fetchall())
    assert [text for _, _, text in tasks] == [search_index.search_text(task_id, title) for task_id, title, _ in tasks]
    words = {task_id: re.findall("[a-z0-9]+", title.casefold()) for task_id, title, _ in tasks}
    assert entries == {(word, task_id) for task_id in words for word in words[task_id]}
    assert [task["title"] for task in solar.data("task", "list", "--query=brackets")["tasks"]] == [
        "two  spaces\u00a0and (brackets)"
    ]
