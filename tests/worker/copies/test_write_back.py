"""Applying a copy's changes, on random trees."""

import random
from pathlib import Path

import pytest

from shared.base import files
from tests.support.repositories import rearrange
from worker.base.scratch import Scratch
from worker.copies import write_back
from worker.copies.copy import Confinement, Copy
from worker.copies.live_files import LiveFiles
from worker.copies.secret_guard import SecretGuard

pytestmark = pytest.mark.anyio


def contents(folder):
    def content(entry):
        return Path(entry).readlink() if entry.is_symlink() else Path(entry).read_bytes() if entry.is_file() else None

    return {path: content(entry) for path, entry in files.walk(folder)}


@pytest.mark.parametrize("seed", range(40))
async def test_a_scope_comes_to_equal_its_copy_and_nothing_else_changes_or_is_lost(tmp_path, seed):
    dice, root, scratch = random.Random(seed), tmp_path / "project", Scratch(tmp_path / "scratch")
    scratch.make()
    for name in ("inside", "outside"):
        (root / name).mkdir(parents=True)
        rearrange(root / name, dice, depth=3)
    before = {name: contents(root / name) for name in ("inside", "outside")}
    copy = Copy(root, scratch.copies, Confinement(scratch, False, False, "/nowhere"), is_writable=True)
    live = LiveFiles(copy, [""], ["inside"])
    await live.list_files(None, None)
    await live.copy_in((), is_written=True)
    assert contents(copy.tree) == contents(root)

    baseline = write_back.ScopeBaseline.capture(live)
    for name in before:
        rearrange(copy.tree / name, dice, depth=3)
    for _ in range(2):  # As after a crash.
        write_back.apply([baseline], tmp_path / "kept", (), SecretGuard(None))
        assert (contents(root / "inside"), contents(root / "outside")) == (
            contents(copy.tree / "inside"),
            before["outside"],
        )
    replaced, now = contents(Path(f"{tmp_path}/kept/replaced{root}/inside")), contents(root / "inside")
    assert [
        path
        for path, old in before["inside"].items()
        if old is not None and old not in (now.get(path), replaced.get(path))
    ] == []
