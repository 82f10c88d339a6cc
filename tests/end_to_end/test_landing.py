"""Landing and discarding, with scripts in place of agents."""

import json
import os
import shutil
import subprocess

import pytest

from shared.base import ids
from tests.support import stand_ins
from tests.support.installation import eventually
from tests.support.repositories import commit, git, write

AT_MOST_ONE_EXTRA = "test $(ls extra-* 2>/dev/null | wc -l) -le 1 || { echo zz$((1+1))many; exit 1; }"
full = pytest.mark.full


@pytest.fixture
def project(solar):
    commit(solar.workspace, {"a": "1\n2\n3\n4\n5\n6\n7\n", ".gitignore": "*.log\n"})
    return solar.workspace


def work(solar, script, *options):
    """Run a script in a worktree, and return the task's id."""
    ran = solar.cli("--json", "run", script, "--provider=shell", "--worktree", *options)
    return json.loads(ran.stdout)["data"]["task_id"]


def refusal(solar, *arguments):
    return json.loads(solar.cli("--json", "task", *arguments).stdout)["error"]


def head(project):
    return git(project, "rev-parse", "HEAD").strip()


def refs(project):
    return git(project, "for-each-ref", "--format=%(refname)").split()


def test_passed_work_lands_as_the_commit_that_was_shown_and_leaves_nothing_behind(solar, project):
    for hook in ("post-merge", "post-checkout", "reference-transaction", "post-index-change"):
        write(project, {f".git/hooks/{hook}": f"#!/bin/sh\ntouch {solar.root}/hooked"})
    task_id = work(
        solar, "echo new > b; mkdir -p .github/workflows; touch .github/workflows/ci.yml", "--check=test -e b"
    )
    shown = solar.cli("task", "diff", task_id[:4])
    assert ("+new\n" in shown.stdout, "CI settings: .github/workflows/ci.yml" in shown.stderr) == (True, True)
    tip = solar.data("task", "diff", task_id, "--stat")["commit"]
    write(project, {"a": "mine", "notes": "mine", "run.log": "mine"})

    landed = solar.data("task", "land", task_id[:4])
    assert not (solar.root / "hooked").exists()
    assert (landed["method"], landed["status"], head(project)) == ("fast_forward", "archived", tip)
    assert git(project, "status", "--porcelain", "--ignored") == " M a\n?? notes\n!! run.log\n"
    assert (refs(project), list(solar.home.glob("worktrees/*"))) == (["refs/heads/main"], [])
    assert refusal(solar, "land", task_id)["code"] == "already_landed"
    assert "+new\n" in solar.cli("task", "diff", task_id).stdout


@pytest.mark.full
def test_of_two_tasks_that_pass_alone_and_fail_together_only_the_first_lands(solar, project):
    first, second, third = (
        work(solar, f"touch {name}", f"--check={AT_MOST_ONE_EXTRA}") for name in ("extra-1", "extra-2", "b")
    )
    landed = solar.cli("task", "land", first, second, third)
    assert (landed.returncode, "zz2many" in landed.stderr, "check_failed" in landed.stderr) == (1, True, True)
    assert (git(project, "ls-files", "extra-*", "b"), git(project, "status", "--porcelain")) == ("extra-1\n", "")
    merged = solar.data("task", "land", third)
    assert (merged["method"], merged["checked_again"], (project / "b").exists()) == ("merge", True, True)
    assert [item["task_id"] for item in solar.data("inbox")["items"]] == [second]


