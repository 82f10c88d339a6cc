import pytest

from shared.tasks.endings import Outcome
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

STATE = {
    *("task_id", "title", "status", "row_version", "digest", "risk", "awaiting_approval"),
    *("waiting_since", "waiting_expires_at", "worker_running", "next"),
}
REFUSED = "task_state_refused"
STATUSES = ("draft", "planned", "queued", "active", "completed", "error", "cancelled", "archived")
LOCKED = ("task_active_immutable", *["task_not_editable"] * 4)
# What each operation does from each of STATUSES: the status that follows, or the refusal.
RULES = {
    "task.approve": ("queued", "queued", *[REFUSED] * 6),
    "task.update": ("draft", "draft", "draft", *LOCKED),
    "task.return_to_draft": (REFUSED, REFUSED, "draft", REFUSED, REFUSED, "draft", REFUSED, REFUSED),
    "task.cancel": (REFUSED, REFUSED, "cancelled", "active", *[REFUSED] * 4),
    "task.requeue": (*[REFUSED] * 5, "queued", REFUSED, REFUSED),
    "task.archive": (*["archived"] * 3, REFUSED, *["archived"] * 3, REFUSED),
    "task.authorize_run": (REFUSED, REFUSED, "queued", *[REFUSED] * 5),
}
EXTRA = {"task.update": {"instructions": "other"}, "task.archive": {"reason": "done"}}


async def task_in(status, gateway, operator):
    match status:
        case "draft" | "queued":
            return await gateway.create(queue=status == "queued")
        case "planned":
            return await operator.ok("task.plan", ref(await gateway.create()))
        case "active":
            return (await gateway.active())[0]
        case "completed" | "error":
            return await gateway.ended(Outcome.COMPLETED if status == "completed" else Outcome.FAILED)
        case "cancelled":
            return await gateway.ok("task.cancel", ref(await gateway.create(queue=True)))
    return await gateway.ok("task.archive", ref(await gateway.create()) | {"reason": "old"})


@pytest.mark.parametrize("operation", RULES)
@pytest.mark.parametrize("status", STATUSES)
async def test_each_operation_from_each_status(gateway, operator, operation, status):
    task = await task_in(status, gateway, operator)
    assert task["status"] == status
    arguments = ref(task) | EXTRA.get(operation, {})
    stale = arguments | {"expected_row_version": task["row_version"] + 1}
    assert await gateway.refusal(operation, stale, show_form=say_yes) == "task_changed"

    envelope = await gateway.call(operation, arguments, show_form=say_yes)
    after = await gateway.view(task)
    expected = RULES[operation][STATUSES.index(status)]
    if envelope["ok"]:
        assert {name: envelope["data"][name] for name in STATE} == {name: after[name] for name in STATE}
        assert after["status"] == expected
        assert after["row_version"] > task["row_version"]
    else:
        assert envelope["error"]["code"] == expected
        assert after["row_version"] == task["row_version"]


async def test_a_queued_script_waits_for_a_person_and_says_how_to_go_on(gateway):
    task = await gateway.create(queue=True)
    assert (task["risk"], task["awaiting_approval"], task["worker_running"]) == ("high", True, False)
    assert task["waiting_since"] < task["waiting_expires_at"]
    assert "task.authorize_run" in task["next"]
    assert "worker run" in task["next"]


async def test_a_new_title_keeps_the_digest_and_the_consent(gateway):
    task = await gateway.authorized()
    renamed = await gateway.ok("task.update", ref(task) | {"title": "new"})
    assert (renamed["status"], renamed["digest"], renamed["awaiting_approval"]) == ("queued", task["digest"], False)
    assert not renamed["approval_withdrawn"]


@pytest.mark.parametrize(
    "change",
    [
        {"instructions": "x"},
        {"provider": "codex"},
        {"timeout_seconds": 5},
        {"folder": "/usr"},
        {"priority": "low"},
        {"effect": "e"},
    ],
)
async def test_any_other_edit_withdraws_approval_and_consent(gateway, change):
    task = await gateway.authorized()
    edited = await gateway.ok("task.update", ref(task) | change)
    assert (edited["status"], edited["approval_withdrawn"]) == ("draft", True)
    assert edited["digest"] != task["digest"]
    assert (await gateway.ok("task.approve", ref(edited)))["awaiting_approval"]


async def test_going_through_draft_needs_new_consent_even_with_no_edit(gateway):
    draft = await gateway.ok("task.return_to_draft", ref(await gateway.authorized()))
    assert (await gateway.ok("task.approve", ref(draft)))["awaiting_approval"]


async def test_an_update_must_change_something_and_null_clears(gateway):
    task = await gateway.create(provider="codex", model="m")
    assert await gateway.refusal("task.update", ref(task) | {"title": "t", "model": "m"}) == "no_changes"
    await gateway.ok("task.update", ref(task) | {"model": None})
    assert (await gateway.view(task))["model"] is None


