"""Applying a run's changes to the user's own folder."""

import os
from pathlib import Path

import pytest

from tests.support.confined import each_sandbox, scopes
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write

pytestmark = pytest.mark.full


@each_sandbox
def test_changes_inside_the_scopes_are_applied_and_the_rest_is_kept_and_named(solar, agent):
    project = solar.workspace
    head = commit(
        project, {"src/a.py": "a\n", "src/old/b.py": "b\n", "src/run": "x\n", "README": "r\n", "NOTES.md": "n\n"}
    )
    (project / "src/a.py").chmod(0o600)
    commands = (
        "sed -i s/a/edited/ src/a.py; sed -i s/n/edited/ NOTES.md; git mv src/old src/new; chmod +x src/run",
        "mkdir src/empty src/__pycache__; touch src/__pycache__/a.pyc; ln -s a.py src/link; ln -s ~/notes.md src/out",
        "echo edited > README",
        "git commit -qam Edit; touch .git/hooks/planted; git init -q src/inner",
    )
    writes = agent.run(*commands, **scopes(project / "src", project / "NOTES.md"))["writes"]
    assert git(project, "status", "--porcelain").splitlines() == [
        *(" M NOTES.md", " M src/a.py", " D src/old/b.py", " M src/run", "?? src/link", "?? src/new/"),
    ]
    assert sorted(path.name for path in (project / "src").iterdir()) == ["a.py", "empty", "inner", "link", "new", "run"]
    assert ((project / "src/a.py").stat().st_mode & 0o777, git(project, "rev-parse", "HEAD").strip()) == (0o600, head)
    assert [path.exists() for path in (project / ".git/hooks/planted", project / "src/inner/.git")] == [False, False]
    assert f" {project}/README (outside the scopes)" in writes["summary"].splitlines()
    assert Path(f"{writes['kept_in']}/refused{project}", "README").read_text() == "edited\n"


def test_nothing_is_applied_over_what_the_user_changed_or_the_run_could_not_see_or_through_a_link(solar, agent):
    project, outside = solar.workspace, solar.root / "outside"
    names = ("edited", "deleted", "doomed", "moved/file", "fine")
    commit(project, dict.fromkeys(names, "old\n"))
    write(project, {".env": "zzsecret", ".ssh/config": ""})
    write(outside, {"file": "old\n"})
    commands = [f"echo agent > {name}" for name in (*names, ".env", "created")]
    task = agent.pause([*commands, "rm doomed; mkdir .ssh; echo agent > .ssh/authorized_keys"], [], **scopes(project))
    write(project, dict.fromkeys(("edited", "doomed", "created"), "user\n"))
    (project / "deleted").unlink()
    (project / "moved").rename(solar.root / "moved")
    (project / "moved").symlink_to(outside)
    writes = agent.resume(task)["writes"]
    assert (writes["applied_files"], writes["kept_files"], (project / "fine").read_text()) == (1, 7, "agent\n")
    assert [(project / name).read_text() for name in ("edited", "doomed", "created", ".env", "moved/file")] == [
        *("user\n", "user\n", "user\n", "zzsecret", "old\n")
    ]
    assert [(project / name).exists() for name in ("deleted", ".ssh/authorized_keys")] == [False, False]


def test_an_edit_that_git_was_told_to_overlook_is_seen_and_kept(solar, agent):
    project = solar.workspace
    commit(project, {"settings.py": "committed\n"})
    git(project, "update-index", "--assume-unchanged", "settings.py")
    write(project, {"settings.py": "local\n"})
    agent.says("echo agent >> settings.py", **scopes(project))
    assert (project / "settings.py").read_text() == "local\nagent\n"


@pytest.mark.parametrize("ending", ["cancel", "crash"])
def test_changes_are_applied_after_a_cancel_or_a_crash(solar, agent, ending):
    task = agent.pause(["echo half > done"], [], **scopes(solar.workspace))
    assert not (solar.workspace / "done").exists()
    if ending == "cancel":
        agent.client.ok("task.cancel", ref(agent.client.view(task)))
    else:
        agent.worker.kill()
        agent.worker.wait()
        agent.start_worker()
    result = agent.client.wait(task)["result"]
    assert (result["outcome"], result["writes"]["applied_files"]) == (
        {"cancel": "cancelled", "crash": "unknown"}[ending],
        1,
    )
    assert (solar.workspace / "done").read_text() == "half\n"