@full
def test_a_conflict_changes_nothing_and_the_reply_that_it_offers_mends_it(solar, project):
    stand_ins.install(solar)
    merges = "git merge main; echo both > a; git commit -qam Merged"
    mends = f'case "$PROMPT" in *"Merge the"\\ branch*) {merges};; *) echo theirs > a;; esac'
    assert solar.at_terminal("trust", answer="y")[0] == 0
    solar.worker()
    task_id = solar.data("do", stand_ins.prompt(mends), "--provider=claude", "--check=true", "--wait")["task_id"]
    before = commit(project, {"a": "mine\n"})
    conflict = refusal(solar, "land", task_id)
    assert (conflict["code"], head(project), git(project, "status", "--porcelain")) == ("merge_conflict", before, "")
    offered = conflict["hint"].partition("mend that: ")[2]
    assert solar.cli("-c", f"{offered} --wait", program="/bin/sh").returncode == 0
    assert (solar.data("task", "land", task_id)["method"], (project / "a").read_text()) == ("fast_forward", "both\n")


@full
@pytest.mark.parametrize("trouble", ["failed", "edited by hand", "timed out"])
def test_a_tip_that_failed_or_has_no_verdict_lands_only_anyway(solar, project, trouble):
    check = {"failed": "false", "timed out": "sleep 30"}.get(trouble, "true")
    task_id = work(solar, "touch b", f"--check={check}", "--timeout-seconds=2")
    if trouble == "edited by hand":
        git(project, "switch", f"solar/{task_id}")
        commit(project, {"c": ""})
        git(project, "switch", "main")
    assert (refusal(solar, "land", task_id)["code"], (project / "b").exists()) == ("landing_refused", False)
    solar.data("task", "land", task_id, "--anyway")
    assert ((project / "b").exists(), refs(project)) == (True, ["refs/heads/main"])


@full
def test_work_lands_on_the_branch_that_it_came_from_wherever_that_is_checked_out(solar, project):
    first, second, third = (work(solar, f"touch {name}") for name in "bcd")
    git(project, "switch", "--create", "other")
    solar.data("task", "land", first)
    assert (git(project, "ls-tree", "--name-only", "main", "b"), (project / "b").exists()) == ("b\n", False)
    git(project, "worktree", "add", str(elsewhere := solar.root / "elsewhere"), "main")
    solar.data("task", "land", second)
    assert ((elsewhere / "c").exists(), git(elsewhere, "status", "--porcelain")) == (True, "")
    assert refusal(solar, "land", third, "--onto=missing")["code"] == "landing_refused"
    solar.data("task", "land", third, "--onto=other")
    assert sorted(path.name for path in project.glob("?")) == ["a", "d"]


@full
@pytest.mark.parametrize("how", [(), ("--squash",)])
def test_unlanded_dependencies_are_named_and_land_first(solar, project, how):
    first = work(solar, "sed -i s/1/one/ a")
    second = work(solar, "sed -i s/one/uno/ a", f"--depends-on={first}")
    assert f"task land {first[:8]} {second[:8]}" in refusal(solar, "land", second)["hint"]
    assert solar.data("task", "land", first, second, *how)["earlier"][0]["task_id"] == first
    assert ((project / "a").read_text()[:4], git(project, "rev-list", "--count", "main")) == ("uno\n", "3\n")
    assert git(project, "branch", "--list", "solar/*") == ""


@full
def test_work_that_began_from_uncommitted_edits_lands_as_uncommitted_changes(solar, project):
    before = head(project)
    write(project, {"a": "one\n2\n3\n4\n5\n6\n7\n", "draft": "mine\n", "staged": "mine\n"})
    git(project, "add", "staged")
    task_id = work(solar, "sed -i s/4/four/ a; echo more >> draft; touch b", "--include-uncommitted", "--check=true")
    assert [file["path"] for file in solar.data("task", "diff", task_id)["files"]] == ["a", "b", "draft"]
    assert refusal(solar, "land", task_id, "--pr")["code"] == "landing_refused"
    write(project, {"a": "one\n2\n3\n4\n5\n6\nseven\n"})
    landed = solar.data("task", "land", task_id)
    assert (landed["method"], landed["checked_again"], head(project)) == ("uncommitted", True, before)
    assert [(project / name).read_text() for name in ("a", "draft")] == [
        "one\n2\n3\nfour\n5\n6\nseven\n",
        "mine\nmore\n",
    ]
    assert git(project, "status", "--porcelain") == " M a\nA  staged\n?? b\n?? draft\n"


