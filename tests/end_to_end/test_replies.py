"""Questions, replies and steering, and the whole way from a request to landed code, with the real agent CLIs."""

import json
import subprocess

import pytest

from tests.support import agents
from tests.support.agents import shell_step
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full

each_agent = pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
ASKS = {"text": "I stopped.\n<question>Which default do you want?</question>"}


def last_request(model):
    return json.dumps(model.requests()[-1]["body"])


@each_agent
@pytest.mark.parametrize("is_sandboxed", [True, False], ids=["sealed", "no sandbox"])
def test_a_failed_check_goes_into_the_same_conversation_and_every_call_is_charged_once(
    solar, model, provider, is_sandboxed
):
    commit(solar.workspace, {"answer": "0"})
    if not is_sandboxed:
        (solar.root / "bin/bwrap").symlink_to("/bin/false")
    first = shell_step(provider, "echo zz$((1+1))printed; echo 1 > answer; exit 3")
    fix_round = [{}, shell_step(provider, "echo 42 > answer"), {"text": "Mended."}]
    model.script(first, {"text": "zzdone"}, **{"answer is 1": fix_round})
    solar.worker()
    client = solar.mcp()
    task = client.authorized(
        "zztask", provider=provider, worktree=True, check="echo answer is $(cat answer); grep 42 answer"
    )
    result = client.wait(task, 90)["result"]
    assert (result["verdict"], result["text"], result["check"]["fix_rounds_used"]) == ("passed", "Mended.", 1), result
    assert (last_request(model).count("zztask"), "zzdone" in last_request(model)) == (1, True)
    assert (len(model.requests()), result["cost_usd"]) == (4, pytest.approx(4 * agents.CALL_USD[provider]))
    log = client.view(task, "log")["text"]
    assert "  | zz2printed\n" in log
    assert "  = status 3\n" in log or provider == "gemini"
    assert log.count("> check: ") == 2


@each_agent
def test_a_question_waits_with_its_dependents_and_the_reply_needs_consent_to_its_text(solar, model, provider):
    commit(solar.workspace, {".solar.toml": 'check = "test -e first -a -e second"'})
    answered = [{}, shell_step(provider, "cp first second"), {"text": "Done."}]
    model.script(shell_step(provider, "echo 1 > first"), ASKS, zzblue=answered)
    solar.worker()
    client = solar.mcp()
    task = client.authorized("zztask", provider=provider, worktree=True)
    dependent = client.authorized("cat $SOLAR_INPUTS/*", depends_on=[task["task_id"]])
    asked = client.wait(task, 90)
    assert (asked["status"], asked["result"]["verdict"], asked["result"]["question"]) == (
        "queued",
        "question",
        "Which default do you want?",
    )
    assert [client.view(each, "status")["blocked_by"] for each in (task, dependent)] == [
        "needs_answer",
        "blocked_by_dependency",
    ]
    waited = solar.cli("task", "wait", task["task_id"])
    assert (waited.returncode, "task reply" in waited.stderr) == (1, True)

    replied = client.ok("task.reply", {"task_id": task["task_id"][:8], "text": "zzblue"})
    assert (replied["awaiting_approval"], len(model.requests())) == (True, 2)
    client.ok("task.authorize_run", ref(replied))
    assert "zzblue" in client.forms[-1]["message"]
    result = client.wait(task, 90)["result"]
    assert (result["verdict"], result["worktree"]["branch"]) == ("passed", asked["result"]["worktree"]["branch"])
    assert (last_request(model).count("zztask"), "Which default" in last_request(model)) == (1, True)
    assert result["task_cost_usd"] == pytest.approx(2 * result["cost_usd"])
    assert client.wait(dependent)["result"]["text"] == "Done."


@each_agent
def test_a_reply_steers_a_running_agent_which_keeps_its_edits(solar, model, provider):
    commit(solar.workspace)
    steered = [shell_step(provider, "cp first second"), {"text": "Turned."}]
    model.script(shell_step(provider, "echo 1 > first"), {"text": "Too late.", "seconds": 60}, zzturn=[{}, *steered])
    assert solar.at_terminal("trust", answer="y")[0] == 0
    solar.worker()
    client = solar.mcp()
    task = client.queue("zztask", provider=provider, worktree=True)
    eventually(lambda: len(model.requests()) == 2, 60)
    client.ok("task.reply", {"task_id": task["task_id"], "text": "zzturn"})
    result = client.wait(task, 90)["result"]
    assert (result["text"], result["attempt"], client.forms) == ("Turned.", 2, [])
    assert git(solar.workspace, "ls-tree", "--name-only", result["worktree"]["branch"]).split() == ["first", "second"]
    assert last_request(model).count("zztask") == 1


