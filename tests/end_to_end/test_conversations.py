"""Follow-ups and usage limits, with the real agent CLIs."""

import json
import shutil
import time
from datetime import datetime

import pytest

from tests.support import agents, model_server
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full


def follow_up(client, task, words, **fields):
    new = {"title": "t", "instructions": words, "continues_task_id": task["task_id"], "queue": True}
    created = client.ok("task.create", new | fields)
    if created["awaiting_approval"]:
        client.ok("task.authorize_run", ref(created))
    return client.wait(created, 60)


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_a_conversation_goes_on_in_and_out_of_the_sandbox_and_each_turn_counts_only_its_own_usage(
    solar, model, provider
):
    solar.worker()
    client = solar.mcp()
    model.script({"text": "answer-0"})
    task = client.queue("question-0", provider=provider, ask={})
    for turn, fields in enumerate(({}, {"access_policy": None}, {}, {"ask": {}}), 1):
        assert client.wait(task, 60)["status"] == "completed"
        model.script({"text": f"answer-{turn}"})
        task = follow_up(client, task, f"question-{turn}", **fields)
        assert task["result"]["text"] == f"answer-{turn}", task
        heard = json.dumps(model.requests()[-1]["body"])
        assert all(f"question-{n}" in heard and f"answer-{n}" in heard for n in range(turn))
        assert sum(usage["output_tokens"] for usage in task["result"]["usage"]) == model_server.OUTPUT


def test_a_follow_up_in_a_worktree_starts_from_the_earlier_branch(solar, model):
    commit(solar.workspace, {"a": "a"})
    solar.worker()
    client = solar.mcp()
    model.script(agents.shell_step("claude", "echo one > first"), {"text": "done"})
    first = client.wait(client.authorized("begin", provider="claude", worktree=True))
    model.script({}, agents.shell_step("claude", "cp first second"), {"text": "done"})
    git(solar.workspace, "branch", "--move", first["result"]["worktree"]["branch"], "renamed")
    branch = follow_up(client, first, "go on")["result"]["worktree"]["branch"]
    assert git(solar.workspace, "show", f"{branch}:second").strip() == "one"


def usage_limit(provider, resets_at):
    if provider == "codex":
        return {"status": 429, "error": {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": resets_at}}
    if provider == "gemini":
        daily = {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": "RequestsPerDay"}]}
        error = {"code": 429, "message": "You exceeded your current quota. Please retry in 2h.", "details": [daily]}
        return {"status": 429, "error": error}
    limits = {"status": "rejected", "reset": str(resets_at), "representative-claim": "five_hour"}
    headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limits.items()}
    return {"status": 429, "error": {"type": "rate_limit_error", "message": "limit"}, "headers": headers}


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_a_usage_limit_defers_the_task_to_its_reset_and_the_conversation_goes_on(solar, model, provider):
    # Only a subscription has such limits.
    solar.configure(agents.CONFIG.replace("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"))
    (solar.workspace / "notes").write_text("read before the limit")
    resets_at = int(time.time()) + 7200
    first_step = agents.read_step(provider, solar.workspace / "notes")
    model.script(first_step, usage_limit(provider, resets_at))
    solar.worker()
    client = solar.mcp()
    task = client.queue("question", provider=provider, ask={})
    eventually(lambda: client.view(task, "status")["blocked_by"] == "usage_limit")
    deferred = client.view(task)
    assert 0 <= datetime.fromisoformat(deferred["next_run_at"]).timestamp() - resets_at <= 60

    model.script({"text": "from the start"}, {"text": "from where it was"})
    assert solar.at_terminal("resume", answer="y")[0] == 0
    result = client.wait(task)["result"]
    assert (result["text"], result["attempt"]) == ("from where it was", 2)
    assert "read before the limit" in json.dumps(model.requests()[-1]["body"])
    is_same_id = client.view(task)["checkpoint"]["conversation_id"] == deferred["checkpoint"]["conversation_id"]
    assert is_same_id is (provider != "gemini")


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_follow_ups_of_one_task_do_not_hear_each_other_and_a_lost_transcript_is_named(solar, model, provider):
    solar.worker()
    client = solar.mcp()
    model.script({"text": "answer"})
    first = client.wait(client.authorized("question-first", provider=provider), 60)
    for words in "question-left", "question-right":
        assert follow_up(client, first, words)["status"] == "completed"
    heard = json.dumps(model.requests()[-1]["body"])
    assert ("question-first" in heard, "question-left" in heard) == (True, False)

    for kept in solar.home.glob("runs/*.conversation"):
        shutil.rmtree(kept)
    result = follow_up(client, first, "more", ask={}, retries=2)["result"]
    assert (result["error_code"], result["attempt"]) == ("conversation_unavailable", 1)
