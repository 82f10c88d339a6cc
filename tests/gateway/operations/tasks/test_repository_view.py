"""Clients in different folders of one repository see the same tasks."""

import shutil
import sqlite3
from contextlib import AsyncExitStack, closing

import anyio
import pytest

from gateway.calls.call import Caller
from gateway.pipeline.pipeline import Pipeline
from shared.git import repositories
from shared.store import Tx
from shared.tasks.endings import Outcome
from shared.tasks.search import TaskSearch
from tests.support.in_process import ROLES, Gateway, say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit, git

pytestmark = pytest.mark.anyio

TASK = {"title": "t", "instructions": "true", "provider": "shell"}


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path.resolve() / "repository").mkdir()
    commit(folder, {"web/a": "", "api/a": ""})
    return folder


@pytest.fixture
async def client_in(home, store, clock):
    """Its pipelines have no task of their own, so a test may make them as it goes."""
    async with AsyncExitStack() as stack:

        def start(folder, channel="mcp", **more):
            repository = repositories.identity_around(str(folder), "/home/nobody")
            pipeline = Pipeline(
                home, store, Caller(ROLES[channel], channel, str(folder), repository=repository, **more)
            )
            stack.push_async_callback(pipeline.aclose)
            return Gateway(pipeline, store, clock, folder)

        yield start


async def listed(client, **arguments):
    found = await client.ok("task.list", {"limit": 50} | arguments)
    assert found["count"] == len(found["tasks"])
    return {task["task_id"] for task in found["tasks"]}


async def resource(client, name):
    return (await client.ok("resource.read", {"uri": f"solar://{name}"}))["contents"]


async def test_who_sees_what(root, client_in, store):
    git(root, "worktree", "add", linked := root.parent / "linked")
    (nested := root / "vendor").mkdir()
    commit(nested)
    (outside := root.parent / "repository-2").mkdir()
    made = {}
    for folder in (root, root / "web", linked / "api", nested, outside):
        made[folder] = (await client_in(folder).create())["task_id"]
    by_the_operator = (await client_in(root / "api", "cli").create())["task_id"]
    shared = {made[root], made[root / "web"], made[linked / "api"], by_the_operator}

    for folder in (root, root / "web", root / "api", linked):
        assert await listed(client_in(folder)) == shared
    for folder in (nested, outside):
        assert await listed(client_in(folder)) == {made[folder]}
    pinned = client_in(root / "web", is_pinned=True)
    assert await listed(pinned) == {made[root / "web"]}
    for client, hidden in ((pinned, made[root]), (client_in(root), made[nested])):
        for task_id in (hidden, hidden[:12]):
            assert await client.refusal("task.get", {"task_id": task_id}) == "task_not_found"

    git(root, "worktree", "remove", linked)
    assert await listed(client_in(root)) == shared


async def test_a_task_keeps_its_workspace_folder_digest_and_risk_whoever_changes_it(root, client_in, store):
    web, api = client_in(root / "web"), client_in(root / "api")
    task = await web.create(provider="claude", ask={})
    queued = await api.ok("task.approve", {"task_id": task["task_id"][:8], "expected_row_version": 1})
    assert (queued["digest"], queued["risk"]) == (task["digest"], "low")
    assert (
        (await api.view(task))["workspace"] == (await api.view(task, "config"))["config"]["folder"] == str(root / "web")
    )
    assert (await api.create(provider="claude", ask={}, folder=str(root / "web")))["risk"] == "high"


async def test_waits_dependencies_consent_counts_health_and_audit_agree(root, client_in, store):
    web, api = client_in(root / "web"), client_in(root / "api")
    lost = await web.ended(Outcome.UNKNOWN)
    assert (await api.ok("task.wait", {"task_id": lost["task_id"]}))["result"]["outcome"] == "unknown"
    draft = await web.create()
    waiting = await api.create(queue=True, depends_on=[draft["task_id"]])
    await web.ok("task.authorize_run", ref(waiting), show_form=say_yes)

    for client in (web, api):
        health, gate = await resource(client, "health"), await resource(client, "gate")
        assert {state: count for state, count in health["counts"].items() if count} == {
            "draft": 1,
            "queued": 1,
            "error": 1,
        }
        assert health["continuity"] == {"interrupted_runs": 1, "unresolved": 1}
        assert any("which is not queued" in part["detail"] for part in health["components"])
        assert (await resource(client, "tasks"))["by_state"] == health["counts"]
        assert (await resource(client, "index"))["counts"]["executions"] == 1
        assert [item["id"] for item in gate["unspent_approvals"]] == [waiting["task_id"]]
        assert {entry["workspace"] for entry in gate["decisions"]} == {str(root / "web"), str(root / "api")}


