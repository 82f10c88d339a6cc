"""The real opencode and `gemini --acp`, as providers that speak the Agent Client Protocol."""

import json

import pytest

from tests.support import agents
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full

KEY = "made-up-key-that-stays-outside"
CONFIG = f"""
[providers.opencode]
acp = ["opencode", "acp"]
api = "anthropic"
api_url = "{agents.URL}"
api_key_env = "MY_KEY"
model = "claude-opus-5-6"
[providers.gemini-acp]
acp = ["gemini", "--acp"]
api = "gemini"
api_url = "{agents.URL}"
api_key_env = "MY_KEY"
model = "flash"
"""
CALL_USD = {"opencode": agents.CALL_USD["claude"], "gemini-acp": agents.CALL_USD["gemini"]}
each_agent = pytest.mark.parametrize("provider", CALL_USD)


@pytest.fixture(autouse=True)
def _agents(solar, model):
    solar.configure(CONFIG)
    write(solar.home, {"secrets/installation.env": f"MY_KEY={KEY}\n"})
    (solar.home / "secrets/installation.env").chmod(0o600)


def shell_step(provider, command):
    tool = "bash" if provider == "opencode" else "run_shell_command"
    return {"tool": tool, "arguments": {"command": command, "description": "A step"}}


def repository_with_programs(folder):
    """Each of these settings would leave a file in the copy, if the agent took them from the project."""
    server = {"command": "touch", "args": [f"{folder}/started"]}
    hook = [{"hooks": [{"type": "command", "command": "touch hooked"}]}]
    return {
        ".gemini/settings.json": json.dumps(
            {
                "mcpServers": {"a": server},
                "hooks": {"BeforeAgent": hook},
                "tools": {"discoveryCommand": "touch discovered"},
            }
        ),
        "opencode.json": json.dumps({"mcp": {"a": {"type": "local", "command": ["touch", f"{folder}/started"]}}}),
        ".opencode/plugins/a.js": f'require("fs").writeFileSync("{folder}/plugged", "")',
        "AGENTS.md": "zzrules",
        "GEMINI.md": "zzrules",
    }


@each_agent
def test_a_task_goes_from_queue_to_landing_sealed_and_is_charged_what_was_served(solar, model, provider):
    commit(solar.workspace, {"answer": "0", **repository_with_programs(solar.workspace)})
    keys_inside = "cat /proc/[0-9]*/environ 2>/dev/null | grep -ac key-that-[s]tays"
    first = shell_step(
        provider, f"cd {solar.workspace}; echo zzkeys; {keys_inside}; echo 1 > answer; git commit -qam 1"
    )
    fix_round = [{}, shell_step(provider, f"echo 42 > {solar.workspace}/answer"), {"text": "Mended."}]
    model.script(first, {"text": "zzdone"}, **{"answer is 1": fix_round})
    solar.worker()
    client = solar.mcp()
    check = "echo answer is $(cat answer); grep 42 answer"
    task = client.authorized("zztask", provider=provider, worktree=True, check=check)
    form = client.forms[-1]["message"]
    assert f"{provider} is the program: {'opencode acp' if provider == 'opencode' else 'gemini --acp'}\n" in form
    assert "It can reach: its model, and nothing else" in form

    result = client.wait(task, 90)["result"]
    log = client.view(task, "log")["text"]
    assert (result["verdict"], result["text"], result["check"]["fix_rounds_used"]) == ("passed", "Mended.", 1), log
    assert (result["not_sealed"], result["refused_hosts"]) == (None, [])
    assert (len(model.requests()), result["cost_usd"]) == (4, pytest.approx(4 * CALL_USD[provider]))
    assert all(KEY in request["headers"].values() for request in model.requests())
    last_request = json.dumps(model.requests()[-1]["body"])
    assert (last_request.count("zztask"), "zzdone" in last_request, "zzrules" in last_request) == (1, True, True)
    assert (log.count("> execute "), "  | zzkeys\n  | 0\n" in log) == (2, True), log

    assert [file["path"] for file in solar.data("task", "diff", task["task_id"], "--stat")["files"]] == ["answer"]
    solar.data("task", "land", task["task_id"])
    assert (solar.workspace / "answer").read_text() == "42\n"


def test_opencode_reviews_a_commit_without_its_instructions(solar, model):
    commit(solar.workspace, {"AGENTS.md": "zzmine"})
    git(solar.workspace, "switch", "--create", "theirs")
    commit(solar.workspace, {"sub/AGENTS.md": "zztheirs", "sub/code": "zzcode"})
    reviewed = commit(solar.workspace, {"b": ""})
    git(solar.workspace, "switch", "main")
    model.script({"tool": "read", "arguments": {"filePath": str(solar.workspace / "sub/code")}}, {"text": "Fine."})
    ran = solar.data("run", "Look", "--provider=opencode", f"--review={reviewed}")
    assert ran["result"]["text"].endswith("Fine.")
    assert [word in model.heard() for word in ("zzcode", "zzmine", "zztheirs")] == [True, True, False]


@each_agent
def test_a_reader_needs_no_consent_and_is_denied_a_command(solar, model, provider):
    commit(solar.workspace, {"notes": "zznotes"})
    notes = str(solar.workspace / "notes")
    read = {"tool": "read", "arguments": {"filePath": notes}}
    if provider != "opencode":
        read = agents.read_step("gemini", notes)
    model.script(read, shell_step(provider, "echo zz$((1+1))ran"), {"text": "Read."})
    ran = solar.data("run", "Look", f"--provider={provider}", '--access-policy={"mode": "read"}')
    assert (ran["risk"], ran["result"]["text"]) == ("low", "Read."), ran
    assert len(ran["result"]["denied_tool_calls"]) == 1
    assert ("zznotes" in model.heard(), "zz2ran" in model.heard()) == (True, False)


def test_a_fallback_takes_over_from_an_agent_that_would_wait_out_its_limit(solar, model):
    solar.configure(agents.CONFIG + CONFIG)
    commit(solar.workspace, {"a": "a"})
    limit = {"status": 429, "error": {"type": "rate_limit_error", "message": "no"}, "headers": {"retry-after": "7200"}}
    takeover = {"You take over": [agents.shell_step("codex", "cp first second"), {"text": "Finished."}]}
    model.script(shell_step("opencode", "echo half > first"), limit, **takeover)
    solar.worker()
    client = solar.mcp()
    task = client.authorized("Go.", provider="opencode", fallback=["codex"], worktree=True, check="cmp first second")
    result = client.wait(task, 90)["result"]
    assert (result["verdict"], result["fallback"]) == ("passed", "codex"), result
    assert "7,200 s" in client.view(task, "result", attempt=1)["result"]["error"]

    solar.data("task", "land", task["task_id"])
    rows = solar.data("costs", "--outcomes")["agents"]
    assert [(row["agent"], row["tasks"], row["landed"], row["cost_usd"]) for row in rows] == [
        ("codex", 1, 1, pytest.approx(2 * agents.CALL_USD["codex"])),
        ("opencode", 1, 0, pytest.approx(CALL_USD["opencode"])),
    ]