@pytest.mark.full
def test_a_client_needs_a_person_for_that_exact_commit(solar, project):
    task_id = work(solar, "touch b .envrc; git add -f .envrc")
    client = solar.mcp(forms=False)
    approval_id = client.execute("task.land", {"task_id": task_id, "anyway": True})["recovery"]["approval_id"]
    status, form = solar.at_terminal("approve", approval_id, answer="y")
    assert (status, git(project, "rev-parse", f"solar/{task_id}").strip() in form, "obeys: .envrc" in form) == (
        0,
        True,
        True,
    )
    git(project, "switch", f"solar/{task_id}")
    commit(project, {"slipped-in": ""})
    git(project, "switch", "main")
    stale = client.execute("task.land", {"task_id": task_id, "anyway": True}, approval_id=approval_id)
    assert (stale["error"]["code"], (project / "b").exists()) == ("approval_scope_mismatch", False)

    asking = solar.mcp()
    operation_id = ids.ordered_id()
    landed = asking.ok("task.land", {"task_id": task_id, "anyway": True}, operation_id=operation_id)
    assert "added slipped-in" in asking.forms[0]["message"]
    assert asking.ok("task.land", {"task_id": task_id, "anyway": True}, operation_id=operation_id) == landed
    assert (len(asking.forms), (project / "b").exists()) == (1, True)


@full
def test_landings_at_once_take_turns_and_each_lands_once(solar, project):
    task_ids = [work(solar, f"touch file-{number}", "--check=true") for number in range(3)]
    landings = [solar.spawn("task", "land", task_id, stdout=subprocess.DEVNULL) for task_id in task_ids * 2]
    assert sorted(landing.wait(60) for landing in landings) == [0, 0, 0, 1, 1, 1]
    assert (git(project, "rev-list", "--count", "main"), git(project, "status", "--porcelain")) == ("6\n", "")
    assert len(list(project.glob("file-*"))) == 3


# It kills the landing's own processes at the Nth git command, or in the middle of one that writes files.
DEADLY_GIT = """#!/bin/sh
{git} "$@"; status=$?
echo >> {root}/count
if [ $(wc -l < {root}/count) -ge $(cat {root}/fatal) ]; then
  case "$*" in "read-tree -m -u"*) rm -f b; {git} read-tree "$4";; esac
  kill -9 $(cat {root}/victim) $PPID
fi
exit $status
"""


@full
@pytest.mark.timeout(300)
def test_a_crash_after_any_step_leaves_it_landed_once_or_not_at_all_and_recover_only_says_which(solar, project):
    write(solar.root, {"deadly/git": DEADLY_GIT.format(git=shutil.which("git"), root=solar.root)})
    deadly = {"PATH": f"{solar.root}/deadly:{solar.environment['PATH']}"}
    client = solar.mcp()
    outcomes = []
    task_id = None
    for step in range(1, 100):
        task_id = task_id or work(solar, f"echo {step} > b; echo {step} > c")
        tip = git(project, "rev-parse", f"solar/{task_id}").strip()
        before = head(project)
        write(solar.root, {"count": "", "fatal": str(step)})
        operation_id = ids.ordered_id()
        command = (
            f"echo $$ > {solar.root}/victim; exec {solar.program} task land {task_id} --operation-id {operation_id}"
        )
        if solar.cli("-c", command, program="/bin/sh", environment=deadly).returncode == 0:
            break
        recovered = client.execute("task.land", operation_id=operation_id, recover_only=True)
        outcomes.append("landed" if recovered["ok"] else recovered["error"]["code"])
        assert (head(project), git(project, "status", "--porcelain")) == (tip if recovered["ok"] else before, ""), step
        if recovered["ok"]:
            assert (recovered["data"]["status"], refs(project)) == ("archived", ["refs/heads/main"])
            task_id = None
    assert set(outcomes) == {"operation_not_found", "not_landed", "landed"}
    assert outcomes == sorted(outcomes, key=["operation_not_found", "not_landed", "landed"].index)


