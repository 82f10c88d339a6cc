"""Rivals, with a stand-in agent in the real sandbox, and with the real agent CLIs."""

import json

import pytest

from tests.support import agents, stand_ins
from tests.support.agents import shell_step
from tests.support.confined import Agent
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full

# The stand-in does what its model's name says. As the reviewer it has no model, and recommends the last work.
BY_MODEL = stand_ins.prompt(
    'case "$ARGUMENTS" in *good*) echo 42 > answer;; *better*) echo 42 > answer; echo zzmore > more;; '
    "*bad*) echo zzwrong > answer;; *slow*) touch slow; sleep 60;; "
    """*) echo "$PROMPT" | grep '^+'; """
    """echo "$PROMPT" | sed -n 's/^<work id="\\(.*\\)">/<recommend>\\1<\\/recommend>/p';; esac"""
)


@pytest.fixture
def contest(solar):
    commit(solar.workspace, {"answer": "0\n", ".solar.toml": 'check = "grep -x 42 answer"\nfix_rounds = 0\n'})
    agent = Agent(solar, "overlays")
    agent.start_worker()

    def start(*models, **fields):
        arguments = {"title": "t", "instructions": BY_MODEL, "queue": True, **fields}
        task = agent.client.ok("task.create", arguments | {"rivals": [f"claude:{model}" for model in models]})
        return agent.client.ok("task.authorize_run", ref(task))

    start.client = agent.client
    return start


def rivals_of(solar, task):
    return solar.data("task", "rivals", task["task_id"])["rivals"]


def branches(solar):
    return git(solar.workspace, "branch", "--format=%(refname:short)").split()


def test_the_reviewer_sees_only_those_that_passed_and_landing_one_discards_the_rest(solar, contest):
    task = contest("good", "bad", "better")
    (form,) = contest.client.forms
    assert "claude:good, claude:bad, claude:better" in form["message"]
    assert "edit files and run commands" in form["message"]
    result = contest.client.wait(task, 90)["result"]
    good, bad, better = rivals = rivals_of(solar, task)
    assert [rival["verdict"] for rival in rivals] == ["passed", "failed", "passed"]
    assert (result["text"].count("+42"), "+zzmore" in result["text"], "zzwrong" in result["text"]) == (2, True, False)
    assert (result["recommended_task_id"], better["is_recommended"]) == (better["task_id"], True)
    details = {item["task_id"]: item["detail"] for item in solar.data("inbox")["items"]}
    assert "claude:better, the recommended rival" in details[better["task_id"]]
    assert "task rivals" in solar.cli("task", "land", task["task_id"]).stderr

    solar.data("task", "land", good["task_id"])
    assert (branches(solar), solar.data("inbox")["items"], list(solar.home.glob("worktrees/*"))) == (["main"], [], [])
    assert git(solar.workspace, "show", f"refs/solar/discarded/{bad['task_id']}:answer") == "zzwrong\n"
    outcomes = {row["agent"]: (row["passed"], row["landed"]) for row in solar.data("costs", "--outcomes")["agents"]}
    assert outcomes == {"claude:good": (1, 1), "claude:bad": (0, 0), "claude:better": (1, 0)}


def test_a_reply_that_spoils_the_recommended_rival_is_told(solar, contest, tmp_path):
    told = tmp_path / "told"
    config = solar.home / "config.toml"
    config.write_text(f'notify_command = ["sh", "-c", "cat >>{told}"]\n{config.read_text()}')
    task = contest("good", "better", notify_when=["completed"])
    contest.client.wait(task, 90)
    eventually(lambda: told.exists() and "Verdict: passed, +2" in told.read_text())
    listed = solar.data("task", "rivals", task["task_id"])
    assert "<recommend>" not in listed["reasons"]
    best = listed["rivals"][1]["task_id"]

    replied = contest.client.ok("task.reply", {"task_id": best, "text": stand_ins.prompt("echo 7 > answer")})
    contest.client.wait(contest.client.ok("task.authorize_run", ref(replied)), 90)
    eventually(lambda: "failed: check_failed" in told.read_text())
    assert [item["task_id"] for item in solar.data("inbox")["items"] if item["kind"] == "failed"] == [best]
    assert not any(rival["is_recommended"] for rival in rivals_of(solar, task))
    contest.client.ok("task.land", {"task_id": listed["rivals"][0]["task_id"]})
    assert "Its rivals are then discarded" in contest.client.forms[-1]["message"]


def test_the_first_installed_rival_compares_and_a_missing_one_is_named(solar, contest):
    created = solar.data("task", "create", "Go.", "--provider=agy", "--provider=claude:good")
    assert "agy is not installed here, so its run will fail." in created["notes"]
    assert contest.client.view(created, "config")["config"]["provider"] == "claude"
    contest.client.ok("task.authorize_run", ref(solar.data("task", "approve", created["task_id"])))
    form = contest.client.forms[-1]["message"]
    assert ("cannot follow what agy spends" in form, "cannot follow what claude" in form) == (True, False)


def test_landing_one_stops_a_rival_that_still_runs(solar, contest):
    task = contest("good", "slow")
    eventually(lambda: [rival["status"] for rival in rivals_of(solar, task)] == ["completed", "active"])
    solar.data("task", "land", rivals_of(solar, task)[0]["task_id"])
    eventually(lambda: {rival["status"] for rival in rivals_of(solar, task)} == {"archived"})
    eventually(lambda: (branches(solar), list(solar.home.glob("worktrees/*"))) == (["main"], []))


def test_with_fewer_than_two_finalists_no_reviewer_runs(solar, contest):
    none, one = contest("bad", "bad"), contest("bad", "good")
    assert contest.client.wait(none, 90)["result"]["error_code"] == "subtasks_failed"
    result = contest.client.wait(one, 90)["result"]
    assert (result["recommended_task_id"], result["exit_code"]) == (rivals_of(solar, one)[1]["task_id"], None)
    for task in (none, one):
        solar.data("task", "discard", task["task_id"])
    assert branches(solar) == ["main"]


def test_real_rivals_and_their_reviewer_keep_to_one_budget(solar, model):
    commit(solar.workspace, {"answer": "0\n"})
    solar.worker()
    model.script({"text": "Done."})
    created = solar.data("do", "--provider=claude,codex", "--budget-usd=1", "--check=true", "zztask")
    client = solar.mcp()
    assert client.wait(client.ok("task.authorize_run", ref(created)), 90)["result"]["error_code"] == "subtasks_failed"
    rivals = rivals_of(solar, created)
    assert [(rival["agent"], rival["verdict"]) for rival in rivals] == [
        ("claude", "no_changes"),
        ("codex", "no_changes"),
    ]
    assert [client.wait(rival)["result"]["budget_usd"] for rival in rivals] == [0.45, 0.45]

    model.script(
        shell_step("claude", "echo zz$((1+1)) > answer"), {"text": "Done."}, **{"<recommend>": [{"text": "A."}]}
    )
    created = solar.data("do", "--provider=claude,claude", "--budget-usd=1", "--check=true", "zztask")
    result = client.wait(client.ok("task.authorize_run", ref(created)), 90)["result"]
    call = agents.CALL_USD["claude"]
    assert (result["task_cost_usd"], result["budget_usd"]) == (pytest.approx(5 * call), pytest.approx(1 - 4 * call))
    asked = model.requests()[-1]["body"]
    assert (json.dumps(asked).count("+zz2"), [tool["name"] for tool in asked.get("tools", [])]) == (2, [])
