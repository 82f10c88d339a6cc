"""What a private copy holds: files, git, secrets, and the repository's own settings."""

import os
import shutil
import subprocess

import pytest

from tests.support import stand_ins
from tests.support.confined import each_sandbox, fingerprint, in_sandboxes, on_linux, scopes
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write
from tests.support.stand_ins import prompt

pytestmark = pytest.mark.full

WORKTREE, ASK = {"worktree": True}, {"ask": {}}
TRACKED = ("tests/keys/public.pem", ".env.example", ".npmrc", ".claude/skills/x/SKILL.md")
SECRETS = (
    *(
        ".env",
        "deploy/prod.env",
        ".pgpass",
        "secrets.yaml",
        "infra/main.tfstate",
        ".kube/config",
        ".docker/config.json",
    ),
    *("my-service-account.json", ".claude/settings.local.json", "tests/keys/private.pem"),
    *("ios_dist.p12", "sample-app.pem", "prod.env.bak", ".prod.env.swp", "#.env#", "server.key~", "private/db.txt"),
)


def files_on(project, commit):
    return git(project, "ls-tree", "-r", "--name-only", commit).split()


@each_sandbox
def test_tracked_files_are_all_there_and_untracked_secrets_are_absent(solar, agent):
    project = solar.workspace
    commit(project, dict.fromkeys(TRACKED, "tracked\n") | {".gitignore": "*.log\n", "gone": "", "edited": "old\n"})
    write(
        project, dict.fromkeys(SECRETS, "zzsecret") | {"edited": "new\n", "run.log": "log\n", ".env.sample": "sample\n"}
    )
    (project / "gone").unlink()
    (project / "secrets").symlink_to("private")
    before, search = fingerprint(project), f"grep -rs zzsecre[t] . {project}"

    edits = [f"echo more >> {name}" for name in TRACKED]
    result = agent.run(search, "git status --short", f"cat {' '.join(TRACKED)} edited", *edits, **WORKTREE)
    assert result["text"] == "tracked\n" * 4 + "old\n"
    assert sorted(git(project, "diff", "--name-only", "main", result["worktree"]["branch"]).split()) == sorted(TRACKED)
    for access in (ASK, scopes(project)):
        said = agent.says(search, f"cat {' '.join(TRACKED)} edited run.log .env.sample", "git status -s", **access)
        assert said == "tracked\n" * 4 + "new\nlog\nsample\n M edited\n D gone\n?? .env.sample\n"
    assert fingerprint(project) == before


@each_sandbox
def test_nothing_that_the_user_does_during_a_run_uncovers_a_secret(solar, agent):
    project = solar.workspace
    commit(project, {"a.txt": "zzplain\n"})
    write(project, {".env": "KEY=zzsecret", "deep/.env": "KEY=zzsecret"})
    git(project, "remote", "add", "origin", "https://u:zzsecret@example.invalid/r.git")
    git(project, "branch", "--track", "old", "main")
    task = agent.pause([], [f"grep -rsh 'zz[sp][el]' . {project}/.git {project}/.env /solar"], **ASK)
    subprocess.run(["sed", "-i", "s/KEY/PASSWORD/", ".env", "deep/.env"], cwd=project, check=True)
    git(project, "branch", "-d", "old")
    write(project, {"deep/new.pem": "zzsecret"})
    assert agent.resume(task)["text"] == "zzplain\n"


@each_sandbox
def test_a_writer_can_commit_move_merge_and_rebase_with_the_users_history_and_none_of_their_config(solar, agent):
    project = solar.workspace
    commit(project, {"src/a.txt": "a\n"})
    git(project, "switch", "-c", "other")
    commit(project, {"other.txt": "o\n"})
    git(project, "tag", "v1")
    git(project, "switch", "main")
    write(solar.user_home, {".gitconfig": "[user]\nname = The User\nemail = u@example.invalid\n[alias]\nzz = log\n"})
    write(solar.user_home, {".config/git/ignore": "*.swp\n"})
    commands = (
        "git mv src lib && git commit -qm Move && git rebase -q other && git merge -q v1 && touch x.swp",
        "git log --format=%s:%an; git config alias.zz; git status -s",
    )
    result = agent.run(*commands, **WORKTREE)
    assert result["text"] == "Move:The User\nA commit:Test\nA commit:Test\n"
    assert files_on(project, result["worktree"]["branch"]) == ["lib/a.txt", "other.txt"]


