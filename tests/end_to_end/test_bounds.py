"""A run can take neither the worker nor the machine down with it."""

import os
import subprocess

import pytest

from tests.support.confined import scopes
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full

WORKTREE = {"worktree": True}


def deep(folder):
    return f"""perl -e 'chdir "{folder}"; for (1..1100) {{ mkdir "level"; chdir "level" }} chmod 0, "."'"""


def test_a_folder_that_is_deeper_than_python_can_go_is_removed(solar, agent):
    commit(solar.workspace)
    task = agent.start(deep("/tmp"), deep("."), "touch work", **WORKTREE)
    branch = agent.client.wait(task)["result"]["worktree"]["branch"]
    assert git(solar.workspace, "ls-tree", "--name-only", branch) == "work\n"
    agent.client.ok("task.archive", ref(agent.client.view(task)) | {"reason": "done"})
    eventually(lambda: not [*solar.home.glob("worktrees/*"), *solar.home.glob("runs/*.scratch")])
    assert agent.says("echo alive", deep("/tmp"), ask={}) == "alive\n"


@pytest.mark.parametrize("ending", ["timeout", "cancelled", "unknown"])
def test_a_named_pipe_where_git_reads_holds_up_no_ending(solar, agent, ending):
    commit(solar.workspace)
    pipes = "mkdir t; touch t/work; mkfifo t/.gitignore .git/objects/pack/x.idx; rm .git/HEAD; mkfifo .git/HEAD"
    task = agent.pause([pipes], [], **WORKTREE, timeout_seconds=4 if ending == "timeout" else 60)
    if ending == "cancelled":
        agent.client.ok("task.cancel", ref(agent.client.view(task)))
    if ending == "unknown":
        agent.worker.terminate()
        eventually(lambda: "Signal again" in solar.worker_log())
        agent.worker.terminate()
        agent.worker.wait(15)
    result = agent.client.wait(task)["result"]
    assert (result["outcome"], git(solar.workspace, "ls-tree", "-r", "--name-only", result["worktree"]["branch"])) == (
        ending,
        "t/work\n",
    )


@pytest.fixture
def small_disk(solar):
    """`SOLAR_HOME` is a file system of 300 MB, which only this installation's processes see."""
    as_user = [] if os.geteuid() == 0 else ["--user", "--map-current-user", "--keep-caps"]
    script = 'mkdir -p "$0"; mount -t tmpfs -o size=300m small "$0" && cp "$1" "$0" && echo mounted && exec sleep 300'
    config = (solar.home / "config.toml").rename(solar.root / "config.toml")
    holder = solar.spawn(
        "--mount", *as_user, "sh", "-c", script, solar.home, config, program="unshare", stdout=subprocess.PIPE
    )
    assert holder.stdout.readline() == b"mounted\n"
    as_user = ["--user", "--preserve-credentials"] if as_user else []
    solar.prefix = ["nsenter", f"--target={holder.pid}", "--mount", *as_user, f"--wdns={solar.workspace}"]


def test_a_run_that_fills_the_stores_disk_is_stopped_and_named_and_the_others_go_on(solar, agent, small_disk):
    project = solar.workspace
    commit(project, {".gitignore": "*.log\n"})
    write(project, {"mine.log": "mine\n"})
    bystander = agent.start("sleep 300", ask={"folder": "/usr/share/base-files"})
    endless = "trap '' INT TERM; touch work; while :; do head -c 5000000 /dev/zero >> {}; done"
    for target, access in (("/tmp/big", WORKTREE), ("big.log", WORKTREE), ("mine.log", scopes(project))):
        result = agent.run(endless.format(target), **access)
        assert (result["error_code"], str(solar.home) in result["error"]) == ("disk_limit", True), result
        assert result["writes"] or git(project, "diff", "--name-only", "main", result["worktree"]["branch"]) == "work\n"
    assert ((project / "mine.log").read_text(), (project / "work").exists()) == ("mine\n", True)
    assert agent.says("head -c 50000000 /dev/zero > /tmp/fine && echo fine", **WORKTREE) == "fine\n"
    agent.client.ok("task.cancel", ref(agent.client.view(bystander)))
    assert agent.client.wait(bystander)["result"]["outcome"] == "cancelled"


def test_temporary_space_and_processes_are_limited_and_the_kernel_takes_a_run_first(solar, agent):
    agent.configure("run_temp_mb = 20\nrun_processes = 30")
    modest = "head -c 10000000 /dev/zero > /tmp/a; for n in $(seq 10); do sleep 1.5 & done; wait"
    assert (
        agent.says(modest, "cat /proc/self/oom_score_adj", "touch /dev/x /x 2>&1 | grep -c Read-only", ask={})
        == "1000\n2\n"
    )
    greedy = {
        "temp_limit": "head -c 60000000 /dev/zero > /dev/shm/a",
        "process_limit": "for n in $(seq 60); do sleep 60 & done",
    }
    for code, command in greedy.items():
        assert agent.run(command, "sleep 60", ask={})["error_code"] == code
