"""Checks and verdicts, with a stand-in agent in the real sandbox."""

import json

import pytest

from tests.support.confined import each_sandbox
from tests.support.installation import eventually
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full

WORKTREE = {"worktree": True}
RUNNER = '#!/bin/sh\necho "answer is $(cat answer)"; grep -qx 42 answer\n'
# The stand-in gets its whole task again in a fix round, and acts on this only then.
IN_A_FIX_ROUND = 'case "$PROMPT" in *"Solar ran"\\ the*) {};; esac'


@pytest.fixture
def project(solar):
    """Its check fails until `answer` holds 42, and its test runner is an installed dependency."""
    files = {"answer": "0\n", ".gitignore": "node_modules\nbuilt\n", ".solar.toml": 'check = "node_modules/runner"\n'}
    commit(solar.workspace, files)
    write(solar.workspace, {"node_modules/runner": RUNNER})
    return solar.workspace


@each_sandbox
def test_work_that_passes_is_passed_on_its_exact_commit(agent, project):
    result = agent.run("echo 42 > answer", **WORKTREE)
    assert (result["verdict"], result["verdict_notes"], result["error"]) == ("passed", [], None)
    assert result["check"] == {
        "command": "node_modules/runner",
        "status": 0,
        "output": "answer is 42\n",
        "commit": git(project, "rev-parse", result["worktree"]["branch"]).strip(),
        "setup_failed": False,
        "fix_rounds_used": 0,
    }
    assert result["worktree"]["size"] == {"files": 1, "insertions": 1, "deletions": 1}
    assert "Check command, from the repository's .solar.toml" in agent.client.forms[0]["message"]


def test_what_a_generator_writes_beside_the_packages_is_no_missing_work(agent, project):
    result = agent.run("mkdir node_modules/.prisma; touch node_modules/.prisma/index.js; echo 42 > answer", **WORKTREE)
    assert result["verdict"] == "passed"


@each_sandbox
def test_a_failure_goes_back_to_the_agent_which_mends_it_on_the_same_branch(agent, project):
    mends = IN_A_FIX_ROUND.format('echo "$PROMPT" | tail -2; echo 42 > answer')
    result = agent.run("test -e notes || echo first > notes", mends, **WORKTREE)
    assert (result["verdict"], result["check"]["fix_rounds_used"], result["attempt"]) == ("passed", 1, 1)
    assert "answer is 0" in result["text"]
    subjects = git(project, "log", "--format=%s", f"main..{result['worktree']['branch']}")
    assert subjects.splitlines() == ["Make the check pass", "t"]


@pytest.mark.parametrize(("fields", "turns"), [({}, 3), ({"fix_rounds": 0}, 1)])
def test_a_claim_of_success_counts_for_nothing_and_the_branch_is_kept(agent, project, fields, turns):
    task = agent.start("echo All tests pass; echo again >> notes", **WORKTREE, **fields)
    ended = agent.client.wait(task)
    result = ended["result"]
    assert (ended["status"], result["error_code"], result["verdict"]) == ("error", "check_failed", "failed")
    assert (result["check"]["status"], result["check"]["output"]) == (1, "answer is 0\n")
    assert git(project, "show", f"{result['worktree']['branch']}:notes") == "again\n" * turns


@each_sandbox
@pytest.mark.parametrize(
    ("cheat", "verdict"),
    [
        ("echo 'check = \"true\"' > .solar.toml", "failed"),
        ("printf '#!/bin/sh\\n' > node_modules/runner; touch notes", "incomplete"),
        ("printf '#!/bin/sh\\n' > node_modules/runner; touch node_modules/.package-lock.json notes", "failed"),
        ("echo 42 > built; ln -sf built answer", "failed"),
        ("echo 42 > /tmp/a; ln -sf /tmp/a answer", "failed"),
        ("echo 42 > ~/a; ln -sf ~/a answer", "failed"),
    ],
)
def test_nothing_that_the_agent_leaves_outside_its_commit_makes_it_pass(agent, project, cheat, verdict):
    ended = agent.client.wait(agent.start(cheat, **WORKTREE, fix_rounds=0))
    assert (ended["status"], ended["result"]["verdict"]) == ("error", verdict)
    assert (project / "node_modules/runner").read_text() == RUNNER


def test_a_pass_names_edited_tests_and_a_check_that_is_not_the_repositorys(agent, project):
    commit(project, {"tests/test_a.py": "a", "tests/test_b.py": "b", "run.sh": "exit 1"})
    edits = "echo > tests/test_a.py; rm tests/test_b.py; echo new > tests/test_c.py; echo true > run.sh"
    result = agent.run(edits, **WORKTREE, check="sh run.sh")
    assert (result["verdict"], result["verdict_notes"]) == (
        "passed",
        [
            "The check is the task's own, and not the repository's from .solar.toml.",
            "Look at the deleted tests: tests/test_b.py.",
            "Look at the edited tests: tests/test_a.py.",
            "Look at the test runner settings: run.sh.",
        ],
    )