def test_from_a_subfolder_the_whole_repository_is_seen_unless_the_workspace_is_pinned(solar):
    root = solar.workspace
    commit(root, {"CLAUDE.md": "zzroot\n", "packages/web/a.js": "a\n", "packages/web/cert.pem": "fixture\n"})
    write(root, {"CLAUDE.md": "zzuncommitted", "notes": "zzuncommitted", "packages/web/new.js": "new\n"})
    stand_ins.install(solar)
    solar.workspace = root / "packages/web"
    commands = prompt(f"grep -rsh '^zz' {root}", "cat new.js cert.pem", "git log --format=%s 2>/dev/null")
    assert solar.cli("run", commands, "--provider=claude", "--ask").stdout == "zzroot\nnew\nfixture\nA commit\n"
    assert solar.cli("--workspace=.", "run", commands, "--provider=claude", "--ask").stdout == "new\nfixture\n"
    assert solar.cli("run", commands, "--provider=claude", "--worktree").stdout.startswith(
        "zzroot\ncat: new.js: No such"
    )


def test_a_repository_at_the_home_folder_counts_as_none(solar):
    commit(solar.user_home, {"private": "zzsecret", "project/a.txt": "a\n"})
    stand_ins.install(solar)
    commands = prompt("cat a.txt", "grep -rs zzsecre[t] ~", "git show HEAD:private 2>/dev/null")
    assert solar.cli("run", commands, "--provider=claude", "--ask").stdout == "a\n"
    assert "counts as none" in solar.cli("run", commands, "--provider=claude", "--worktree").stderr


def clone(origin, project, *options):
    project.rmdir()
    git(origin, "config", "uploadpack.allowFilter", "true")
    url = str(origin) if "--shared" in options else f"file://{origin}"
    git(origin, "clone", "-q", *options, url, str(project))


def shaped(solar, shape):
    """Make the workspace a checkout of this shape, with `a.txt` and two commits behind it."""
    origin, project = solar.root / "origin", solar.workspace
    git(solar.root, "init", f"--object-format={'sha256' if shape == 'sha256' else 'sha1'}", "-b", "main", str(origin))
    for number in range(2):
        commit(origin, {"a.txt": f"{number}\n", "far/away.txt": f"far {number}\n"})
    if shape == "linked worktree":
        project.rmdir()
        git(origin, "worktree", "add", "-b", "side", str(project))
        return
    options = {
        "shallow": ["--depth=1"],
        "partial": ["--filter=blob:none"],
        "sparse": ["--sparse"],
        "sparse and partial": ["--sparse", "--filter=blob:none"],
        "shared": ["--shared"],
        "separate git dir": [f"--separate-git-dir={solar.root}/elsewhere"],
    }
    clone(origin, project, *options.get(shape, ()))
    if shape == "detached":
        git(project, "switch", "--detach")


@pytest.mark.parametrize(
    "shape",
    [
        "shallow",
        "partial",
        "sparse",
        "sparse and partial",
        "sha256",
        "shared",
        "linked worktree",
        "separate git dir",
        "detached",
    ],
)
def test_git_works_inside_in_every_shape_of_repository(solar, shape):
    shaped(solar, shape)
    stand_ins.install(solar)
    reading = ("git status --short", "git log -1 --format=%s", "git show HEAD:a.txt")
    writing = ("echo 2 > a.txt", "git commit -qam Edit", "touch left")
    result = solar.data("run", prompt(*reading, *writing), "--provider=claude", "--worktree")["result"]
    assert (result["text"], result["error"]) == ("A commit\n1\n", None)
    changed = git(solar.workspace, "diff", "--name-only", "--no-renames", "HEAD", result["worktree"]["branch"])
    assert changed == "a.txt\nleft\n"
    git(solar.workspace, "fsck", "--no-dangling")
    for option in ("--ask", "--review=HEAD"):
        assert solar.cli("run", prompt(*reading), "--provider=claude", option).stdout.endswith("A commit\n1\n")


def test_a_review_that_needs_what_a_partial_clone_lacks_is_refused_with_the_remedy(solar):
    shaped(solar, "partial")
    stand_ins.install(solar)
    review = ("run", prompt("cat .solar-review.diff"), "--provider=claude", "--base=HEAD~1")
    refused = solar.cli(*review)
    assert (refused.returncode, solar.data("task", "list")["count"]) == (2, 0)
    git(solar.workspace, *refused.stderr.split("`")[1].split()[1:])
    assert "-0\n+1\n" in solar.cli(*review).stdout


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_a_repository_that_another_user_owns_is_named_as_such_and_works_once_trusted(solar):
    commit(solar.workspace, {"a.txt": "a\n"})
    subprocess.run(["chown", "-R", "12345", solar.workspace], check=True)
    stand_ins.install(solar)
    for option in ("--worktree", "--review=HEAD"):
        error = solar.cli("run", prompt("cat a.txt"), "--provider=claude", option).stderr
        assert ("ownership" in error, "safe.directory" in error) == (True, True)
    assert solar.cli("run", prompt("cat a.txt"), "--provider=claude", "--ask").stdout == "a\n"
    write(solar.user_home, {".gitconfig": f"[safe]\ndirectory = {solar.workspace}\n"})
    assert solar.data("run", prompt("touch new"), "--provider=claude", "--worktree")["result"]["worktree"]["branch"]


