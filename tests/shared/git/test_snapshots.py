import random
import subprocess

import pytest

from shared.git import snapshots
from shared.git.commands import Git
from tests.support.repositories import commit, git, rearrange

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", range(8))
async def test_a_snapshot_is_the_tree_that_git_add_makes(tmp_path, seed):
    dice = random.Random(seed)
    commit(tmp_path)
    for _ in range(4):
        rearrange(tmp_path, dice)
        snapshot = await snapshots.take(await Git.discover(tmp_path))
        git(tmp_path, "add", "--all")
        assert snapshot == (git(tmp_path, "write-tree").strip(), [])


async def snapshot_of(folder):
    tree, left_out = await snapshots.take(await Git.discover(folder))
    return git(folder, "ls-tree", "-r", "--name-only", tree).split(), left_out


async def test_a_link_may_take_the_place_of_a_submodules_folder(tmp_path):
    head = commit(tmp_path, {"a": "a"})
    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{head},vendor/module")
    (tmp_path / "vendor").symlink_to(".")
    assert await snapshot_of(tmp_path) == (["a", "vendor"], [])


async def test_a_repository_in_a_files_place_is_named_as_left_out(tmp_path):
    commit(tmp_path, {"a": "a", "b": "b"})
    (tmp_path / "a").unlink()
    commit(tmp_path / "a", {"inside": "x"})
    assert await snapshot_of(tmp_path) == (["b"], ["a/"])


async def test_a_conflict_in_an_unwanted_file_leaves_our_side_of_it(tmp_path):
    commit(tmp_path, {".env": "base"})
    git(tmp_path, "branch", "theirs")
    commit(tmp_path, {".env": "ours"})
    git(tmp_path, "checkout", "theirs")
    commit(tmp_path, {".env": "theirs", "new": "x"})
    git(tmp_path, "checkout", "main")
    with pytest.raises(subprocess.CalledProcessError):
        git(tmp_path, "merge", "theirs")
    tree, left_out = await snapshots.take(await Git.discover(tmp_path), lambda path: path != ".env")
    assert ([git(tmp_path, "show", f"{tree}:{path}") for path in (".env", "new")], left_out) == (
        ["ours", "x"],
        [".env"],
    )
