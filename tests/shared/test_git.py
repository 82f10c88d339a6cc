import random
import shutil

import pytest

from shared.git import Git
from tests.support.repositories import commit, git

pytestmark = pytest.mark.anyio


def rearrange(folder, dice, depth=2):
    """Each name is left as it is, removed, or made a file, a link or a folder."""
    for path in (folder / name for name in "abc"):
        kind = dice.choice(("same", "gone", "file", "link", *["folder"] * depth))
        is_folder = path.is_dir() and not path.is_symlink()
        if kind != "same" and not (is_folder and kind == "folder"):
            shutil.rmtree(path) if is_folder else path.unlink(missing_ok=True)
        if kind == "file":
            path.write_text(str(dice.random()))
        elif kind == "link":
            path.symlink_to(dice.choice("abc"))
        elif kind == "folder":
            path.mkdir(exist_ok=True)
            rearrange(path, dice, depth - 1)


@pytest.mark.parametrize("seed", range(8))
async def test_a_snapshot_is_the_tree_that_git_add_makes(tmp_path, seed):
    dice = random.Random(seed)
    commit(tmp_path)
    for _ in range(4):
        rearrange(tmp_path, dice)
        snapshot = await (await Git.around(tmp_path)).snapshot()
        git(tmp_path, "add", "--all")
        assert snapshot == (git(tmp_path, "write-tree").strip(), [])