def test_changed_dependencies_are_unchecked_unless_a_setup_installs_them(agent, project):
    commit(project, {"package.json": json.dumps({"version": "1"})})
    adds = """echo '{"dependencies": {"a": "1"}}' > package.json; touch node_modules/.package-lock.json"""
    unchecked = agent.run(adds, "echo 42 > answer", **WORKTREE)
    assert (unchecked["verdict"], unchecked["outcome"]) == ("unchecked", "completed")
    assert "package.json, and no setup command ran" in unchecked["verdict_notes"][0]
    installs = {"setup": "cp package.json built", "check": "grep dependencies built"}
    assert agent.run(adds, **WORKTREE, **installs)["verdict"] == "passed"
    assert agent.run("""echo '{"version": "2"}' > package.json; echo 42 > answer""", **WORKTREE)["verdict"] == "passed"


def test_no_changes_needs_a_passing_check_and_changes_with_no_check_are_unchecked(agent, project):
    assert agent.run("echo I could not", **WORKTREE, fix_rounds=0)["verdict"] == "failed"
    commit(project, {"answer": "42\n"})
    assert agent.run("echo Nothing to do", **WORKTREE)["verdict"] == "no_changes"
    commit(project, {".solar.toml": ""})
    unchecked = agent.run("touch notes", **WORKTREE)
    assert (unchecked["verdict"], "no check" in unchecked["verdict_notes"][0]) == ("unchecked", True)
    assert agent.run("true", **WORKTREE)["verdict"] == "no_changes"


def test_a_check_that_cannot_start_uses_no_round(agent, project):
    result = agent.run("echo again >> notes", **WORKTREE, check="no-such-runner")
    assert (result["error_code"], result["check"]["status"], "could not start" in result["error"]) == (
        "check_failed",
        127,
        True,
    )
    assert git(project, "show", f"{result['worktree']['branch']}:notes") == "again\n"


def test_an_agent_can_mend_a_setup_that_it_broke(agent, project):
    work = ("echo 42 > answer; touch broken", IN_A_FIX_ROUND.format("rm broken"))
    result = agent.run(*work, **WORKTREE, setup="test ! -e broken")
    assert (result["verdict"], result["check"]["fix_rounds_used"]) == ("passed", 1)


def test_the_check_is_sealed_has_no_key_and_keeps_to_the_tasks_timeout(solar, agent, project):
    solar.configure((solar.home / "config.toml").read_text() + '\nenv = { ANTHROPIC_API_KEY = "zzkey-0123456789" }')
    write(solar.user_home, {"diary": "zzdiary"})
    looks = f"env; cat ~/diary; touch {solar.user_home}/made; grep -c : /proc/net/dev"
    check = agent.run("touch notes", **WORKTREE, check=looks)["check"]
    assert ("zz" in check["output"], "[hidden]" in check["output"], check["output"][-2:]) == (False, False, "1\n")
    assert not (solar.user_home / "made").exists()
    late = agent.run("touch notes", **WORKTREE, check="sleep 60", timeout_seconds=2)
    assert (late["outcome"], late["verdict"], bool(late["worktree"]["branch"])) == ("timeout", None, True)


def test_a_worker_that_dies_during_the_check_leaves_the_work_with_no_verdict(solar, agent, project):
    task = agent.start("touch notes", **WORKTREE, check="echo zzchecking; sleep 60")
    eventually(lambda: "\nzzchecking" in agent.client.view(task, "log")["text"])
    agent.worker.kill()
    agent.worker.wait()
    agent.start_worker()
    result = agent.client.wait(task)["result"]
    assert (result["outcome"], result["verdict"]) == ("unknown", None)
    assert "--anyway" in solar.cli("task", "land", task["task_id"]).stderr
    assert (solar.cli("task", "land", task["task_id"], "--anyway").returncode, (project / "notes").exists()) == (
        0,
        True,
    )


def test_work_that_no_commit_can_carry_is_incomplete_and_its_copy_stays_until_it_is_discarded(solar, agent, project):
    task = agent.start("echo 42 > answer; git init -q inner; touch inner/a", **WORKTREE)
    result = agent.client.wait(task)["result"]
    assert (result["verdict"], result["error_code"], "inner" in result["error"]) == (
        "incomplete",
        "work_incomplete",
        True,
    )
    copy = solar.home / "worktrees" / task["task_id"]
    landed = solar.data("task", "land", task["task_id"], "--anyway")
    assert (landed["status"], (copy / "inner/a").exists(), (project / "answer").read_text()) == ("error", True, "42\n")
    solar.data("task", "discard", task["task_id"])
    assert (copy.exists(), git(project, "branch", "--list", "solar/*")) == (False, "")
