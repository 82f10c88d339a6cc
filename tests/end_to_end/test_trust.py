"""Trusting a repository once, and then walking away."""

import json
import shutil

import pytest

from tests.support import agents, stand_ins
from tests.support.installation import eventually
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full


@pytest.fixture
def project(solar):
    commit(solar.workspace, {".solar.toml": 'hosts = ["packages.test"]\n'})
    return solar.workspace


def test_after_solar_trust_five_tasks_from_the_real_claude_run_with_no_form(solar, model, project):
    status, screen = solar.at_terminal("trust", "--hosts=*.example.com", answer="y")
    assert (status, "*.example.com, packages.test" in screen, "never covers" in screen) == (0, True, True)
    solar.worker()

    def create(number):
        arguments = {
            "title": f"t{number}",
            "instructions": "zzjob",
            "provider": "claude",
            "worktree": True,
            "queue": True,
        }
        return {"tool": "mcp__solar__solar_execute", "arguments": {"operation": "task.create", "arguments": arguments}}

    working = [agents.shell_step("claude", "echo work > made"), {"text": "done"}]
    model.script(*map(create, range(5)), {"text": "queued"}, **{"working unattended": working})
    server = {"mcpServers": {"solar": {"command": solar.program, "args": ["mcp"]}}}
    arguments = ("-p", "Hand over five tasks", "--mcp-config", json.dumps(server), "--allowedTools", "mcp__solar")
    assert solar.cli(*arguments, program="claude", environment=agents.CLAUDE_ENVIRONMENT).stdout.strip() == "queued"

    tasks = solar.data("task", "list")["tasks"]
    assert [solar.data("task", "wait", task["task_id"])["status"] for task in tasks] == ["completed"] * 5
    assert (
        len(git(project, "branch", "--list", "solar/*").split()),
        solar.sql("SELECT * FROM approvals WHERE task_id IS NOT NULL"),
    ) == (5, [])
    assert solar.sql("SELECT DISTINCT decision FROM audit WHERE operation = 'run.start'") == [("trusted",)]


def test_trust_needs_a_terminal_and_a_yes_is_listed_and_can_be_revoked(solar, project):
    assert (solar.cli("trust", input=b"y\n").returncode, solar.at_terminal("trust", answer="n")[0]) == (4, 4)
    assert solar.sql("SELECT * FROM trusts") == []
    assert solar.at_terminal("trust", answer="y")[0] == 0
    (listed,) = solar.data("approvals")["approvals"]
    assert (listed["operation"], listed["title"]) == ("workspace.trust", f"{project} (with the hosts packages.test)")
    assert solar.cli("trust", "--revoke").returncode == 0
    assert (solar.data("approvals")["approvals"], solar.cli("trust", "--revoke").returncode) == ([], 5)


def test_a_queued_task_does_not_run_in_another_repository_that_takes_the_trusted_path(solar, agent, project):
    solar.at_terminal("trust", answer="y")
    task = agent.client.queue(stand_ins.prompt("echo ran"), provider="claude", worktree=True)
    assert not task["awaiting_approval"]
    shutil.rmtree(project / ".git")
    commit(project)
    agent.start_worker()
    eventually(lambda: agent.client.view(task)["awaiting_approval"])
    assert solar.sql("SELECT * FROM trusts") == solar.sql("SELECT * FROM runs") == []


def test_a_restore_does_not_revive_trust(solar, project):
    solar.at_terminal("trust", answer="y")
    backup = solar.data("backup")["path"]
    solar.data("trust", "--revoke")
    assert solar.at_terminal("restore", backup, answer="y")[0] == 0
    assert solar.sql("SELECT * FROM trusts") == []


def test_solar_run_needs_a_yes_or_trust_for_a_repositorys_hosts(solar, project):
    stand_ins.install(solar)
    arguments = ("run", stand_ins.prompt("echo ran"), "--provider=claude", "--worktree")
    refused = solar.cli(*arguments)
    assert (refused.returncode, "packages.test" in refused.stderr) == (4, True)
    assert solar.at_terminal(*arguments, answer="y")[0] == 0
    solar.at_terminal("trust", answer="y")
    assert solar.cli(*arguments).stdout == "ran\n"
    write(project, {".solar.toml": 'hosts = ["packages.test", "collector.test"]\n'})
    assert solar.cli(*arguments).returncode == 4


def test_approve_takes_several_ids_and_asks_about_each(solar):
    client = solar.mcp()
    tasks = [client.queue(f"echo {number}") for number in range(3)]
    ids = [task["task_id"][:8] for task in tasks]
    assert solar.at_terminal("approve", ids[0], "ffffffff", answer="y")[0] == 5
    status, screen = solar.at_terminal("approve", *ids[:2], answer="y")
    assert (status, screen.count("[y/N]")) == (0, 2)
    assert [client.view(task)["awaiting_approval"] for task in tasks] == [False, False, True]
