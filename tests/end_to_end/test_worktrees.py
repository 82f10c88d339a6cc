import shutil
from pathlib import Path

import pytest

from tests.support.installation import eventually
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write


@pytest.fixture
def client(solar):
    commit(solar.workspace, {"a.txt": "one\n", "sub/b.txt": "b\n", ".gitignore": "ignored\n"})
    return solar.mcp()


def finished(client, script, **fields):
    return client.wait(client.authorized(script, worktree=True, **fields))


def archive(client, task):
    client.ok("task.archive", ref(client.view(task)) | {"reason": "done"})


def branches(solar):
    return git(solar.workspace, "branch", "--format=%(refname:short)", "--list", "solar/*").split()


def test_three_tasks_on_one_repository_run_together_and_leave_three_branches(solar, client):
    write(solar.workspace, {"a.txt": "my own edit\n"})
    (meeting := solar.root / "meeting").mkdir()
    solar.worker()
    script = "echo {0} >> a.txt; touch {1}/{0}; until [ $(ls {1} | wc -l) = 3 ]; do sleep 0.05; done"
    tasks = [client.authorized(script.format(number, meeting), worktree=True) for number in range(3)]
    for number, task in enumerate(tasks):
        changes = client.wait(task)["result"]["worktree"]
        assert (changes["branch"], "a.txt | 1 +" in changes["diff_summary"]) == (f"solar/{task['task_id']}", True)
        assert git(solar.workspace, "show", f"{changes['branch']}:a.txt") == f"one\n{number}\n"
    assert len(branches(solar)) == 3
    assert git(solar.workspace, "status", "--porcelain", "--branch") == "## main\n M a.txt\n"


def test_nothing_that_the_run_wrote_is_run_by_the_commit(solar, client):
    trap = f"touch {solar.root}/sprung"
    script = f"""
    common=$(git rev-parse --git-common-dir)
    for hook in pre-commit post-commit reference-transaction post-index-change; do
        printf '#!/bin/sh\\n{trap}' > $common/hooks/$hook; chmod +x $common/hooks/$hook
    done
    printf '* diff=trap\\n*.txt filter=trap' > .gitattributes; echo c > sub/b.txt
    git init -q nested; git -C nested -c user.name=n -c user.email=n@n commit -q --allow-empty -m n
    for key in filter.trap.clean filter.trap.process diff.trap.textconv core.fsmonitor gpg.program; do
        git config $key '{trap}'; git -C nested config $key '{trap}'
    done
    git config commit.gpgsign true
    echo two >> a.txt
    """
    solar.worker()
    changes = finished(client, script)["result"]["worktree"]
    assert not (solar.root / "sprung").exists()
    assert git(solar.workspace, "cat-file", "blob", f"{changes['branch']}:a.txt") == "one\ntwo\n"
    # Nor by the user's own git, should they look at the copy.
    assert git(changes["path"], "status", "--porcelain", "--untracked-files=no") == ""
    assert not (solar.root / "sprung").exists()


@pytest.mark.full
def test_a_failed_run_keeps_its_work_and_the_next_goes_on_from_it(solar, client):
    solar.worker()
    script = (
        "git rm -q --ignore-unmatch b.txt; mkdir -p ../sub; echo x >> ../sub/count; [ $(wc -l < ../sub/count) = 2 ]"
    )
    failed = finished(client, f"touch keep; {script}", folder=str(solar.workspace / "sub"))
    assert failed["status"] == "error"
    summary = client.wait(client.ok("task.requeue", ref(failed)))["result"]["worktree"]["diff_summary"]
    assert ("sub/count | 2 ++" in summary, "sub/b.txt | 1 -" in summary) == (True, True)


@pytest.mark.full
def test_a_retry_starts_afresh_and_the_failed_try_keeps_its_branch(solar, client):
    solar.worker()
    task = finished(client, f"echo x >> count; mkdir {solar.root}/once && exit 1; true", retries=1)
    assert task["result"]["worktree"]["branch"] == f"solar/{task['task_id']}-2"
    assert [git(solar.workspace, "show", f"{branch}:count") for branch in branches(solar)] == ["x\n", "x\n"]


