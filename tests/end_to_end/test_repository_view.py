"""Real clients in the folders of one repository."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.repositories import commit, git, write


def listed(client):
    return {task["task_id"] for task in client.search(scope="tasks")["tasks"]}


@pytest.mark.full
def test_clients_share_tasks_unless_pinned_or_at_home_and_none_starts_git(solar):
    commit(solar.user_home, {"notes/a": "", "drafts/a": ""})
    commit(solar.workspace, {"web/a": ""})
    write(solar.root, {"bin/git": f"#!/bin/sh\ntouch {solar.root}/git-ran\n"})
    solar.environment["PATH"] = f"{solar.root}/bin:{solar.environment['PATH']}"
    task = solar.mcp(cwd=solar.workspace / "web").queue()
    solar.mcp(cwd=solar.user_home / "notes").queue()

    assert listed(solar.mcp()) == {task["task_id"]}
    assert listed(solar.mcp("--workspace", solar.workspace)) == set()
    assert listed(solar.mcp(cwd=solar.user_home / "drafts")) == set()
    assert not (solar.root / "git-ran").exists()


@pytest.mark.full
def test_a_new_folders_first_read_does_not_wait_for_a_locked_store(solar):
    commit(solar.workspace, {"web/a": ""})
    task = solar.mcp().queue()
    with closing(sqlite3.connect(solar.home / "state.sqlite")) as writer:
        writer.execute("BEGIN IMMEDIATE")
        assert listed(solar.mcp(cwd=solar.workspace / "web")) == {task["task_id"]}


@pytest.mark.full
def test_tasks_of_the_released_version_stay_in_view_and_join_their_repository(solar, released):
    commit(solar.workspace, {"web/a": ""})
    git(solar.workspace, "worktree", "add", linked := solar.root / "linked")
    (nested := solar.workspace / "vendor").mkdir()
    commit(nested)
    folders = (solar.workspace / "web", linked, nested, solar.root / "tmp")
    web, in_linked, in_nested, outside = (released.at(solar).mcp(cwd=folder).queue()["task_id"] for folder in folders)

    assert listed(solar.mcp()) == {web, in_linked}
    assert [listed(solar.mcp(cwd=folder)) for folder in folders[2:]] == [{in_nested}, {outside}]
    assert listed(solar.mcp("--workspace", folders[0])) == {web}
