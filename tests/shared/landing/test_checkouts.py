"""Landing on random checkouts. Whatever state they are in, no byte of the user's is lost."""

import random
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from shared.base import files
from shared.landing import leftovers
from tests.support import work
from tests.support.repositories import commit, git, rearrange, write

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("sqlite")]

_QUICK_SEEDS = 12
SEEDS = [*range(_QUICK_SEEDS), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(_QUICK_SEEDS, 150))]


@pytest.fixture(autouse=True)
def no_cleanup(monkeypatch):
    """Removing the branch takes a process of its own, and other tests cover it."""

    async def nothing(store, home, task_ids):
        pass

    monkeypatch.setattr(leftovers, "await_removal", nothing)


def contents(folder):
    entries = files.walk(folder, lambda path: path != ".git")
    return {
        path: str(Path(entry).readlink()) if entry.is_symlink() else Path(entry).read_text()
        for path, entry in entries
        if not entry.is_dir(follow_symlinks=False)
    }


def committed(project, revision="HEAD"):
    names = git(project, "ls-tree", "-r", "--name-only", revision).split()
    return {name: git(project, "cat-file", "blob", f"{revision}:{name}") for name in names}


def staged(project):
    return set(git(project, "diff", "--cached", "--raw", "--no-renames", "--no-abbrev").splitlines())


def rearrange_some(folder, dice):
    for part in dice.sample("wxyz", dice.randint(1, 2)):
        (folder / part).mkdir(exist_ok=True)
        rearrange(folder / part, dice)


def make_untidy(project, dice):
    """Leave the checkout with some of: edits, staged edits, untracked and ignored files, hidden edits and a merge."""
    if dice.random() < 0.15:
        git(project, "switch", "--create", "side")
        commit(project, {"clash": "theirs"})
        git(project, "switch", "main")
        commit(project, {"clash": "ours"})
        with suppress(subprocess.CalledProcessError):
            git(project, "merge", "side")
    elif dice.random() < 0.3:
        commit(project, {"later": "A commit since"})
    tracked = git(project, "ls-files", "w", "x").split()
    if tracked and dice.random() < 0.3:
        git(project, "update-index", dice.choice(["--assume-unchanged", "--skip-worktree"]), *tracked)
    if dice.random() < 0.5:
        write(project, {".git/info/exclude": dice.choice(["a", "b/", "*"])})
    if dice.random() < 0.4:
        rearrange_some(project, dice)
        with suppress(subprocess.CalledProcessError):
            git(project, "add", "w", "x", "y", "z", "--ignore-errors")
    if dice.random() < 0.9:
        rearrange_some(project, dice)


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_landing_loses_nothing_and_a_refusal_changes_nothing(gateway, operator, database, seed):
    dice, project = random.Random(seed), gateway.workspace
    for part in "wxyz":
        write(project, {f"{part}/keep": part})
    rearrange_some(project, dice)
    base = commit(project)
    task = await work.finished(gateway, lambda copy: (rearrange_some(copy, dice), write(copy, {"new": "new"})))
    theirs, original = committed(project, f"solar/{task['task_id']}"), committed(project, base)
    make_untidy(project, dice)
    before, in_head, index = contents(project), committed(project), git(project, "ls-files", "--stage", "-v")
    staged_before = staged(project)

    landed = await operator.call("task.land", task | {"squash": dice.random() < 0.3})
    after = contents(project)
    if not landed["ok"]:
        assert landed["error"]["code"] == "checkout_in_the_way"
        assert (after, committed(project), git(project, "ls-files", "--stage", "-v")) == (before, in_head, index)
        return
    own = {path: content for path, content in before.items() if in_head.get(path) != content}
    assert {path: after.get(path) for path in own} == own
    assert staged(project) == staged_before
    changed = {path: theirs.get(path) for path in {*theirs, *original} if theirs.get(path) != original.get(path)}
    now_committed = committed(project)
    assert {path: now_committed.get(path) for path in changed} == changed
    assert {path: after.get(path) for path in changed} == changed


async def test_work_lands_beside_every_kind_of_uncommitted_file_that_is_not_in_its_way(gateway, operator, database):
    project = gateway.workspace
    commit(project, {"d/edited": "", "d/staged": "", "d/theirs": "", "d/becomes-a-folder": "", ".gitignore": "*.log"})

    def change(copy):
        (copy / "d/becomes-a-folder").unlink()
        write(copy, {"d/theirs": "new", "d/becomes-a-folder/a": "new"})

    task = await work.finished(gateway, change)
    write(project, dict.fromkeys(("d/edited", "d/staged", "d/untracked", "d/ignored.log"), "mine"))
    git(project, "add", "d/staged")
    await operator.ok("task.land", task)
    assert git(project, "status", "--porcelain", "--ignored").splitlines() == [
        *(" M d/edited", "M  d/staged", "?? d/untracked", "!! d/ignored.log"),
    ]


@pytest.mark.parametrize("ignored", ["local", "local/inside", "folder"])
async def test_an_ignored_file_in_the_way_is_named(gateway, operator, database, ignored):
    commit(gateway.workspace, {".gitignore": "local\nfolder\n"})
    task = await work.finished(gateway, {"local": "theirs", "folder/a": "theirs"})
    write(gateway.workspace, {ignored: "mine"})
    assert f"yours: {ignored}." in (await operator.call("task.land", task))["error"]["hint"]
