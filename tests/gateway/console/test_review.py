"""The review, without JavaScript. The tests make each task's branch, and store its report as a worker would."""

import os

import pytest

from shared.git.diffs import DiffSize
from shared.tasks.endings import BranchChanges, CheckEnding, Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from tests.support.repositories import commit, git, write

pytestmark = [pytest.mark.anyio, pytest.mark.only_on("sqlite")]

MARKUP = '<script>alert(1)</script>"><img src=x onerror=alert(1)>'


@pytest.fixture
def project(gateway, home, monkeypatch):
    # A landing or a discard starts a process that removes the branch.
    monkeypatch.setenv("SOLAR_HOME", str(home.root))
    monkeypatch.setenv("HOME", str(gateway.workspace.parent))
    commit(gateway.workspace, {"a.py": "one = 1\ntwo = 2\n"})
    return gateway.workspace


def head(project, ref="HEAD"):
    return git(project, "rev-parse", ref).strip()


def commit_on(project, branch, files):
    git(project, "switch", "--quiet", branch)
    tip = commit(project, files)
    git(project, "switch", "--quiet", "main")
    return tip


async def finished(gateway, files, verdict=Verdict.PASSED, start="main", **fields):
    """Returns a task that has changed these files, and the address of its review."""
    project = gateway.workspace
    task, claim = await gateway.active(provider="claude", worktree=True, budget_usd=1, **fields)
    branch, base = f"solar/{task['task_id']}", head(project, start)
    git(project, "branch", branch, start)
    tip = commit_on(project, branch, files)
    check = CheckEnding("zzcheck", int(verdict is Verdict.FAILED), "zzoutput", tip)
    changes = BranchChanges(branch, "/copy", base, tip, "", "main", DiffSize(len(files), 1, 1))
    report = RunReport(worktree=changes, verdict=verdict, check=check)
    ending = Ending(Outcome.COMPLETED, report, "zzaccount", runs.Checkpoint("conversation"), calls=[])
    await gateway.store.write(runs.finish, claim, ending)
    return task, f"tasks/{task['task_id']}/review"


async def commented(console, page, place, text):
    (link,) = page.links(**{"data-place": place})
    return await console.submit(await console.open(link), "add-comment", text=text)


async def replies_of(gateway, task):
    return await gateway.notes(task, "replied")


async def test_the_verdict_and_the_check_come_before_the_files_and_it_lands_once(console, gateway, project):
    task, _ = await finished(gateway, {"a.py": "one = 1\ntwo = 22\n", ".github/workflows/ci.yml": "on: push\n"})
    tip = head(project, f"solar/{task['task_id']}")
    page = await console.open(*(await console.open("")).links(**{"class": "title"}))
    order = (str(project), "Passed.", "zzcheck", "zzoutput", "CI settings", "zzaccount", "two = 22")
    assert sorted(order, key=page.text.index) == list(order)
    assert ("span", {"class": "constant"}) in page.elements
    assert ("It has landed on main" in (await console.submit(page, "land")).text, head(project)) == (True, tip)
    assert "already landed" in (await console.submit(page, "land")).text
    after = await console.open(str(page.url))
    assert ("It has landed." in after.text, "two = 22" in after.text, after.forms) == (True, True, {})


@pytest.mark.full
async def test_a_huge_file_is_folded_hides_no_other_and_can_be_read_to_its_end(console, gateway, project):
    lock = "".join(f"package-{number} = {'0' * 80}\n" for number in range(5000))
    _, review = await finished(gateway, {"b.lock": lock, "c.min.js": "x" * 500_000, "z.py": "zzlast = 1\n"})
    page = await console.open(review)
    assert ("zzlast" in page.text, "package-0" in page.text) == (True, False)
    pages = [await console.open(page.links(**{"class": "load"})[0])]
    while more := pages[-1].links(**{"class": "load more"}):
        pages.append(await console.open(*more))
    assert sum(each.text.count("package-") for each in pages) == 5000
    assert "5000package-4999" in pages[-1].text


