"""An exception that nothing expects, in each stage of a run in turn. The run gets an ending, and no other is lost."""

import pytest

from tests.support.confined import scopes
from tests.support.faults import Faults
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.full

_STEPS = ("find_program", "add_variables", "add_copies", "add_tools", "add_inputs", "lock_a_readers_copy", "add_keys")
_LATER_STEPS = ("add_conversation", "add_arguments", "add_network")
IN_A_WORKTREE = [
    "worker.sandbox.probe:run",
    *(f"worker.run.hooks:Hooks.{name}" for name in ("before", "after")),
    *(f"worker.run.workplaces.worktree:WorktreeWorkplace.{name}" for name in ("prepare", "begin", "conclude")),
    "worker.copies.repository:check_out",
    *(f"worker.run.launch:_{name}" for name in (*_STEPS, *_LATER_STEPS)),
    "worker.run.model_route:add",
    "worker.run.commands:run_setup",
    "worker.run.execution:execute",
    "worker.providers.claude:Claude.on_event",
    "worker.spend.meter:Meter.account",
    "worker.run.conversation:Conversation.keep",
    "worker.run.resource_limits:ResourceLimits.finish",
    "worker.copies.packs:transfer",
]
WITH_SCOPES = [
    "worker.copies.live_files:LiveFiles.list_files",
    "worker.copies.live_files:LiveFiles.copy_in",
    "worker.copies.write_back:apply",
]
# The agent has done its work by the time that these raise.
AFTER_THE_WORK = ("Hooks.after", "conclude", "on_event", "account", "keep", "finish", "packs:transfer")


def test_each_stage_may_raise(solar, agent):
    project, faults = solar.workspace, Faults(solar)
    commit(project)
    (elsewhere := solar.root / "elsewhere").mkdir()
    agent.worker = faults.worker(*IN_A_WORKTREE, *WITH_SCOPES)
    bystander = agent.pause([], ["echo kept"], ask={"folder": str(elsewhere)})
    for target in (*IN_A_WORKTREE, *WITH_SCOPES):
        faults.arm(target, times=1)
        task = agent.start("touch work", **scopes(project) if target in WITH_SCOPES else {"worktree": True})
        assert agent.client.wait(task)["result"]["error_code"] == "executor_failed", target
        assert len(faults.raised(target)) == 1
        agent.client.ok("task.archive", ref(agent.client.view(task)) | {"reason": "done"})
        eventually(lambda: not list(solar.home.glob("worktrees/*")))
        if target.endswith(AFTER_THE_WORK):
            assert git(project, "ls-tree", "--name-only", f"solar/{task['task_id']}") == "work\n", target
    assert (agent.resume(bystander)["text"], agent.worker.poll()) == ("kept\n", None)
    assert git(project, "for-each-ref", "refs/solar") == ""


def test_a_lost_run_is_closed_even_if_its_work_cannot_be_brought_back(solar, agent):
    commit(solar.workspace)
    task = agent.pause(["touch work"], [], worktree=True)
    agent.worker.kill()
    agent.worker.wait()
    (solar.home / f"worktrees/{task['task_id']}.state/record.json").write_text("{")
    agent.start_worker()
    assert agent.client.wait(task)["result"]["outcome"] == "unknown"
    assert (agent.says("echo alive", ask={}), (solar.home / "worktrees" / task["task_id"] / "work").exists()) == (
        "alive\n",
        True,
    )
