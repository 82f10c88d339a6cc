"""A task that meets a usage limit halfway, with the real agent CLIs."""

import json
import time

import pytest

from tests.end_to_end.test_conversations import usage_limit
from tests.support import agents, model_server
from tests.support.agents import shell_step
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full


@pytest.fixture
def client(solar, model):
    # Only a subscription has such limits.
    solar.configure(agents.CONFIG.replace("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"))
    commit(solar.workspace, {"a": "a"})
    solar.worker()
    return solar.mcp()


def limit():
    return usage_limit("claude", int(time.time()) + 7200)


def test_codex_finishes_on_the_branch_that_claude_began_and_hears_the_reply(solar, model, client):
    codex = [shell_step("codex", "cp first second"), {"text": "Finished."}, {"text": "zzreplied"}]
    model.script(shell_step("claude", "echo half > first; echo zz$((1+1))printed"), limit(), **{"You take over": codex})
    options = ("--worktree", "--provider", "claude", "--fallback", "codex", "--check", "cmp first second", "--queue")
    task = solar.data("task", "create", "zztask", *options, "--only-if", "test ! -e first")
    client.ok("task.authorize_run", ref(task))
    waited = client.wait(task, 90)
    result = waited["result"]
    assert (result["verdict"], result["fallback"], result["attempt"]) == ("passed", "codex", 2), result
    branch = f"solar/{task['task_id']}"
    assert git(solar.workspace, "branch", "--list", "solar/*").split() == [branch]
    assert git(solar.workspace, "show", f"{branch}:second") == "half\n"
    told = json.dumps(next(request["body"] for request in model.requests() if "/responses" in request["path"]))
    assert ("zztask" in told, "zz2printed" in told) == (True, True)
    claudes = client.view(task, "result", attempt=1)["result"]
    assert [usage["output_tokens"] for usage in claudes["usage"]] == [model_server.OUTPUT]
    assert result["cost_usd"] == pytest.approx(2 * agents.CALL_USD["codex"])
    assert result["task_cost_usd"] == pytest.approx(claudes["cost_usd"] + result["cost_usd"])

    assert solar.at_terminal("resume", answer="y")[0] == 0
    replied = client.ok("task.reply", {"task_id": task["task_id"], "text": "zzmore"})
    client.ok("task.authorize_run", ref(replied))
    assert client.wait(task, 90)["result"]["fallback"] == "codex"
    last = json.dumps(model.requests()[-1]["body"])
    assert ("Finished." in last, "zzmore" in last, last.count("zztask")) == (True, True, 1)


def test_another_model_of_the_same_provider_resumes_the_conversation(solar, model, client):
    (solar.workspace / "notes").write_text("read before the limit")
    resumed = {"A usage limit interrupted you": [{"text": "Finished."}]}
    model.script(agents.read_step("claude", solar.workspace / "notes"), limit(), **resumed)
    result = client.wait(client.queue("question", provider="claude", ask={}, fallback=["claude:haiku"]), 90)["result"]
    assert (result["text"], result["fallback"]) == ("Finished.", "claude:haiku")
    last = model.requests()[-1]["body"]
    assert ("haiku" in last["model"], "read before the limit" in json.dumps(last)) == (True, True)


def test_a_follow_up_that_goes_to_another_provider_is_told_the_earlier_task_and_answer(model, client):
    model.script({"text": "zzanswer"})
    first = client.wait(client.queue("zzfirst", provider="claude", ask={}, fallback=["codex"]), 90)
    model.script(limit(), **{"You take over": [{"text": "Finished."}]})
    follow_up = client.queue("zzsecond", provider="claude", continues_task_id=first["task_id"])
    assert client.wait(follow_up, 90)["result"]["fallback"] == "codex"
    last = json.dumps(model.requests()[-1]["body"])
    assert [word in last for word in ("zzfirst", "zzanswer", "zzsecond")] == [True] * 3


def test_a_fallbacks_work_and_cost_survive_the_death_of_its_worker(solar, model):
    solar.configure(agents.CONFIG.replace("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"))
    commit(solar.workspace, {"a": "a"})
    model.script(limit(), **{"You take over": [shell_step("codex", "echo half > first"), {"text": "", "seconds": 60}]})
    worker = solar.worker()
    client = solar.mcp()
    task = client.authorized("zztask", provider="claude", worktree=True, fallback=["codex"])
    eventually(lambda: sum("/responses" in request["path"] for request in model.requests()) == 2, 60)
    worker.kill()
    worker.wait()
    solar.worker()
    result = client.wait(task, 60)["result"]
    assert (result["outcome"], result["fallback"]) == ("unknown", "codex")
    assert result["cost_usd"] >= agents.CALL_USD["codex"]
    assert git(solar.workspace, "show", f"solar/{task['task_id']}:first") == "half\n"
    assert client.view(task)["provider"] == "claude"