@pytest.mark.full
async def test_past_a_thousand_files_the_list_goes_on_in_another_page(console, gateway, project):
    _, review = await finished(gateway, {f"f{number:04}": "x\n" for number in range(1002)})
    first = await console.open(review)
    second = await console.open(*first.links(rel="next"))
    assert [
        sum(tag == "details" and "file" in found["class"] for tag, found in page.elements) for page in (first, second)
    ] == [1000, 2]
    assert ("f1001" in second.text, second.links(rel="next")) == (True, [])


async def test_comments_on_lines_go_to_the_agent_as_one_reply(console, gateway, project):
    task, review = await finished(gateway, {"a.py": "one = 1\ndeux = 2\n"})
    page = await console.open(review)
    await commented(console, page, "new-2", "In English,\r\nplease.")
    await commented(console, page, "old-2", "This was fine.")
    await console.submit(await commented(console, page, "new-1", "zzunwanted"), "remove-comment")
    assert await replies_of(gateway, task) == []
    asked = await console.submit(await console.open(review), "send-comments", text="Nearly.")
    at = f"at commit {head(project, 'solar/' + task['task_id'])[:12]}"
    assert await replies_of(gateway, task) == [
        "Nearly.\n\nComments on your changes:\n\n"
        f"a.py, line 2, {at}:\n> deux = 2\nIn English,\nplease.\n\n"
        f"a.py, removed line 2, {at}:\n> two = 2\nThis was fine."
    ]
    assert ("approve" in asked.forms, "This was fine." in asked.text) == (True, True)
    assert "This was fine." not in (await console.open(review)).text


async def test_nothing_applies_to_a_commit_that_was_not_shown_and_what_was_written_is_kept(console, gateway, project):
    task, review = await finished(gateway, {"a.py": "shown = 1\n"})
    page, before = await console.open(review), head(project)
    await commented(console, page, "new-1", "zzcomment")
    commit_on(project, f"solar/{task['task_id']}", {"a.py": "unseen = 1\n"})
    for form in ("land", "pull-request", "discard", "send-comments"):
        assert (form, (await console.submit(page, form, text="zznote")).status) == (form, 409)
    assert (await console.submit(page, "land", commit="", anyway="yes")).status == 400
    assert (await console.open(*page.links(**{"data-place": "new-1"}))).status == 409
    assert (head(project), (await gateway.view(task))["status"]) == (before, "completed")
    now = (await console.open(review)).text
    wanted = ("edited since its run", "Land it anyway", "of an earlier commit", "zzcomment", "zznote")
    assert ([words for words in wanted if words not in now], "zzoutput" in now) == ([], False)


async def test_failed_work_says_so_before_it_lands_anyway_as_one_commit(console, gateway, project):
    _, review = await finished(gateway, {"b": "1\n"}, Verdict.FAILED, title="zzsquashed")
    page = await console.open(review)
    assert "Its check failed. It will not be checked again." in page.text
    await console.submit(page, "land", squash="yes")
    assert git(project, "log", "--format=%s").splitlines() == ["zzsquashed", "A commit"]


async def test_a_conflict_changes_nothing_and_offers_the_reply_that_mends_it(console, gateway, project):
    task, review = await finished(gateway, {"a.py": "theirs\n"})
    mine = commit(project, {"a.py": "mine\n"})
    refused = await console.submit(await console.open(review), "land")
    assert (refused.status, "Merge the branch main into yours" in refused.text, head(project)) == (409, True, mine)
    await console.submit(refused, "reply", text="Merge it.")
    assert await replies_of(gateway, task) == ["Merge it."]