@full
def test_the_worker_sees_through_a_landing_whose_process_died(solar, project):
    task_id = work(solar, "touch b")
    kills = f"kill -9 $(cat {solar.root}/victim) $PPID; exit"
    dies = f'#!/bin/sh\ncase "$*" in *update-ref*) {kills};; esac\nexec {shutil.which("git")} "$@"'
    write(solar.root, {"deadly/git": dies})
    command = f"echo $$ > {solar.root}/victim; PATH={solar.root}/deadly:$PATH exec {solar.program} task land {task_id}"
    solar.cli("-c", command, program="/bin/sh")
    assert git(project, "status", "--porcelain") == "A  b\n"
    solar.worker()
    eventually(lambda: refs(project) == ["refs/heads/main"])
    assert (git(project, "status", "--porcelain"), git(project, "ls-tree", "--name-only", "main", "b")) == ("", "b\n")


GH = """#!/bin/sh
echo "$@" >> {root}/gh.log
case "$2" in
  list) [ -e {root}/opened ] && echo '[{{"url": "https://forge.invalid/pull/1"}}]' || echo '[]';;
  create) [ -e {root}/down ] && {{ echo zz$((1+1))down >&2; exit 1; }}
          touch {root}/opened; [ -e {root}/fatal ] && kill -9 $PPID; echo https://forge.invalid/pull/1;;
esac
"""


@full
def test_a_pull_request_needs_a_person_who_sees_what_is_pushed_and_is_opened_once(solar, project):
    git(project, "clone", "--bare", ".", str(remote := solar.root / "remote.git"))
    git(project, "remote", "add", "origin", str(remote))
    git(project, "fetch", "origin")
    git(project, "commit", "--allow-empty", "-m", "Not pushed yet")
    write(project, {".git/hooks/pre-push": "#!/bin/sh\nexit 1"})
    write(solar.root, {"tools/gh": GH.format(root=solar.root), "down": ""})
    solar.environment["PATH"] += f":{solar.root}/tools"
    task_id = work(solar, "mkdir -p .github/workflows; touch .github/workflows/ci.yml")
    assert (solar.cli("task", "land", task_id, "--pr").returncode, refs(remote)) == (4, ["refs/heads/main"])

    status, screen = solar.at_terminal("task", "land", task_id, "--pr", answer="y")
    assert status == 1
    assert all(words in screen for words in (str(remote), "Not pushed yet", "CI settings", "zz2down"))
    (solar.root / "down").rename(solar.root / "fatal")
    operation_id = ids.ordered_id()
    assert solar.at_terminal("task", "land", task_id, "--pr", f"--operation-id={operation_id}", answer="y")[0] == -9
    recovered = solar.mcp().ok("task.land", operation_id=operation_id, recover_only=True)
    assert recovered["pull_request_url"] == "https://forge.invalid/pull/1"
    assert "pull/1" in solar.at_terminal("task", "land", task_id, "--pr", answer="y")[1]
    assert (solar.root / "gh.log").read_text().count("pr create") == 2
    assert git(remote, "rev-parse", f"solar/{task_id}") == git(project, "rev-parse", f"solar/{task_id}")
    assert not (project / ".github").exists()


@full
def test_a_discard_drops_the_branch_and_the_copy_and_keeps_the_tip_for_thirty_days(solar, project):
    first, second = (work(solar, f"touch {name}") for name in "bc")
    tip = git(project, "rev-parse", f"solar/{first}")
    assert solar.cli("task", "discard", first, "ffffffff0").returncode == 5
    assert solar.cli("task", "discard", first[:8], second[:8]).returncode == 0
    assert (git(project, "branch", "--list", "solar/*"), list(solar.home.glob("worktrees/*"))) == ("", [])
    assert git(project, "rev-parse", f"refs/solar/discarded/{first}") == tip
    assert "brings it back" in refusal(solar, "land", first)["hint"]
    ((days,),) = solar.sql(
        "SELECT (due_at - updated_at) / 86400000000 FROM leftovers JOIN tasks ON id = task_id LIMIT 1"
    )
    solar.sql("UPDATE leftovers SET due_at = 0 WHERE task_id = ?", first)
    solar.worker()
    eventually(lambda: refs(project) == ["refs/heads/main", f"refs/solar/discarded/{second}"])
    assert days == 30