async def test_pages_join_up_across_workspaces(root, client_in, store):
    clients = [client_in(folder) for folder in (root, root / "web", root / "api")]
    made = [(await clients[number * number % 7 % 3].create())["task_id"] for number in range(20)]
    for arguments in ({}, {"query": "t"}, {"query": "t zz"}, {"state": "draft"}):
        seen, page = [], {}
        while page.get("next_cursor", True):
            cursor = {"cursor": page["next_cursor"]} if page else {}
            page = await clients[1].ok("task.list", arguments | cursor | {"limit": 3})
            seen += [task["task_id"] for task in page["tasks"]]
        assert (seen, page["count"]) == (made[::-1], 20)


async def test_a_lost_reply_is_recovered_from_any_folder_with_no_second_effect(root, client_in, store, clock):
    web, api, operation_id = client_in(root / "web"), client_in(root / "api"), clock.operation_id()
    first = await web.ok("task.create", TASK, operation_id=operation_id)
    assert [entry["data"] for entry in (await api.ok("operation.list"))["operations"]] == [first]
    for arguments, recover_only in (({}, True), (TASK, True), (TASK, False)):
        assert await api.ok("task.create", arguments, operation_id=operation_id, recover_only=recover_only) == first
    assert await api.refusal("task.create", TASK | {"title": "u"}, operation_id=operation_id) == "operation_conflict"
    assert await listed(api) == {first["task_id"]}
    pinned = client_in(root / "api", is_pinned=True)
    assert await pinned.refusal("task.create", operation_id=operation_id, recover_only=True) == "operation_not_found"


async def test_an_approval_is_still_spent_only_from_the_folder_that_asked(root, client_in, operator):
    web, api = client_in(root / "web"), client_in(root / "api")
    task = await web.create(queue=True)
    recovery = (await web.call("task.authorize_run", ref(task)))["recovery"]
    by_id, by_approval = ({name: recovery[name]} for name in ("operation_id", "approval_id"))
    assert await api.refusal("task.authorize_run", recover_only=True, **by_id) == "approval_pending"
    assert await api.refusal("task.authorize_run", ref(task), **by_id) == "operation_conflict"
    assert await api.refusal("task.authorize_run", ref(task), **by_approval) == "approval_scope_mismatch"
    shown = await operator.ok("approval.show", {"id": task["task_id"]})
    await operator.ok("approval.grant", {"id": shown["id"], "digest": shown["digest"]})
    assert not (await api.ok("task.authorize_run", ref(task), **by_id))["awaiting_approval"]


async def test_a_folder_that_joins_or_leaves_a_repository_takes_its_tasks_along(root, client_in, store):
    (folder := root.parent / "later" / "sub").mkdir(parents=True)
    early = (await client_in(folder).create())["task_id"]
    commit(folder.parent)
    assert await listed(client_in(folder.parent)) == {early}
    shutil.rmtree(folder.parent / ".git")
    late = (await client_in(folder).create())["task_id"]
    assert await listed(client_in(folder)) == {early, late}
    assert await store.read(lambda tx: tx.rows("SELECT 1 FROM workspaces WHERE workspace = ?", str(folder))) == []


@pytest.mark.only_on("sqlite")
async def test_a_page_reads_only_the_newest_tasks_of_each_workspace(root, client_in, home):
    folders = (root / "web", root / "api")

    async def steps_after(more):
        for folder in folders:
            client = client_in(folder)
            async with anyio.create_task_group() as tasks:
                for _ in range(more):
                    tasks.start_soon(client.create)
        steps = []
        with closing(sqlite3.connect(home.database)) as connection:
            connection.set_progress_handler(lambda: steps.append(None), 1)
            assert len(TaskSearch(tuple(map(str, folders)), None, None, ()).page(Tx(connection), None, 3)) == 3
        return len(steps)

    few = await steps_after(10)
    assert await steps_after(100) < 1.5 * few
