import os

import pytest

from shared.git.repositories import checkouts_of, identity_around, root_around
from tests.support.repositories import commit, git

HOME = "/home/nobody"


@pytest.fixture
def repository(tmp_path):
    (root := tmp_path / "project").mkdir()
    commit(root, {"packages/web/index.js": ""})
    return root


def test_the_root_and_the_identity_are_those_that_git_finds(repository, tmp_path):
    git(repository, "worktree", "add", tmp_path / "linked")
    (nested := repository / "vendor" / "library").mkdir(parents=True)
    commit(nested, {"src/a.c": ""})
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", nested, "module")
    (repository / "packages" / ".git").mkdir()

    for folder in (
        repository,
        repository / "packages" / "web",
        tmp_path / "linked" / "packages",
        nested / "src",
        repository / "module" / "src",
    ):
        assert root_around(str(folder), HOME) == git(folder, "rev-parse", "--show-toplevel").strip()
        identity = identity_around(str(folder), HOME)
        assert identity == git(folder, "rev-parse", "--path-format=absolute", "--git-common-dir").strip()
        assert any(map(folder.is_relative_to, checkouts_of(identity)))


def test_a_repository_at_or_above_the_home_folder_counts_as_none(repository):
    folder = str(repository / "packages" / "web")

    assert root_around(folder, str(repository)) is None
    assert root_around(folder, str(repository / "packages")) is None
    assert root_around(folder, str(repository / "users" / "me")) is None
    assert root_around(folder, str(repository.parent)) == str(repository)


@pytest.mark.parametrize("content", [b"", b"gitdir: /gone\n", b"gitdir: \0\xff\n", b"\xff" * 9, None])
def test_a_broken_dot_git_is_no_repository(tmp_path, content):
    if content is None:
        os.mkfifo(tmp_path / ".git")
    else:
        (tmp_path / ".git").write_bytes(content)

    assert root_around(str(tmp_path), HOME) is None
