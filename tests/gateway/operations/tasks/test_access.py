import pytest

from shared.tasks.endings import Outcome
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.anyio

AGENT = {"title": "t", "instructions": "x", "provider": "claude"}
REVIEWER = {"key": "k", "title": "t", "instructions": "zzbrief", "provider": "codex"}
EVIDENCE = {"source_path": "/a", "content": "abc", "sha256": "0" * 64}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"provider": "nobody"}, "invalid_arguments"),
        ({"access_policy": {"mode": "write"}}, "access_policy_invalid"),
        ({"ask": {}, "access_policy": {"mode": "write", "scopes": ["/a"]}}, "access_policy_invalid"),
        ({"ask": {}, "access_policy": {"mode": "read", "scopes": ["/a"]}}, "access_policy_invalid"),
        ({"ask": {}, "worktree": True}, "access_policy_invalid"),
        ({"ask": {}, "review": {}}, "review_input_invalid"),
        ({"ask": {}, "provider": "shell"}, "review_input_invalid"),
        ({"ask": {"model": "a"}, "model": "b"}, "invalid_arguments"),
        ({"ask": {"folder": "/nowhere"}}, "folder_invalid"),
        ({"review": {"commit": "--output=x"}}, "review_input_invalid"),
        ({"review": {"base": "nothing"}}, "review_input_invalid"),
        ({"review": {"repository": "/usr"}}, "review_input_invalid"),
        ({"review": {"profile": "text_only_review_v1"}}, "review_input_invalid"),
        ({"review": {"evidence": [EVIDENCE]}}, "review_input_invalid"),
        ({"review_batch": {"reviews": [REVIEWER, REVIEWER]}}, "review_input_invalid"),
        ({"review_batch": {"reviews": []}}, "invalid_arguments"),
        ({"worktree": True, "folder": "/usr"}, "folder_invalid"),
    ],
)
async def test_contradictory_or_impossible_declarations_are_refused(gateway, fields, code):
    commit(gateway.workspace)
    assert await gateway.refusal("task.create", AGENT | fields) == code


async def test_a_ref_is_resolved_when_stored_and_a_base_is_where_the_histories_parted(gateway):
    parted = commit(gateway.workspace)
    git(gateway.workspace, "checkout", "-qb", "feature")
    tip = commit(gateway.workspace, {"a": "1"})
    git(gateway.workspace, "checkout", "-q", "main")
    commit(gateway.workspace, {"b": "2"})
    task = await gateway.ok("task.create", AGENT | {"review": {"commit": "feature", "base": "main"}})
    assert (await gateway.view(task, "config"))["config"]["review"] == {
        "commit": tip,
        "base": parted,
        "branch": "refs/heads/feature",
    }


async def test_changing_the_declared_access_withdraws_approval_and_is_judged_afresh(gateway):
    task = await gateway.ok("task.create", AGENT | {"ask": {}, "queue": True})
    edited = await gateway.ok("task.update", ref(task) | {"access_policy": None})
    assert (task["risk"], edited["risk"], edited["status"]) == ("low", "high", "draft")


async def test_one_consent_covers_a_batchs_reviewers_whom_the_form_showed(gateway, stranger):
    commit(stranger.workspace)
    batch = {"repository": str(stranger.workspace), "reviews": [REVIEWER]}
    parent = await gateway.ok("task.create", AGENT | {"review_batch": batch, "queue": True})
    assert (parent["awaiting_approval"], await gateway.claim()) == (True, [])

    async def read(form):
        return "zzbrief" in form.content and "Reviewer: k, by codex" in form.content

    await gateway.ok("task.authorize_run", ref(parent), show_form=read)
    ((child, claim),) = await gateway.claim() or await gateway.claim()
    assert (child.parent_id, child.spec.provider) == (parent["task_id"], "codex")
    for task in (parent, {"task_id": child.id}):
        arguments = ref(await gateway.view(task)) | {"reason": "r"}
        assert await gateway.refusal("task.archive", arguments) == "task_state_refused"
    await gateway.finish(claim)
    assert [task.id for task, _ in await gateway.claim()] == [parent["task_id"]]


@pytest.mark.parametrize(("review", "subtasks"), [(Outcome.COMPLETED, 1), (Outcome.FAILED, 2)])
async def test_a_requeued_batch_repeats_its_reviews_only_if_none_had_findings(gateway, review, subtasks):
    commit(gateway.workspace)
    parent = await gateway.ok("task.create", AGENT | {"review_batch": {"reviews": [REVIEWER]}, "queue": True})
    for outcome in (review, Outcome.FAILED):
        ((_, claim),) = await gateway.claim() or await gateway.claim()
        await gateway.finish(claim, outcome)
    await gateway.ok("task.requeue", ref(await gateway.view(parent)), show_form=say_yes)
    await gateway.claim()
    assert (await gateway.ok("task.list"))["count"] == 1 + subtasks


async def test_a_base_with_no_shared_history_is_refused_with_the_fix(gateway, stranger):
    origin, clone = stranger.workspace, gateway.workspace
    parted = commit(origin)
    git(origin, "branch", "feature")
    commit(origin, {"a": "1"})
    git(origin, "checkout", "-q", "feature")
    commit(origin, {"b": "2"})
    git(clone, "clone", "--depth=1", "--no-single-branch", origin.as_uri(), ".")
    review = AGENT | {"review": {"base": "origin/main"}}
    assert "git fetch --unshallow" in (await gateway.call("task.create", review))["error"]["hint"]
    git(clone, "fetch", "--unshallow")
    assert (await gateway.view(await gateway.ok("task.create", review), "config"))["config"]["review"]["base"] == parted
    git(clone, "checkout", "--orphan", "unrelated")
    commit(clone)
    assert "shares history" in (await gateway.call("task.create", review))["error"]["hint"]


async def test_too_much_uncommitted_work_is_refused_before_any_is_stored(gateway, home):
    commit(gateway.workspace)
    with (gateway.workspace / "data.bin").open("wb") as file:
        file.truncate(300 << 20)
    error = (await gateway.call("task.create", AGENT | {"review": {"working_tree": True}}))["error"]
    assert (error["code"], "256 MiB" in error["hint"], home.snapshots.exists()) == ("review_input_invalid", True, False)


async def test_the_settings_of_the_largest_batch_fit_a_page(gateway):
    commit(gateway.workspace)
    rules = ["x" * 1000] * 32
    reviews = [REVIEWER | {"key": key, "title": key, "rules": rules} for key in "abcde"]
    parent = await gateway.ok("task.create", AGENT | {"review_batch": {"reviews": reviews, "rules": rules}})
    assert len(str(await gateway.view(parent, "config"))) < 30_000