def test_do_asks_on_the_terminal_and_follows_the_steps_the_check_and_the_cost(solar, model):
    commit(solar.workspace, {".solar.toml": 'check = "echo zz$((1+1))checked"'})
    model.script(shell_step("claude", "sleep 1; echo 1 > made"), {"text": "zzanswer"})
    solar.worker()
    status, screen = solar.at_terminal("do", "Make a file", "--provider=claude", "--wait", answer="y")
    order = [
        screen.index(words)
        for words in ("Approve it?", "> Bash", "so far]", "zzanswer", "zz2checked", "Verdict: passed")
    ]
    assert (status, order) == (0, sorted(order)), screen
    assert solar.at_terminal("do", "Another", "--provider=claude", "--wait", answer="n")[0] == 4
    listed = solar.cli().stdout
    assert [words in listed for words in ("passed", "+1 -0", "$0.01", "project", "Make a file", "task land")] == [
        True
    ] * 6


PROJECT = {
    "shop.py": "def total(prices):\n    return 0\n\n\ndef label(name):\n    return name\n",
    "tests/__init__.py": "",
    "tests/test_shop.py": (
        "import unittest\nimport shop\n\n\nclass Shop(unittest.TestCase):\n"
        "    def test_label(self):\n        self.assertEqual(shop.label('a').lower(), 'a')\n"
    ),
    ".gitignore": "__pycache__\n",
}


def writes(name, body):
    test = f"import unittest, {name}\\nclass T(unittest.TestCase):\\n  def test(self): assert {name}.value == 1\\n"
    return shell_step("claude", f"echo '{body}' > {name}.py; printf '{test}' > tests/test_{name}.py")


@pytest.mark.timeout(240)
def test_from_claude_as_the_client_three_tasks_are_checked_answered_and_landed(solar, model):
    project = solar.workspace
    commit(project, PROJECT)
    assert solar.data("init")["check"] == "python3 -m unittest"
    commit(project)
    assert solar.at_terminal("trust", answer="y")[0] == 0
    solar.worker()
    done = {"text": "Done."}
    workers = {
        "zzanswered": [writes("third", "value = 1"), done],
        "Solar ran the check": [{}, writes("second", "value = 1"), done],
        "zzfirst": [writes("first", "value = 1"), done],
        "zzsecond": [writes("second", "value = 2"), done],
        "zzthird": [ASKS],
    }
    servers = json.dumps({"mcpServers": {"solar": {"command": solar.program, "args": ["mcp"]}}})

    def as_client(*calls):
        """Have the real Claude Code make these calls, and return their envelopes."""
        steps = [{"tool": f"mcp__solar__{tool}", "arguments": arguments} for tool, arguments in calls]
        model.script(done, zzclient=[*steps, done], **workers)
        options = ("--print", "--output-format=stream-json", "--verbose", "--allowedTools=mcp__solar")
        printed = solar.cli(
            "zzclient", f"--mcp-config={servers}", *options, program="claude", environment=agents.CLAUDE_ENVIRONMENT
        ).stdout
        events = [event for event in map(json.loads, printed.splitlines()) if event["type"] == "user"]
        return [json.JSONDecoder().raw_decode(event["message"]["content"][0]["content"])[0] for event in events]

    def execute(operation, arguments, **beside):
        return "solar_execute", {"operation": operation, "arguments": arguments, **beside}

    def wait(task_id):
        return "solar_search", {"scope": "tasks", "task_id": task_id, "wait_seconds": 50}

    new = {"provider": "claude", "worktree": True, "queue": True}
    created = as_client(
        *(
            execute("task.create", new | {"title": name, "instructions": f"zz{name}"})
            for name in ("first", "second", "third")
        )
    )
    task_ids = [envelope["data"]["task_id"] for envelope in created]
    *results, inbox = as_client(*map(wait, task_ids), ("solar_search", {"scope": "inbox"}))
    assert [envelope["data"]["result"]["verdict"] for envelope in results] == ["passed", "passed", "question"]
    assert [envelope["data"]["result"]["check"]["fix_rounds_used"] for envelope in results[:2]] == [0, 1]
    assert [item["kind"] for item in inbox["data"]["items"]] == ["question", "to_land", "to_land"]
    _, answered = as_client(execute("task.reply", {"task_id": task_ids[2], "text": "zzanswered"}), wait(task_ids[2]))
    assert answered["data"]["result"]["verdict"] == "passed"

    # With nobody at its prompt, Claude Code cannot show the form, so the person answers in a terminal.
    asked = as_client(*(execute("task.land", {"task_id": task_id}) for task_id in task_ids))
    approval_ids = [envelope["recovery"]["approval_id"] for envelope in asked]
    assert solar.at_terminal("approve", *approval_ids, answer="y")[0] == 0
    landed = as_client(
        *(
            execute("task.land", {"task_id": task_id}, approval_id=approval_id)
            for task_id, approval_id in zip(task_ids, approval_ids, strict=True)
        )
    )
    assert [envelope["data"]["checked_again"] for envelope in landed] == [False, True, True]
    tests = subprocess.run(
        ["/usr/bin/python3", "-m", "unittest"], cwd=project, capture_output=True, text=True, check=True
    )
    assert "Ran 4 tests" in tests.stderr
    assert (
        git(project, "for-each-ref", "--format=%(refname)") + git(project, "status", "--porcelain")
        == "refs/heads/main\n"
    )
    assert (list(solar.home.glob("worktrees/*")), solar.data("inbox")["items"]) == ([], [])
