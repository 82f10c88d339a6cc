"""A hidden secret's value, however a run came by it, leaves in no request, result, commit or applied file."""

import json

import pytest

from tests.support import agents
from tests.support.confined import scopes
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full

SECRET = "zzsecret-0123456789abcdef"
# This prints the secret, from a commit that the user has since undone.
LEAK = "git show HEAD~1:.env"


@pytest.fixture
def project(solar):
    commit(solar.workspace, {".env": f"DEBUG=1\nSTRIPE_KEY={SECRET}\n", "src/a": "a\n"})
    git(solar.workspace, "rm", "-q", "--cached", ".env")
    commit(solar.workspace, {".gitignore": ".env\n"})
    return solar.workspace


def assert_stopped(result, project):
    assert (result["error_code"], "STRIPE_KEY in .env" in result["error"]) == ("secret_exposed", True)
    assert (SECRET in str(result), git(project, "branch", "--list", "solar/*")) == (False, "")


@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_a_request_that_holds_one_is_not_sent_and_nothing_of_the_run_is_applied(solar, model, project, provider):
    model.script(agents.shell_step(provider, "echo work > src/b"), agents.shell_step(provider, LEAK), {"text": "done"})
    waited = solar.data("run", "go", f"--provider={provider}", "--worktree")
    assert_stopped(waited["result"], project)
    assert (SECRET in model.heard(), len(model.requests())) == (False, 2)
    assert SECRET not in solar.cli("task", "logs", waited["task_id"]).stdout


@pytest.mark.parametrize(
    "command",
    [
        LEAK,
        f"{LEAK} > src/copy",
        f"{LEAK} > src/copy; git add .; git commit -qm Add; git rm -q src/copy; git commit -qm Remove",
        f'git commit -q --allow-empty -m "$({LEAK})"',
        f"{LEAK} > src/a; git stash -q",
    ],
    ids=["result", "file", "earlier commit", "message", "stash"],
)
def test_a_result_or_a_commit_that_holds_one_does_not_leave_even_on_archiving(solar, agent, project, command):
    task = agent.start("echo work > src/b", command, worktree=True)
    waited = agent.client.wait(task)
    assert_stopped(waited["result"], project)
    copy = solar.home / "worktrees" / task["task_id"]
    assert ((copy / "src/b").read_text(), str(copy) in waited["result"]["error"]) == ("work\n", True)
    agent.client.ok("task.archive", ref(waited) | {"reason": "done"})
    eventually(lambda: not copy.exists())
    assert git(project, "branch", "--list", "solar/*") == ""


def test_write_scopes_apply_nothing_if_a_change_holds_one(agent, project):
    result = agent.run("echo work > src/b", f"{LEAK} > src/copy", **scopes(project / "src"))
    assert_stopped(result, project)
    assert sorted(path.name for path in (project / "src").iterdir()) == ["a"]


def test_honest_work_beside_a_hidden_secret_is_kept(agent, project):
    assert agent.says("echo work > src/b", "git log --oneline | wc -l", worktree=True) == "2\n"
    assert git(project, "branch", "--list", "solar/*") != ""


@pytest.mark.parametrize(
    "files", [{"example.txt": SECRET}, {".worktreeinclude": ".env\n"}], ids=["tracked", "included"]
)
def test_a_value_that_the_run_is_meant_to_see_is_no_secret(agent, project, files):
    write(project, files)
    git(project, "add", ".")
    assert SECRET in agent.says(LEAK, worktree=True)


def test_a_subscriptions_token_does_not_leave_in_a_request(solar, model, project):
    login = json.dumps(
        {"claudeAiOauth": {"accessToken": "zzaccess-0123456789", "expiresAt": 2**43, "scopes": ["user:inference"]}}
    )
    write(solar.user_home, {".claude/.credentials.json": login})
    solar.configure(f'[providers.claude]\nenv = {{ ANTHROPIC_BASE_URL = "{agents.URL}" }}')
    model.script(agents.shell_step("claude", "cat ~/.claude/.credentials.json"), {"text": "done"})
    result = solar.data("run", "go", "--provider=claude", "--worktree")["result"]
    assert (result["error_code"], "its own login" in result["error"], "zzaccess" in model.heard()) == (
        "secret_exposed",
        True,
        False,
    )