@in_sandboxes("overlays", "another path")
def test_a_submodule_has_its_files_and_its_work_is_brought_out(solar, agent):
    project, library = solar.workspace, solar.root / "library"
    commit(library, {"lib.txt": "lib\n", "test.pem": "fixture\n"})
    commit(project)
    git(project, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "vendor/library")
    commit(project)
    looking = (
        "git status -s",
        "cat vendor/library/lib.txt vendor/library/test.pem",
        "git -C vendor/library log --format=%s",
    )
    assert agent.says(*looking, **ASK) == "lib\nfixture\nA commit\n"
    result = agent.run(*looking, "git submodule status | cut -c1", "echo fix >> vendor/library/lib.txt", **WORKTREE)
    branch = result["worktree"]["branch"]
    assert (result["text"], "in the submodule vendor/library" in result["worktree"]["diff_summary"]) == (
        "lib\nfixture\nA commit\n \n",
        True,
    )
    assert git(project, "rev-parse", f"{branch}:vendor/library") == git(project / "vendor/library", "rev-parse", branch)
    assert git(project / "vendor/library", "show", f"{branch}:lib.txt") == "lib\nfix\n"
    assert git(project, "status", "--porcelain") == ""


def test_git_lfs_content_is_there_and_new_content_is_brought_out(solar, agent):
    project = solar.workspace
    commit(project)
    git(project, "lfs", "install", "--local")
    git(project, "lfs", "track", "*.bin")
    commit(project, {"old.bin": "old content\n"})
    assert agent.says("cat old.bin", "git status -s", **ASK) == "old content\n"
    commands = ("cat old.bin", "git status -s", "echo one > a.bin; git add .; git commit -qm A", "echo two > b.bin")
    result = agent.run(*commands, **WORKTREE)
    assert (result["text"], "Not committed" in result["worktree"]["diff_summary"]) == ("old content\n", False)
    assert git(project, "show", f"{result['worktree']['branch']}:b.bin").startswith("version https://git-lfs")
    git(project, "switch", result["worktree"]["branch"])
    assert [(project / name).read_text() for name in ("a.bin", "b.bin")] == ["one\n", "two\n"]


def test_the_repositorys_settings_are_pinned_when_stored_and_its_included_secrets_are_never_committed(solar, agent):
    project = solar.workspace
    settings = (
        "setup = 'echo zzsetup$ANTHROPIC_API_KEY > built; cat ~/.claude/.cred* >> built; true'\nborrow = ['./tools/']\n"
    )
    commit(project, {".solar.toml": settings, ".worktreeinclude": ".env\n", ".gitignore": ".env*\ntools\n"})
    write(project, {".env": "zzincluded\n", ".env.prod": "zzsecret", "tools/run": "tool\n", "tools/.env.x": "zzsecret"})
    write(solar.user_home, {".claude/.credentials.json": '{"a": "zzsecret"}'})
    stand_ins.install(solar, config="env = {ANTHROPIC_API_KEY = 'zzsecret'}")
    commands = (
        "cat built .env tools/run",
        "grep -rs zzsecre[t] .",
        "touch new; git add -f .env new; git commit -qm All",
    )
    task = agent.client.authorized(prompt(*commands), provider="claude", **WORKTREE)
    write(project, {".solar.toml": "setup = 'false'"})
    agent.start_worker()
    result = agent.client.wait(task)["result"]
    assert result["text"] == "zzsetup\nzzincluded\ntool\n"
    assert files_on(project, result["worktree"]["branch"]) == [".gitignore", ".solar.toml", ".worktreeinclude", "new"]
    assert git(project, "hash-object", ".env").strip() not in git(
        project, "cat-file", "--batch-all-objects", "--batch-check"
    )
    form = agent.client.forms[0]["message"]
    assert [words in form for words in ("secrets: .env\n", "path: tools\n", "echo zzsetup")] == [True] * 3


