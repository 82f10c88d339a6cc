"""The worktrees and branches that the released version left still open, continue and archive."""

from pathlib import Path

import pytest

from tests.support import stand_ins
from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write
from tests.support.stand_ins import prompt

pytestmark = pytest.mark.full


def test_each_is_taken_over_with_all_that_it_holds(solar, released):
    project, old = solar.workspace, released.at(solar)
    commit(project, {"a.txt": "one\n"})
    stand_ins.install(solar)
    worker, client = old.worker(), old.mcp()

    def ended(instructions, **fields):
        return client.wait(client.authorized(instructions, worktree=True, **fields))

    failed = ended(prompt("echo x >> count", "[ $(wc -l < count) = 2 ] || exit 1"), provider="claude")
    edited, merged, stranded = ended("touch edited"), ended("touch merged"), ended("git init -q inner; touch inner/a")
    write(Path(edited["result"]["worktree"]["path"]), {"by-hand": "mine"})
    git(project, "merge", merged["result"]["worktree"]["branch"])
    crashed = client.authorized(f"touch half {solar.root}/started; sleep 300", worktree=True)
    eventually((solar.root / "started").exists)
    worker.kill()
    worker.wait()

    solar.worker()
    client = solar.mcp()
    client.wait(crashed)
    assert client.wait(edited)["result"]["worktree"]["branch"] == f"solar/{edited['task_id']}"
    again = client.wait(client.ok("task.requeue", ref(client.view(failed))))["result"]
    assert (again["error"], again["worktree"]["branch"], client.forms) == (None, f"solar/{failed['task_id']}", [])
    assert git(project, "show", f"{again['worktree']['branch']}:count") == "x\nx\n"
    assert ended("ls", depends_on=[edited["task_id"]])["result"]["text"] == "a.txt\nedited\nmerged\n"

    for task in (failed, edited, merged, crashed, stranded):
        client.ok("task.archive", ref(client.view(task)) | {"reason": "done"})

    def branches_of(task):
        return git(project, "branch", "--format=%(refname:short)", "--list", f"solar/{task['task_id']}*").split()

    eventually(lambda: "its worktree is kept" in solar.worker_log() and not branches_of(merged))
    eventually(lambda: not any((solar.home / "worktrees" / task["task_id"]).exists() for task in (edited, crashed)))
    assert len(git(project, "worktree", "list").splitlines()) == 1
    assert git(project, "show", f"{branches_of(edited)[1]}:by-hand") == "mine"
    assert "half" in git(project, "ls-tree", "--name-only", f"solar/{crashed['task_id']}")
    assert Path(stranded["result"]["worktree"]["path"], "inner/a").exists()


def test_an_ask_that_it_stored_sees_nothing_outside_its_folder(solar, released):
    root = solar.workspace
    commit(root, {"private": "zzoutside", "web/a.js": "inside\n"})
    stand_ins.install(solar)
    solar.workspace = root / "web"
    commands = prompt("cat a.js", f"grep -rs zzoutsid[e] {root}", "git show HEAD:private 2>/dev/null")
    task = released.at(solar).mcp().queue(commands, provider="claude", ask={})
    solar.worker()
    assert solar.mcp().wait(task)["result"]["text"] == "inside\n"