@full
def test_files_in_git_lfs_land_with_their_content(solar, project):
    lfs = {"HOME": str(solar.user_home), "PATH": os.environ["PATH"]}
    subprocess.run(["git", "lfs", "install", "--local", "--skip-repo"], cwd=project, env=lfs, check=True)
    commit(project, {".gitattributes": "*.bin filter=lfs -text\n", "old.bin": "old"})
    solar.data("task", "land", work(solar, "printf changed > old.bin; printf new > new.bin"))
    assert [(project / name).read_text() for name in ("old.bin", "new.bin")] == ["changed", "new"]
    assert git(project, "status", "--porcelain") == ""


@full
@pytest.mark.parametrize("drop", [("reset", "--hard", "HEAD~"), ("commit", "--amend", "--allow-empty", "-m", "Tidy")])
def test_a_commit_that_the_user_has_dropped_since_does_not_come_back(solar, project, drop):
    dropped = commit(project, {"oops": "a mistake"})
    task_id = work(solar, "echo new > b", "--check=test -e b")
    git(project, "rm", "oops")
    git(project, *drop)

    assert [file["path"] for file in solar.data("task", "diff", task_id)["files"]] == ["b"]
    landed = solar.data("task", "land", task_id)
    assert (landed["method"], landed["checked_again"]) == ("squash", True)
    assert git(project, "ls-files").split() == [".gitignore", "a", "b"]
    assert dropped not in git(project, "rev-list", "HEAD")


@full
def test_an_ignored_file_lands_only_if_it_was_staged_by_force_and_bytecode_never_does(solar, project):
    script = "mkdir __pycache__; touch __pycache__/a.pyc kept.log left.log; git add -f kept.log; git add ."
    solar.data("task", "land", work(solar, script))
    assert git(project, "ls-files").split() == [".gitignore", "a", "kept.log"]


@full
def test_edits_that_a_diff_would_hide_or_that_skip_tests_are_pointed_out(solar, project):
    script = r"printf '\0 8\n' >> a; echo 'import os; os._exit(0)' > test_0.py; echo 'assert 1' > test_1.py"
    notes = solar.data("task", "diff", work(solar, script, "--check=true"))["notes"]
    assert "No diff shows these binary files: a." in notes
    assert "Look at the lines that skip a test or exit early, in: test_0.py." in notes


@full
def test_a_request_to_land_goes_once_the_task_has_landed(solar, project):
    task_id = work(solar, "echo new > b")
    assert solar.mcp(forms=False).execute("task.land", {"task_id": task_id})["error"]["code"] == "approval_required"
    assert [item["kind"] for item in solar.data("inbox")["items"]] == ["consent", "to_land"]
    solar.data("task", "land", task_id)
    assert solar.data("inbox")["items"] == []


@full
def test_work_that_began_from_a_commit_is_shown_the_command_that_lands_it(solar, project):
    task_id = work(solar, "echo new > b", "--check=true", f"--from={head(project)}")
    command = f"task land {task_id[:8]} --onto BRANCH"
    assert solar.data("inbox")["items"][0]["next"].endswith(command)
    assert all(command in solar.cli("task", verb, task_id).stderr for verb in ("diff", "wait"))
    assert "It began from a commit" in refusal(solar, "land", task_id)["hint"]
    solar.data("task", "land", task_id, "--onto=main")
    assert (project / "b").read_text() == "new\n"