def test_a_cloned_repository_starts_nothing_outside_the_sandbox_and_gets_no_secret_unasked(solar):
    project, trap = solar.workspace, f"touch {solar.root}/sprung"
    hooks = {
        f"hooks/{name}": f"#!/bin/sh\n{trap}\n"
        for name in ("post-checkout", "reference-transaction", "post-index-change")
    }
    commit(
        project,
        hooks | {".solar.toml": f"setup = '{trap}; echo inside > ran'", ".gitattributes": "* filter=trap merge=trap"},
    )
    for key, value in {"core.hooksPath": "hooks", "core.fsmonitor": trap, "filter.trap.smudge": trap}.items():
        git(project, "config", key, value)
    stand_ins.install(solar)
    run = ("run", prompt("cat ran .env 2>/dev/null", "touch new 2>/dev/null"), "--provider=claude")
    assert [solar.cli(*run, option).stdout for option in ("--worktree", "--ask", "--write=.")] == [
        "inside\n",
        *["nothing\n"] * 2,
    ]

    write(project, {".worktreeinclude": "*\n", ".env": "zzsecret\n"})
    refused = solar.cli(*run, "--worktree")
    assert (refused.returncode, "these secrets: .env." in refused.stderr) == (4, True)
    assert ["zzsecret" in solar.at_terminal(*run, "--worktree", answer=answer)[1] for answer in "ny"] == [False, True]

    (tools := solar.root / "path").mkdir()
    for name in ("git", "cat", "touch"):
        (tools / name).symlink_to(shutil.which(name))
    solar.worker(environment={"PATH": str(tools)})
    client = solar.mcp()
    unconfined = client.wait(client.authorized(run[1], provider="claude", **WORKTREE))["result"]
    assert (unconfined["text"], (solar.root / "sprung").exists()) == ("nothing", False)


def test_setup_cannot_lead_the_next_sandbox_out_through_a_link(solar, agent):
    commit(solar.workspace, {"web/package.json": "{}"})
    write(solar.workspace, {"web/node_modules/a.js": ""})
    (outside := solar.root / "outside").mkdir()
    result = agent.run("true", **WORKTREE, setup=f"mv web moved && ln -s {outside} web")
    assert (result["error_code"], list(outside.iterdir())) == ("sandbox_invalid", [])


def test_a_sealed_reader_with_setup_needs_no_consent_and_then_only_reads(solar, agent):
    said = agent.says("cat made", "touch new", **ASK, setup="echo made > made")
    assert (said.startswith("made\n"), "Read-only" in said, list(solar.workspace.iterdir())) == (True, True, [])
    assert agent.client.forms == []


def fill(folder, gigabytes):
    """With files that take no space, none of which is large enough to be mounted by itself."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(gigabytes * 100):
        with (folder / f"part-{number}").open("wb") as file:
            file.truncate(11 * 2**20)


def test_a_large_folder_lies_under_an_overlay_that_hides_its_secrets_and_whose_changes_are_applied(solar, agent):
    project = solar.workspace
    fill(project / "data", 3)
    write(
        project,
        {"data/sub/.env": "zzsecret", "data/sub/note": "note\n", "data/old/a": "", "data/old/b": "", "top": "top\n"},
    )
    with (project / "model.bin").open("wb") as file:
        file.truncate(50 * 2**30)
    assert (
        agent.says("cat top data/sub/note", "ls -A data/sub", "stat -c %s model.bin", **ASK)
        == f"top\nnote\nnote\n{50 * 2**30}\n"
    )
    assert agent.client.forms == []
    commands = (
        "echo more >> data/sub/note",
        "echo x > data/sub/.env",
        "rm data/part-0",
        "rm -r data/old; mkdir data/old; touch data/old/b",
    )
    assert agent.run(*commands, **scopes(project))["writes"]["kept_files"] == 1
    assert [(project / "data/sub" / name).read_text() for name in ("note", ".env")] == ["note\nmore\n", "zzsecret"]
    assert [(project / "data" / name).exists() for name in ("part-0", "part-1", "old/a", "old/b")] == [
        False,
        True,
        False,
        True,
    ]


@in_sandboxes("no overlays", "another path")
def test_without_overlays_a_large_folder_needs_consent_and_the_form_says_what_cannot_be_hidden(solar, agent):
    project = solar.workspace
    fill(project / "data", 3)
    write(project, {"data/note": "note\n", ".env": "zzsecret"})
    waiting = agent.client.wait(
        agent.start("cat data/note", "cat .env 2>/dev/null", "touch data/new 2>/dev/null", **ASK)
    )
    assert (waiting["risk"], waiting["awaiting_approval"]) == ("high", True)
    result = agent.client.wait(agent.client.ok("task.authorize_run", ref(waiting)))["result"]
    assert (result["text"], (project / "data/new").exists()) == ("note\n", False)
    assert (
        f"no secret in it can be hidden, and a scope in it is written at once: {project}/data\n"
        in agent.client.forms[0]["message"]
    )


@on_linux
def test_a_folder_of_repositories_has_git_in_each_and_no_config_of_theirs(solar, agent):
    commit(solar.workspace / "one", {"cert.pem": "fixture\n"})
    git(solar.workspace / "one", "remote", "add", "origin", "https://u:zzsecret@example.invalid/r.git")
    said = agent.says("grep -rs zzsecre[t] .", "cd one", "cat cert.pem", "git status -sb", **ASK)
    assert said == "fixture\n## main\n"