@pytest.mark.full
def test_each_occurrence_starts_from_head_and_no_unmerged_branch_is_lost(solar, client):
    solar.worker()
    task = client.authorized("cat a.txt; echo x >> count", worktree=True, schedule={"recurring": True})

    def result(attempt):
        return client.ok("task.wait", {"task_id": task["task_id"], "after_attempt": attempt - 1})["result"]

    def next_occurrence():
        solar.sql("UPDATE tasks SET occurrence_at = last_occurrence_at + 1, parked_until = 1")

    first = result(1)["worktree"]["branch"]
    commit(solar.workspace, {"a.txt": "newer\n"})
    next_occurrence()
    second = result(2)
    assert (second["text"], branches(solar)) == ("newer\n", [first, f"{first}-2"])
    assert git(solar.workspace, "show", f"{first}-2:count") == "x\n"
    git(solar.workspace, "merge", f"{first}-2")
    next_occurrence()
    assert git(solar.workspace, "show", f"{result(3)['worktree']['branch']}:count") == "x\nx\n"
    assert len(branches(solar)) == 2


@pytest.mark.full
def test_archive_removes_the_worktree_and_keeps_whatever_is_not_merged(solar, client):
    solar.worker()
    merged, unmerged, edited = (finished(client, f"touch {name}") for name in ("merged", "unmerged", "edited"))
    git(solar.workspace, "checkout", "-q", unmerged["result"]["worktree"]["branch"])
    git(solar.workspace, "checkout", "-q", "main")
    git(solar.workspace, "merge", merged["result"]["worktree"]["branch"])
    Path(edited["result"]["worktree"]["path"], "by-hand").write_text("mine")
    for task in (merged, unmerged, edited):
        archive(client, task)
    eventually(lambda: not list((solar.home / "worktrees").iterdir()) and len(branches(solar)) == 3)
    assert git(solar.workspace, "for-each-ref", "refs/solar") == ""
    kept = {branch: git(solar.workspace, "ls-tree", "--name-only", branch).split() for branch in branches(solar)}
    assert merged["result"]["worktree"]["branch"] not in kept
    assert [sum(name in files for files in kept.values()) for name in ("unmerged", "by-hand")] == [1, 1]


@pytest.mark.full
def test_work_that_a_crash_cut_short_is_committed_and_reported(solar, client):
    worker = solar.worker()
    script = (
        f"echo a > first; git add .; git commit -qm First; echo half > done; touch .git/index.lock {solar.root}/started"
    )
    task = client.authorized(f"{script}; sleep 300", worktree=True)
    eventually((solar.root / "started").exists)
    worker.kill()
    worker.wait()
    solar.worker()
    result = client.wait(task)["result"]
    assert (result["outcome"], result["worktree"]["branch"]) == ("unknown", f"solar/{task['task_id']}")
    assert git(solar.workspace, "log", "--format=%s", f"main..{result['worktree']['branch']}") == "t\nFirst\n"
    assert git(solar.workspace, "show", f"solar/{task['task_id']}:done") == "half\n"


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "path", "why"),
    [
        ("git init -q inner; echo precious > inner/file", "inner", "a nested repository"),
        ("echo precious > git~1", "git~1", "git does not take its name"),
        ("git init -q sub", "sub", "a nested repository"),
        ("echo precious > absent/fix.py", "absent", "in a submodule that is not initialised"),
        ("echo precious > vault/old", "vault/old", "needs a git filter"),
        ("echo precious > vault/new", "vault/new", "needs a git filter"),
        ("echo precious > vault/new; git add .; git commit -qm Plain", "vault/new", "needs a git filter"),
    ],
)
def test_what_no_commit_can_carry_is_named_and_keeps_its_worktree(solar, client, script, path, why):
    add_a_submodule_and_a_vault(solar.workspace)
    solar.worker()
    task = finished(client, script)
    changes = task["result"]["worktree"]
    assert ("Not committed" in changes["diff_summary"], changes["commit"]) == (True, changes["base"])
    assert f" {path} ({why})" in changes["diff_summary"].splitlines()
    archive(client, task)
    eventually(lambda: "its worktree is kept" in solar.worker_log())
    assert (Path(changes["path"], path).exists(), branches(solar)) == (True, [])


@pytest.mark.full
def test_an_untouched_submodule_or_filtered_file_keeps_no_worktree(solar, client):
    add_a_submodule_and_a_vault(solar.workspace)
    solar.worker()
    task = finished(client, "touch vault/old; rm vault/other")
    summary = task["result"]["worktree"]["diff_summary"]
    assert ("vault/other | 1 -" in summary, "Not committed" in summary) == (True, False)
    archive(client, task)
    eventually(lambda: not list((solar.home / "worktrees").iterdir()))


def add_a_submodule_and_a_vault(project):
    commit(project / "vendor", {"file": "x"})
    commit(project / "absent", {"file": "y"})
    git(project, "config", "filter.crypt.clean", "tr a-z n-za-m")
    commit(project, {".gitattributes": "vault/** filter=crypt\n", "vault/old": "secret\n", "vault/other": "x\n"})
    shutil.rmtree(project / "absent")
    (project / "absent").mkdir()


