import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from pydoc_data.topics import topics

import pytest

from tests.support.installation import eventually
from tests.support.repositories import write
from tests.support.skills import skill, write_skills

SEMANTIC = "[skills]\nsemantic = true\n"


def ids(client, query):
    return [found["id"] for found in client.search(scope="capabilities", query=query)["results"]]


def ranked_by(client):
    return client.search(scope="capabilities", query="anything")["ranked_by"]


def test_a_skill_that_is_added_edited_or_removed_shows_within_two_seconds(solar):
    write_skills(root := solar.workspace / "skills", edited="Apples", removed="Pears")
    client = solar.mcp()
    assert ids(client, "apples pears") == ["edited", "removed"]
    write_skills(root, edited="Grapes", added="Pears")
    shutil.rmtree(root / "removed")
    time.sleep(1.2)
    assert (ids(client, "apples"), ids(client, "pears")) == ([], ["added"])
    (found,) = client.search(scope="capabilities", query="grapes", preferred_namespace="x", limit="3")["results"]
    read = client.tool("solar_docs", {"id": found["id"], "revision": found["revision"], "full": "true"})
    assert "Grapes" in read["data"]["instructions"]
    assert client.search(scope="docs", query="launchd")["results"][0]["id"] == "core-doc:service"
    assert client.tool("solar_search", {"scope": "capabilities"})["error"]["hint"].startswith("arguments.query: ")
    assert not (solar.user_home / ".cache").exists()


@pytest.mark.full
def test_the_handshake_waits_neither_for_2000_new_skills_nor_for_a_locked_store(solar):
    solar.cli("status")
    write_skills(solar.workspace / "skills", **{f"s{number}": f"Task n{number}" for number in range(2000)})
    with closing(sqlite3.connect(solar.home / "state.sqlite")) as holder:
        holder.execute("BEGIN IMMEDIATE")
        clients = [solar.mcp(), solar.mcp()]
        assert len(clients[0].request("tools/list")["result"]["tools"]) == 3
        assert not (solar.home / "index").exists()
        search = {"name": "solar_search", "arguments": {"scope": "capabilities", "query": "n1999"}}
        for client, request_id in [(client, client.send("tools/call", search)) for client in clients]:
            assert client.reply_to(request_id)["result"]["structuredContent"]["data"]["results"][0]["id"] == "s1999"


def test_long_bodies_on_other_matters_do_not_bury_a_description(solar):
    paragraphs, seeded = "\n\n".join(topics.values()).split("\n\n"), random.Random(0)
    described = {"exceptions": "Explain raised exceptions", "classes": "Design a class", "loops": "Speed up a loop"}
    described |= {f"other-{number}": "Something else" for number in range(30)}
    bodies = {name: "\n\n".join(seeded.sample(paragraphs, seeded.randint(5, 150))) for name in described}
    write(solar.workspace, {f"skills/{name}/SKILL.md": skill(described[name], bodies[name]) for name in described})
    client = solar.mcp()
    queries = ("why is this exception raised", "help designing my classes", "looping is slow")
    assert [ids(client, query)[0] for query in queries] == ["exceptions", "classes", "loops"]


@pytest.fixture
def hub(solar, tmp_path_factory):
    """Lets the installation download the model, into a cache that these tests share."""
    passed = {
        name: value
        for name, value in os.environ.items()
        if name.upper().endswith("_PROXY") or name.startswith(("HF_HUB_", "HF_ENDPOINT", "SSL_"))
    }
    solar.environment |= passed | {"HF_HUB_CACHE": str(tmp_path_factory.getbasetemp() / "hub")}
    solar.configure(SEMANTIC)


@pytest.mark.full
@pytest.mark.timeout(600)
def test_no_search_waits_for_the_model_and_meaning_buries_no_rare_word(solar, hub):
    write_skills(
        root := solar.workspace / "skills", **{f"other-{number}": f"Look up word {number}" for number in range(20)}
    )
    write(root, {"calculator/SKILL.md": skill("Work out sums", "Mind the qqzx.")})
    client = solar.mcp()
    assert ranked_by(client) == "words"
    eventually(lambda: ranked_by(client) == "words_and_meaning", seconds=300)
    assert ids(client, "arithmetic")[0] == "calculator"
    assert "calculator" in ids(client, "qqzx")


@pytest.mark.full
@pytest.mark.timeout(600)
def test_the_model_loads_unasked_keeps_its_vectors_and_then_needs_no_network(solar, hub):
    write_skills(root := solar.workspace / "skills", weather="Forecast rain and sunshine", money="Track stock prices")
    first = solar.mcp()
    (cache,) = eventually(lambda: list(solar.home.glob("index/*.npz")), seconds=300)
    written = cache.stat().st_mtime_ns
    first.process.stdin.close()
    assert first.process.wait(10) == 0

    client = solar.mcp(environment={"HF_HUB_OFFLINE": "1"})
    eventually(lambda: ranked_by(client) == "words_and_meaning")
    assert cache.stat().st_mtime_ns == written
    assert ids(client, "will I need an umbrella") == ["weather"]
    write_skills(root, weather="Bake bread and cakes")
    time.sleep(1.2)
    assert ids(client, "a recipe for muffins") == ["weather"]
    assert ids(client, "money")[0] == "money"


def test_a_model_that_cannot_load_leaves_the_search_to_words(solar):
    solar.configure(f'{SEMANTIC}semantic_model = "/no/such/model"')
    write_skills(solar.workspace / "skills", one="Apples")
    client = solar.mcp(stderr=subprocess.PIPE)
    assert ids(client, "apples") == ["one"]
    assert b"by their words alone" in client.process.stderr.readline()
    assert (ids(client, "apples"), ranked_by(client)) == (["one"], "words")


@pytest.mark.full
def test_a_wheel_serves_the_manual(solar):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", solar.root / "site"]
    subprocess.run([*pip, Path(__file__).parents[2]], check=True)
    client = solar.mcp(environment={"PYTHONPATH": str(solar.root / "site")})
    assert client.tool("solar_docs", {"id": "core-doc:skills"})["data"]["folder"].startswith(str(solar.root / "site"))