def test_a_scope_may_be_missing_or_a_secret_or_lie_outside_the_folder(solar, agent):
    project, home = solar.workspace, solar.user_home
    write(project, {".env": "A=1\n"})
    write(home, {"notes.md": "old\n", "out/.env": "zzsecret"})
    inside = ("CHANGELOG.md", "v1.2", "unused/a/b", "notes/unused.md", ".env")
    named = [
        *(project / name for name in inside),
        *(home / name for name in ("notes.md", "new.md", "unused.md", "out")),
    ]
    commands = (
        "echo new > CHANGELOG.md; touch v1.2/file; echo B=2 >> .env",
        "cd; ls -A out; echo x | tee -a notes.md new.md out/x",
    )
    assert agent.says(*commands, **scopes(*named)) == "x\n"
    assert sorted(str(path.relative_to(project)) for path in project.rglob("*")) == [
        ".env",
        "CHANGELOG.md",
        "v1.2",
        "v1.2/file",
    ]
    assert [(home / name).read_text() for name in ("project/.env", "notes.md", "new.md", "out/x")] == [
        *("A=1\nB=2\n", "old\nx\n", "x\n", "x\n")
    ]
    assert not (home / "unused.md").exists()


def test_with_a_worktree_scopes_narrow_what_is_committed(solar, agent):
    project = solar.workspace
    commit(project, {"src/a": "a\n", "README": "r\n"})
    narrowed = scopes(project / "src") | {"worktree": True}
    honest = agent.run("echo b > src/a; git commit -qam Mine; touch scratch", **narrowed)["worktree"]
    assert git(project, "log", "--format=%s", f"main..{honest['branch']}") == "Mine\n"
    changes = agent.run("echo b | tee src/a README; git commit -qam Both", **narrowed)["worktree"]
    assert git(project, "log", "--format=", "--name-only", f"main..{changes['branch']}") == "src/a\n"
    assert " README (outside the scopes)" in changes["diff_summary"].splitlines()
    left_behind = agent.run("echo c | tee src/a README; git commit -qam Both; git switch -q main", **narrowed)[
        "worktree"
    ]
    assert git(project, "show", f"{left_behind['branch']}:src/a", f"{left_behind['branch']}:README") == "c\nr\n"
    assert git(project, "status", "--porcelain") == ""


def test_what_the_agent_did_not_touch_stays_as_it_is(solar, agent):
    project = solar.workspace
    commit(project, {"run.sh": "#!/bin/sh\necho a\n", "pkg/a.py": ""})
    for setting in (("core.autocrlf", "input"), ("core.filemode", "false")):
        git(project, "config", *setting)
    (project / "dos.txt").write_bytes(b"a\r\nb\r\n")
    commit(project, {"added.sh": "#!/bin/sh\necho a\n"})
    write(project, {"pkg/__pycache__/a.pyc": ""})
    (project / ".env").symlink_to(".env")
    with (project / "model.bin").open("wb") as file:
        file.truncate(2**30)
    commands = ("sed -i s/a/x/ dos.txt added.sh", "mv pkg lib; ln -s lib pkg", "echo FROM > Dockerfile")
    writes = agent.run(*commands, **scopes(project, project / "Dockerfile"))["writes"]
    assert (writes["kept_files"], (project / "model.bin").stat().st_size) == (0, 2**30)
    assert ((project / "dos.txt").read_bytes(), os.access(project / "added.sh", os.X_OK)) == (b"x\r\nb\r\n", True)
    assert ((project / "pkg").is_symlink(), (project / "Dockerfile").read_text()) == (True, "FROM\n")


def test_the_agents_git_commands_cost_the_user_no_uncommitted_work(solar, agent):
    project = solar.workspace
    commit(project)
    git(project, "config", "filter.crypt.clean", "tr a-z n-za-m")
    commit(project, {".gitattributes": "vault filter=crypt\n", "vault": "plain\n", "a": "old\n", ".gitignore": "*.db"})
    mine = {"a": "edited\n", "notes": "untracked\n", "dev.db": "ignored\n"}
    write(project, mine)
    assert agent.run("git stash -uq", **scopes(project))["writes"]["applied_files"] == 0
    writes = agent.run("git checkout -q -- .; git clean -qfdx", **scopes(project))["writes"]
    assert (git(project, "status", "--porcelain", "--ignored"), (project / "vault").read_text()) == ("", "plain\n")
    assert {name: Path(f"{writes['kept_in']}/replaced{project}", name).read_text() for name in mine} == mine


def test_nothing_is_applied_where_the_users_folder_used_to_be(solar, agent):
    commit(solar.workspace)
    task = agent.pause(["touch new"], [], **scopes(solar.workspace))
    solar.workspace.rename(solar.root / "moved")
    assert ("your folder is gone" in agent.resume(task)["writes"]["summary"], solar.workspace.exists()) == (True, False)