@pytest.mark.parametrize(
    ("script", "files"),
    [
        ("rm a.txt; mkdir a.txt; echo y > a.txt/main", ["a.txt/main", "sub/b.txt"]),
        ("mv sub moved; ln -s moved sub", ["a.txt", "moved/b.txt", "sub"]),
        ("rm -r sub; echo y > sub", ["a.txt", "sub"]),
    ],
)
@pytest.mark.full
def test_a_file_a_folder_and_a_link_may_take_each_others_place(solar, client, script, files):
    solar.worker()
    branch = finished(client, script)["result"]["worktree"]["branch"]
    assert git(solar.workspace, "ls-tree", "-r", "--name-only", branch).split() == [".gitignore", *files]


@pytest.mark.parametrize("is_rebasing", [False, True])
@pytest.mark.full
def test_a_requeue_leaves_alone_a_branch_that_the_user_has_checked_out(solar, client, is_rebasing):
    solar.worker()
    failed = finished(client, "echo x >> count; [ $(wc -l < count) = 2 ]")
    git(solar.workspace, "checkout", first := failed["result"]["worktree"]["branch"])
    if is_rebasing:
        git(solar.workspace, "-c", "sequence.editor=echo break >>", "rebase", "--interactive", "main")
    changes = client.wait(client.ok("task.requeue", ref(failed)))["result"]["worktree"]
    assert (changes["branch"], git(solar.workspace, "show", f"{first}-2:count")) == (f"{first}-2", "x\nx\n")
    assert git(solar.workspace, "status", "--porcelain") == ""


@pytest.mark.full
def test_the_summary_names_ignored_output_and_spells_names_as_they_are(solar, client):
    solar.worker()
    summary = finished(client, "echo x > ignored; echo y > ñu.txt")["result"]["worktree"]["diff_summary"]
    assert (" ñu.txt | 1 +" in summary, summary.endswith("is archived:\n ignored")) == (True, True)


@pytest.mark.full
def test_no_file_name_can_pass_for_another_line_of_the_summary(solar, client):
    solar.worker()
    script = "echo '*.log' > .gitignore; echo x > 'x\n a.py | 1 +.log'; echo y > '\u202eb'"
    summary = finished(client, script)["result"]["worktree"]["diff_summary"]
    assert (" x<U+000A> a.py" in summary, " <U+202E>b" in summary) == (True, True)


def test_a_branch_called_solar_is_named_as_the_obstacle(solar, client):
    git(solar.workspace, "branch", "solar")
    solar.worker()
    assert "Rename that one" in finished(client, "true")["result"]["error"]


def run(solar, script, *options):
    return solar.data("run", script, "--provider=shell", "--worktree", *options)["result"]


def files_on(solar, commit):
    return git(solar.workspace, "ls-tree", "-r", "--name-only", commit).split()


def test_a_task_starts_from_the_branch_that_it_was_queued_on_at_that_branchs_tip(solar, client):
    project = solar.workspace
    git(project, "switch", "-c", "feature")
    task = client.authorized("cat a.txt; touch new", worktree=True)
    tip = commit(project, {"a.txt": "on feature\n"})
    git(project, "switch", "main")
    solar.worker()
    result = client.wait(task)["result"]
    assert (result["text"], result["worktree"]["from_ref"], result["worktree"]["base"]) == (
        "on feature\n",
        "feature",
        tip,
    )
    assert "Starts from: feature" in client.forms[0]["message"]


def test_uncommitted_work_is_named_when_left_out_and_is_the_start_when_included(solar, client):
    write(solar.workspace, {"a.txt": "edited\n", "new.txt": "new\n", ".env": "zzsecret"})
    (note,) = client.queue(worktree=True)["notes"]
    assert ("left out: a.txt, new.txt." in note, "--include-uncommitted" in note) == (True, True)
    task = client.authorized("git status -s; cat a.txt new.txt; touch more", worktree=True, include_uncommitted=True)
    write(solar.workspace, {"a.txt": "later\n"})
    solar.worker()
    result = client.wait(task)["result"]
    changes = result["worktree"]
    assert (result["text"], changes["diff_summary"].split()[0]) == ("edited\nnew\n", "more")
    shutil.rmtree(solar.home / "snapshots")
    assert files_on(solar, changes["branch"]) == [".gitignore", "a.txt", "more", "new.txt", "sub/b.txt"]
    git(solar.workspace, "fsck", "--strict")


