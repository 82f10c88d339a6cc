"""What is pinned down about a worktree when its task is stored."""

import pytest

from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.anyio

WORKTREE = {"title": "t", "instructions": "i", "provider": "claude", "worktree": True}


async def stored(gateway, **fields):
    return (await gateway.view(await gateway.ok("task.create", WORKTREE | fields), "config"))["config"]


async def test_a_branch_keeps_its_name_and_anything_else_becomes_its_commit(gateway):
    project = gateway.workspace
    first, second = commit(project), commit(project)
    for command in (f"tag main {first}", f"tag v1 {first}", f"update-ref refs/remotes/origin/next {first}"):
        git(project, *command.split())
    expected = {None: "main", "HEAD": "main", "main": "main", "origin/next": "origin/next", "v1": first, "HEAD~": first}
    assert {name: (await stored(gateway, from_ref=name))["from_ref"] for name in expected} == expected
    git(project, "switch", "--detach", second)
    assert (await stored(gateway))["from_ref"] == second


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"from_ref": "missing"}, "folder_invalid"),
        ({"from_ref": "--all"}, "folder_invalid"),
        ({"from_ref": "HEAD~", "include_uncommitted": True}, "folder_invalid"),
        ({"from_ref": "main", "worktree": False}, "invalid_arguments"),
        ({"include_uncommitted": True, "schedule": {"cron": "0 9 * * *"}}, "schedule_invalid"),
    ],
)
async def test_a_start_that_cannot_be_is_refused(gateway, fields, code):
    commit(gateway.workspace), commit(gateway.workspace)
    assert await gateway.refusal("task.create", WORKTREE | fields) == code


async def test_an_edit_keeps_the_start_and_a_new_task_reads_the_settings_again(gateway):
    project = gateway.workspace
    commit(project, {".solar.toml": "setup = 'one'"})
    task = await gateway.ok("task.create", WORKTREE | {"queue": True})
    git(project, "switch", "-c", "other")
    write(project, {".solar.toml": "setup = 'two'"})
    renamed = await gateway.ok("task.update", ref(task) | {"title": "renamed"})
    assert (renamed["digest"], renamed["approval_withdrawn"]) == (task["digest"], False)
    revision = await stored(gateway, revises_task_id=task["task_id"])
    assert (revision["from_ref"], revision["repository_settings"]) == ("main", {"setup": "two"})
    plain = await gateway.ok("task.update", ref(renamed) | {"worktree": False})
    assert {"from_ref", "repository_settings"}.isdisjoint((await gateway.view(plain, "config"))["config"])


async def test_files_as_windows_saves_them_give_the_same_settings(gateway):
    files = {
        ".solar.toml": 'setup = """\na\nb\n"""\nborrow = ["tools/"]\n',
        ".worktreeinclude": ".env\n# A comment\n*.local\n",
    }
    commit(
        gateway.workspace,
        {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()} | {".gitignore": "*.local"},
    )
    write(gateway.workspace, dict.fromkeys((".env", "a/b.local", "node_modules/x/.env", "other.env"), ""))
    assert (await stored(gateway))["repository_settings"] == {
        "setup": "a\nb",
        "borrow": ["tools"],
        "included": [".env", "a/b.local"],
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("setpu = 'x'", "unknown field `setpu`"),
        ("setup = make", "line 1"),
        ("borrow = 'tools'", "$.borrow"),
        ("borrow = ['../other']", "inside the repository"),
        ("borrow = ['a/.git']", "inside the repository"),
        ("borrow = ['config/.env']", "no secrets"),
        ("#" * 70_000, "at most 64 KiB"),
    ],
    ids=range(7),
)
async def test_a_mistake_in_the_settings_is_named_and_stops_only_what_they_apply_to(gateway, content, words):
    commit(gateway.workspace, {".solar.toml": content})
    error = (await gateway.call("task.create", WORKTREE))["error"]
    assert (error["code"], ".solar.toml" in error["hint"], words in error["hint"]) == ("config_invalid", True, True)
    await gateway.ok("task.create", WORKTREE | {"worktree": False, "ask": {}})