async def test_a_pull_request_is_pushed_only_after_a_yes_to_what_it_sends(
    console, gateway, project, tmp_path_factory, monkeypatch
):
    outside = tmp_path_factory.mktemp("outside")
    git(project, "clone", "--bare", ".", str(remote := outside / "remote.git"))
    git(project, "remote", "add", "origin", str(remote))
    git(project, "fetch", "origin")
    write(outside, {"gh": '#!/bin/sh\n[ "$2" = list ] && echo [] || echo https://forge.invalid/pull/1'})
    monkeypatch.setenv("PATH", f"{outside}:{os.environ['PATH']}")
    task, review = await finished(gateway, {"b": "1\n"})
    page = await console.open(review)
    asked = await console.submit(page, "pull-request")
    assert str(remote) in asked.text
    await console.submit(asked, "push", answer="no")
    assert (git(remote, "branch", "--list", "solar/*"), "approvals/" in str((await console.open("")).links())) == (
        "",
        False,
    )
    opened = await console.submit(await console.submit(page, "pull-request"), "push", answer="yes")
    assert "https://forge.invalid/pull/1" in opened.links()
    assert head(remote, f"solar/{task['task_id']}") == head(project, f"solar/{task['task_id']}")
    assert "https://forge.invalid/pull/1" in (await console.open(review)).links()


async def test_discarded_work_loses_its_branch_and_is_no_longer_offered(console, gateway, project):
    _, review = await finished(gateway, {"b": "1\n"})
    assert "kept for 30 days" in (await console.submit(await console.open(review), "discard")).text
    after = await console.open(review)
    assert (git(project, "branch", "--list", "solar/*"), after.forms, "It was discarded" in after.text) == (
        "",
        {},
        True,
    )


async def test_a_branch_that_was_deleted_is_not_offered(console, gateway, project):
    task, review = await finished(gateway, {"b": "zzwork\n"})
    git(project, "branch", "-D", f"solar/{task['task_id']}")
    page = await console.open(review)
    assert ("no longer in the repository" in page.text, "zzwork" in page.text, "land" in page.forms) == (
        True,
        True,
        False,
    )


async def test_a_follow_up_shows_the_earlier_work_that_would_land_with_it(console, gateway, project):
    first, _ = await finished(gateway, {"b": "zzfirst\n"}, title="zzearlier")
    follow_up = {"start": f"solar/{first['task_id']}", "continues_task_id": first["task_id"]}
    text = (await console.open((await finished(gateway, {"c": "zzsecond\n"}, **follow_up))[1])).text
    assert [words for words in ("It continues zzearlier", "zzfirst", "zzsecond") if words not in text] == []


async def test_work_that_could_not_be_committed_is_not_called_unchanged(console, gateway, project):
    task, claim = await gateway.active(provider="claude", worktree=True, budget_usd=1)
    changes = BranchChanges(None, "/copy", head(project), head(project), "")
    await gateway.finish(claim, Outcome.FAILED, worktree=changes, verdict=Verdict.INCOMPLETE)
    page = await console.open(*(await console.open(f"tasks/{task['task_id']}")).links(id="review"))
    assert ("could not be committed" in page.text, "It broke." in page.text, "land" in page.forms) == (
        True,
        True,
        False,
    )


async def test_names_lines_and_comments_stay_text(console, gateway, project):
    name = ' <b onerror="x">&#é?.html '
    _, review = await finished(gateway, {name: f"{MARKUP}\u202e\r\n"}, title=MARKUP)
    with_comment = await commented(console, await console.open(review), "new-1", f"</textarea>{MARKUP}")
    for page in (with_comment, await console.open(review)):
        assert all(words in page.exact_text for words in (name, f"{MARKUP}<U+202E>", f"</textarea>{MARKUP}"))
        assert "U+000D" not in page.text
        assert not [tag for tag, attributes in page.elements if tag == "b" or "onerror" in attributes]


async def test_a_read_only_console_shows_the_work_and_offers_nothing(console, gateway, project):
    _, review = await finished(gateway, {"b": "zzwork\n"})
    page, before = await console.open(review), head(project)
    console.access.can_act = False
    for form in ("land", "pull-request", "discard", "send-comments"):
        assert (await console.submit(page, form, text="x")).status == 403
    pages = [await console.open(path) for path in (review, review.removesuffix("/review"), "new", "")]
    assert ("zzwork" in pages[0].text, [page.forms for page in pages], head(project)) == (True, [{}] * 4, before)