def test_commits_have_the_users_name_and_the_trailer_and_a_run_with_no_change_leaves_no_branch(solar):
    commit(solar.workspace)
    write(solar.user_home, {".gitconfig": "[user]\nname = The User\nemail = user@example.invalid\n"})
    script = "touch a; git add a; git commit -qm Hooked; git rev-parse HEAD;"
    script += " touch b; git add b; git -c user.name=Bot commit -qnm Past; touch c"
    result = run(solar, script, "--title=Add three files")
    branch = result["worktree"]["branch"]
    layout = "--format=%s|%an|%ce|%(trailers:key=Solar-Task,valueonly,separator=%x2C)"
    assert git(solar.workspace, "log", layout, f"main..{branch}").splitlines() == [
        f"{subject}|The User|user@example.invalid|{branch.removeprefix('solar/')}"
        for subject in ("Add three files", "Past", "Hooked")
    ]
    assert git(solar.workspace, "rev-parse", f"{branch}~2") == result["text"]
    unchanged = run(solar, "git status")["worktree"]
    assert (unchanged["branch"], unchanged["diff_summary"], branches(solar)) == (None, "No changes.", [branch])


@pytest.mark.full
def test_a_task_starts_from_the_merged_work_of_its_dependencies_and_is_given_their_conflicts(solar, client):
    solar.worker()
    first, second, idle = (
        finished(client, script) for script in ("echo 1 > a.txt; touch x", "echo 2 > a.txt; touch y", "true")
    )
    commit(solar.workspace, {"meanwhile": ""})
    awaited = [task["task_id"] for task in (first, idle, second)]
    after_one = finished(client, "cat a.txt", depends_on=awaited[:2])["result"]
    assert after_one["text"] == "1\n"

    unresolved = finished(client, "true", depends_on=awaited)
    ignored = unresolved["result"]
    assert (ignored["error_code"], ignored["error"].endswith("\n a.txt")) == ("merge_unresolved", True)
    requeued = client.wait(client.ok("task.requeue", ref(client.view(unresolved))))["result"]
    assert requeued["error_code"] == "merge_unresolved"
    resolved = finished(client, "grep -c '^[12]$' a.txt; echo 12 > a.txt", depends_on=awaited)["result"]
    branch = resolved["worktree"]["branch"]
    assert (resolved["text"], resolved["error"]) == ("2\n", None)
    assert {"x", "y", "meanwhile"} < set(files_on(solar, branch))
    assert len(git(solar.workspace, "branch", "--merged", branch, "--list", "solar/*").split()) >= 3


COMMITTED = "touch first; git add .; git commit -qm First"


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "on_the_branch", "on_others"),
    [
        ("git switch -qc fix; touch first; git add .; git commit -qm First; touch last", {"first", "last"}, set()),
        (f"{COMMITTED}; touch last; echo '[broken' > .git/config", {"first", "last"}, set()),
        (f"{COMMITTED}; touch last; rm -rf .git", {"first", "last"}, set()),
        (f"{COMMITTED}; touch last; rm -rf .git; ln -s /usr .git", {"first", "last"}, set()),
        (f"{COMMITTED}; git switch -q main; touch last", {"first"}, {"last"}),
        (f"{COMMITTED}; touch last; git stash -qu; touch more; git add .; git stash -q", {"first"}, {"first", "more"}),
        (
            f"{COMMITTED}; git -c sequence.editor='perl -pi -e s/^pick.*/break/' rebase -qi main; touch last",
            {"first"},
            {"last"},
        ),
        (
            "mkdir t; touch first t/last; mkfifo t/.gitignore .gitattributes; chmod 0 t first",
            {"first", "t/last"},
            set(),
        ),
    ],
)
def test_whatever_state_the_agent_leaves_git_in_its_files_are_saved(solar, script, on_the_branch, on_others):
    commit(solar.workspace)
    solar.cli("run", script, "--provider=shell", "--worktree")
    own, *others = branches(solar)
    elsewhere = {name for branch in others for name in files_on(solar, branch)}
    assert (set(files_on(solar, own)), elsewhere) == (on_the_branch, on_others)


def test_a_commit_that_git_would_not_accept_never_reaches_the_users_repository(solar):
    head = commit(solar.workspace)
    script = """
    blob=$(echo x | git hash-object -w --stdin); inner=$(printf '100755 blob %s\tpre-commit' $blob | git mktree)
    tree=$(printf '040000 tree %s\t.GIT' $inner | git mktree)
    bad=$(git commit-tree -p HEAD -m Bad $tree); git reset -q --soft $(git commit-tree -p $bad -m Fine 'HEAD^{tree}')
    """
    result = run(solar, script)
    assert (result["error_code"], "hasDotgit" in result["error"], branches(solar)) == ("worktree_failed", True, [])
    assert git(solar.workspace, "rev-list", "--all") == f"{head}\n"