@pytest.mark.parametrize(("outcome", "asks_again"), [(Outcome.FAILED, False), (Outcome.UNKNOWN, True)])
async def test_a_requeue_keeps_consent_unless_the_outcome_was_unknown(gateway, outcome, asks_again):
    failed = await gateway.ended(outcome, "first")
    assert (await gateway.view(failed, "error"))["errors"][0]["error"] == "It broke."
    requeued = await gateway.ok("task.requeue", ref(failed))
    assert requeued["awaiting_approval"] is asks_again
    assert (await gateway.view(failed, "error"))["errors"] == []
    assert (await gateway.view(failed, "result"))["result"] is None
    assert (await gateway.view(failed, "result", attempt=1))["result"]["text"] == "first"


async def test_an_earlier_runs_result_never_passes_for_that_of_new_content(gateway):
    draft = await gateway.ok("task.return_to_draft", ref(await gateway.ended(Outcome.FAILED, "old")))
    edited = await gateway.ok("task.update", ref(draft) | {"instructions": "new"})
    await gateway.ok("task.cancel", ref(await gateway.ok("task.approve", ref(edited))))
    assert (await gateway.ok("task.wait", {"task_id": draft["task_id"]}))["result"] is None


async def test_a_revision_copies_settings_and_leaves_its_source_alone(gateway):
    source = await gateway.create(provider="codex", model="m", priority="high", effect="e")
    arguments = {"title": "2", "instructions": "new", "revises_task_id": source["task_id"], "priority": "low"}
    revision = await gateway.view(await gateway.ok("task.create", arguments))
    assert [revision[name] for name in ("provider", "model", "effect", "priority")] == ["codex", "m", "e", "low"]
    assert revision["revises_digest"] == source["digest"]
    assert (await gateway.view(source))["row_version"] == source["row_version"]


async def test_a_revision_stays_a_draft_while_its_source_can_run(gateway):
    source = await gateway.create(queue=True)
    revision = await gateway.create(queue=True, revises_task_id=source["task_id"])
    assert (revision["status"], revision["queued"], revision["queue_refused"]) == ("draft", False, REFUSED)
    assert await gateway.refusal("task.approve", ref(revision)) == REFUSED
    await gateway.ok("task.cancel", ref(source))
    assert (await gateway.ok("task.approve", ref(revision)))["status"] == "queued"


async def test_archiving_cancels_first_and_keeps_the_history(gateway):
    task = await gateway.ok("task.archive", ref(await gateway.create(queue=True)) | {"reason": "not needed"})
    assert (await gateway.view(task))["archived_reason"] == "not needed"
    events = (await gateway.view(task, "history"))["events"]
    assert [event["to_status"] for event in events] == ["archived", "cancelled", "queued"]
    assert events[0]["actor"] == "mcp:task.archive"


async def test_a_client_reaches_only_its_own_workspace_and_the_operator_all(gateway, stranger, operator):
    task = await gateway.create(queue=True)
    for task_id in (task["task_id"], task["task_id"][:8]):
        assert await stranger.refusal("task.get", {"task_id": task_id}) == "task_not_found"
        assert (await operator.ok("task.get", {"task_id": task_id}))["task_id"] == task["task_id"]
    assert await stranger.refusal("task.cancel", ref(task)) == "task_not_found"
    revision = {"title": "t", "instructions": "x", "revises_task_id": task["task_id"]}
    assert await stranger.refusal("task.create", revision) == "task_not_found"
    assert [(await caller.ok("task.list"))["count"] for caller in (gateway, stranger, operator)] == [1, 0, 1]
    assert task["task_id"] not in str(await stranger.ok("resource.read", {"uri": "solar://gate"}))


async def test_a_prefix_that_fits_two_tasks_changes_neither(gateway):
    starts = [(await gateway.create())["task_id"][0] for _ in range(17)]
    assert await gateway.refusal("task.get", {"task_id": max(starts, key=starts.count)}) == "task_ambiguous"


async def test_the_folder_is_stored_by_its_real_path_and_must_exist(gateway, tmp_path):
    (tmp_path / "link").symlink_to(gateway.workspace)
    task = await gateway.create(folder=str(tmp_path / "link"))
    assert (await gateway.view(task))["folder"] == str(gateway.workspace)
    arguments = {"title": "t", "instructions": "x", "provider": "shell", "folder": str(tmp_path / "gone")}
    assert await gateway.refusal("task.create", arguments) == "folder_invalid"


async def test_the_default_provider_is_an_installed_agent_and_never_the_shell(gateway, home, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    arguments = {"title": "t", "instructions": "x"}
    assert await gateway.refusal("task.create", arguments) == "provider_unavailable"
    (tmp_path / "codex").touch(0o755)
    assert (await gateway.view(await gateway.ok("task.create", arguments)))["provider"] == "codex"
    home.config.write_text('default_provider = "claude"')
    assert (await gateway.view(await gateway.ok("task.create", arguments)))["provider"] == "claude"


async def test_a_wait_answers_at_once_when_only_a_call_could_start_the_task(gateway):
    for task in (await gateway.create(), await gateway.create(queue=True)):
        waited = await gateway.ok("task.wait", {"task_id": task["task_id"], "timeout_seconds": 90})
        assert (waited["waited"], waited["result"]) == (False, None)


async def test_a_wait_that_runs_out_is_no_error(gateway):
    task, _ = await gateway.active()
    waited = await gateway.ok("task.wait", {"task_id": task["task_id"], "timeout_seconds": 1})
    assert (waited["status"], waited["waited"], waited["row_version"]) == ("active", False, task["row_version"])