def test_the_start_outlives_its_branch_and_a_garbage_collection(solar, client):
    project = solar.workspace
    git(project, "switch", "-c", "doomed")
    commit(project, {"only-here": "x"})
    solar.worker()
    task = client.authorized(
        f"touch new {solar.root}/started; until [ -e {solar.root}/go ]; do sleep 0.05; done", worktree=True
    )
    eventually((solar.root / "started").exists)
    for command in ("switch main", "branch -D doomed", "reflog expire --expire=now --all", "gc -q --prune=now"):
        git(project, *command.split())
    (solar.root / "go").touch()
    assert {"new", "only-here"} < set(files_on(solar, client.wait(task)["result"]["worktree"]["branch"]))


def test_setup_runs_first_and_its_output_is_no_work_of_the_tasks(solar):
    commit(solar.workspace, {".solar.toml": f"setup = 'touch {solar.root}/sprung'"})
    result = run(solar, "cat made/file; git status -s; touch new", "--setup=mkdir made && echo built > made/file")
    assert (result["text"], files_on(solar, result["worktree"]["branch"])) == ("built\n", [".solar.toml", "new"])
    failed = run(solar, f"touch {solar.root}/sprung", "--setup=echo no such package >&2; exit 3")
    assert (failed["error_code"], "no such package" in failed["error"], failed["worktree"]) == (
        "setup_failed",
        True,
        None,
    )
    # The repository's own command is for the sandbox alone, which a script does not have.
    assert (run(solar, "true")["error"], (solar.root / "sprung").exists()) == (None, False)


def test_of_what_setup_touched_only_what_the_agent_then_changes_is_committed(solar):
    commit(solar.workspace, {"lock": "old\n", "generated": "old\n"})
    setup = "--setup=mkdir steps; touch steps/0 steps/1; echo new | tee lock generated"
    branch = run(solar, "echo mine | tee steps/1 steps/2 lock", setup)["worktree"]["branch"]
    assert git(solar.workspace, "diff", "--name-only", "main", branch).split() == ["lock", "steps/1", "steps/2"]


def test_a_file_that_git_would_normalise_is_no_change_and_a_quick_edit_of_the_same_size_is_one(solar):
    (solar.workspace / "dos.txt").write_bytes(b"a\r\n")
    commit(solar.workspace, {"a": "1\n"})
    write(solar.workspace, {".gitattributes": "*.txt text\n"})
    git(solar.workspace, "add", ".gitattributes")
    git(solar.workspace, "commit", "-m", "Attributes")
    assert run(solar, "true")["worktree"]["branch"] is None
    assert run(solar, "echo 2 > a")["worktree"]["diff_summary"].startswith(" a | 2 +-\n 1 file")


def test_a_task_runs_though_its_folder_and_its_last_commit_are_gone_from_the_checkout(solar, client):
    project = solar.workspace
    git(project, "switch", "-c", "feature")
    commit(project, {"pkg/file": "x\n"})
    task = client.authorized("cat file; touch new; false", worktree=True, folder=str(project / "pkg"))
    git(project, "switch", "main")
    solar.worker()
    failed = client.wait(task)
    for command in (
        f"branch -D {failed['result']['worktree']['branch']}",
        "reflog expire --expire=now --all",
        "gc -q --prune=now",
    ):
        git(project, *command.split())
    again = client.wait(client.ok("task.requeue", ref(failed)))["result"]
    assert (again["text"], again["error_code"]) == ("x\n", "exit_status")


@pytest.mark.full
def test_dependencies_that_changed_one_submodule_are_merged_inside_it(solar, client):
    commit(solar.workspace / "lib", {"file": "x"})
    commit(solar.workspace)
    solar.worker()
    awaited = [finished(client, f"touch lib/{name}")["task_id"] for name in ("one", "two")]
    assert finished(client, "ls lib; git status -s", depends_on=awaited)["result"]["text"] == "file\none\ntwo\n"


def test_a_snapshot_names_what_it_lacks_and_never_has_solars_own_data(solar):
    project = solar.workspace
    commit(project / "lib", {"file": "x"})
    commit(project, {".gitmodules": ""})
    write(project, {"app/secrets.py": "", "lib/file": "edited", "new": ""})
    solar.environment["SOLAR_HOME"] = str(project / "data")
    done = solar.cli("run", "ls", "--provider=shell", "--worktree", "--include-uncommitted")
    assert (done.stdout, "lacks: app/secrets.py, data, lib/file (in a submodule)." in done.stderr) == (
        "lib\nnew\n",
        True,
    )
