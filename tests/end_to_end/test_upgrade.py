"""Stores that the released version made, with its own code, and that this version then takes over."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from shared.base import ids
from shared.installation.home import Home
from shared.store.schema import VERSION
from shared.tasks.states import Status
from tests.support import postgres, stand_ins
from tests.support import released as release
from tests.support.agents import Model
from tests.support.installation import eventually
from tests.support.ledger import CHEAP, planned
from tests.support.outsider import connected
from tests.support.raw_client import ref
from tests.support.repositories import commit

pytestmark = pytest.mark.full

on_both = pytest.mark.only_on("sqlite", "postgresql")
on_postgresql = pytest.mark.only_on("postgresql")

DRAFT = {"title": "t", "instructions": "true", "provider": "shell"}
UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.05; done"
PROPOSAL = "async_execution.propose", {"global_capacity": 2}
VIEWS = ("detail", "instructions", "config", "status", "result", "error", "history", "log")
# Advice is worded by the version that gives it, and names that version's command.
ADVICE = ("next", "blocked_detail")


@pytest.fixture
def new(solar, url):
    return solar.share(url) if url else solar


@pytest.fixture
def old(new, released):
    return released.at(new)


def stop(process, signal="terminate"):
    getattr(process, signal)()
    process.wait()


def take_over(new, url):
    """An embedded store needs no step: the first command migrates it."""
    if url:
        new.data("migrate")
    return new.mcp()


def tables(new, url, columns=None):
    """Every row, by the given columns of each table, or else by all that it has."""
    listing = (
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'solar'"
        if url
        else "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    )
    with connected(Home(new.home, url)) as database:
        if columns is None:
            columns = {}
            for table, column in database.execute(listing):
                if table not in ("schema_version", "commits", "leases"):
                    columns.setdefault(table, []).append(column)
        selects = {table: f"SELECT {', '.join(names)} FROM {table}" for table, names in columns.items()}
        return columns, {table: set(database.execute(select)) for table, select in selects.items()}


def picture(client, solar):
    """What a user can read of the store."""
    tasks = client.ok("task.list", {"limit": 50})["tasks"]
    status, costs = client.ok("budget_status"), client.ok("get_costs", {"group_by": "model"})["groups"]
    return {
        "tasks": tasks,
        "views": [client.view(task, view) for task in tasks for view in VIEWS],
        "budget": [status[name] for name in ("spent_usd", "held_usd", "budget_limit")],
        "costs": [group["total_cost"] for group in costs],
        "keys": solar.data("key", "list"),
    }


def within(found, known):
    """`found` without the fields that were added since `known`, and without advice."""
    if isinstance(found, dict) and isinstance(known, dict):
        return {name: within(found.get(name), value) for name, value in known.items() if name not in ADVICE}
    if isinstance(found, list) and isinstance(known, list) and len(found) == len(known):
        return [within(*pair) for pair in zip(found, known, strict=True)]
    return found


@pytest.fixture
def made(old, url):
    """A well-used store of the released version, whose worker was killed during a run."""
    commit(old.workspace, {"a.txt": "a", ".gitignore": "ran\nstarted\ngo\n"})
    old.configure("task_budget_usd = 3\n")
    old.data("prices", "set", "cheap", "--provider=acme", "--input=1", "--output=2")
    old.data("budget", "set", "10")
    old.data("budget", "rule", "add", "budget_threshold", "--percent=10")
    keys = [old.data("key", "create") for _ in range(2)]
    old.data("key", "revoke", keys[1]["key_id"])
    worker, client = old.worker(), old.mcp()
    client.ok("record_call", CHEAP | {"input_tokens": 1_500_000, "tags": {"team": "a"}})
    made = SimpleNamespace(keys=[key["key"] for key in keys], operation_id=ids.ordered_id())
    made.hold = client.ok("budget_check", planned(2))
    made.draft = client.ok("task.create", DRAFT, operation_id=made.operation_id)
    old.data("task", "plan", client.ok("task.create", DRAFT)["task_id"])
    made.completed = client.wait(client.authorized("seq 20000; echo é"))
    made.failed = client.wait(client.authorized("echo failed >> ran; test -e go"))
    client.wait(client.authorized("echo new > b.txt", worktree=True))
    client.ok("task.cancel", ref(client.queue()))
    client.ok("task.archive", ref(client.ok("task.create", DRAFT)) | {"reason": "Done with."})
    made.active = client.authorized(UNTIL_GO)
    eventually((old.workspace / "started").exists)
    stop(worker, "kill")
    if url:
        postgres.sql(url, "UPDATE leases SET expires_at = 0")  # In place of waiting a minute.
    old.cleanup.callback((old.workspace / "go").touch)

    made.allowed = client.authorized("echo allowed >> ran", depends_on=[made.completed["task_id"]])
    made.waiting = client.queue("echo waiting >> ran")
    yearly = {"cron": "30 1 1 7 *", "scheduled_timezone": "America/New_York"}
    made.scheduled = client.authorized("echo scheduled >> ran", schedule=yearly)
    made.recurring = client.authorized("echo recurring >> ran", schedule={"recurring": True})
    made.agent = client.authorized(stand_ins.prompt("echo agent >> ran"), provider="claude")
    reviewers = [{"key": key, "title": key, "instructions": "Look.", "provider": "codex"} for key in "ab"]
    client.ok("task.create", DRAFT | {"provider": "claude", "review_batch": {"commit": "HEAD", "reviews": reviewers}})
    made.approval_id = old.mcp(forms=False).execute(*PROPOSAL)["recovery"]["approval_id"]
    assert old.at_terminal("approve", made.approval_id, answer="y")[0] == 0
    made.client = client
    return made


def leave(made):
    made.client.process.stdin.close()
    made.client.process.wait()


@on_both
def test_a_store_of_the_released_version_opens_whole(made, old, new, url):
    before = picture(made.client, old)
    assert {task["status"] for task in before["tasks"]} == set(Status)
    leave(made)
    columns, _ = tables(new, url)
    columns["tasks"].remove("search_text")  # A migration rewrites it, as the tests of the search check.
    _, rows = tables(new, url, columns)

    new.data("migrate")
    assert tables(new, url, columns)[1] == rows
    client = new.mcp()
    assert within(picture(client, new), before) == within(before, before)
    assert client.ok("task.create", DRAFT, operation_id=made.operation_id) == made.draft
    client.ok("budget_confirm", {"reservation_id": made.hold["reservation_id"], "input_tokens": 1_000_000})
    assert [client.ok("budget_status")[name] for name in ("spent_usd", "held_usd")] == [2.5, 0]
    server = new.spawn("serve", "--port=0", stdout=subprocess.PIPE)
    budget = f"{server.stdout.readline().decode().strip()}/api/v1/projects/default/budget"
    answers = [httpx.get(budget, headers={"authorization": f"Bearer {key}"}, trust_env=False) for key in made.keys]
    assert [answer.status_code for answer in answers] == [200, 401]


@on_both
def test_consent_that_the_released_version_stored_still_holds_and_covers_no_more(made, new, url):
    client = take_over(new, url)
    stand_ins.install(new)
    new.configure("task_budget_usd = 6\n" + (new.home / "config.toml").read_text())
    new.worker()
    assert client.wait(made.active)["result"]["outcome"] == "unknown"
    (new.workspace / "go").touch()
    client.ok("task.requeue", ref(made.failed))
    for task in (made.allowed, made.recurring, made.failed, made.agent):
        waited = client.ok("task.wait", {"task_id": task["task_id"], "after_attempt": int(task is made.failed)})
        assert waited["result"]["outcome"] == "completed", waited
    assert waited["result"]["budget_usd"] == 3
    assert sorted((new.workspace / "ran").read_text().split()) == ["agent", "allowed", "failed", "failed", "recurring"]
    assert client.view(made.waiting)["awaiting_approval"]
    assert client.ok("task.requeue", ref(client.view(made.active)))["awaiting_approval"]

    renamed = client.ok("task.update", ref(client.view(made.scheduled)) | {"title": "renamed"})
    assert (renamed["digest"], renamed["approval_withdrawn"]) == (made.scheduled["digest"], False)
    edited = client.ok("task.update", ref(renamed) | {"timeout_seconds": 7200})
    assert client.ok("task.approve", ref(edited))["awaiting_approval"]

    other = client.execute(PROPOSAL[0], {"global_capacity": 5}, approval_id=made.approval_id)
    assert other["error"]["code"] == "approval_scope_mismatch"
    client.ok(*PROPOSAL, approval_id=made.approval_id)
    assert client.forms == []


@on_both
@pytest.mark.parametrize("provider", ["claude", "codex", "gemini"])
def test_a_conversation_of_the_released_version_goes_on(new, released, url, provider):
    model = Model(new)
    old = released.at(new)
    worker, client = old.worker(), old.mcp()
    model.script({"text": "answer-0"})
    first = client.wait(client.queue("question-0", provider=provider, ask={}), 60)
    stop(worker)

    client = take_over(new, url)
    new.worker()
    model.script({"text": "answer-1"})
    follow_up = {"title": "t", "instructions": "question-1", "continues_task_id": first["task_id"], "queue": True}
    result = client.wait(client.ok("task.create", follow_up), 60)["result"]
    assert (result["text"], result["cost_usd"]) == ("answer-1", first["result"]["cost_usd"])
    heard = str(model.requests()[-1]["body"])
    assert "question-0" in heard
    assert "answer-0" in heard


def test_a_task_that_has_consent_from_the_released_version_runs_sealed_with_no_new_form(solar, released):
    stand_ins.install(solar)
    commit(solar.workspace)
    lists_interfaces = stand_ins.prompt("grep -c : /proc/net/dev")
    task = released.at(solar).mcp().authorized(lists_interfaces, provider="claude", worktree=True)
    solar.worker()
    client = solar.mcp()
    result = client.wait(task)["result"]
    assert (result["text"], result["not_sealed"], client.forms) == ("1\n", None, [])
    assert solar.sql("SELECT sealed FROM tasks") == [(1,)]


@on_both
def test_the_released_processes_are_shut_out_and_never_run_a_task_of_this_version(old, new):
    worker, client = old.worker(), old.mcp()
    assert old.data("status")["health"]["version"] == release.VERSION
    assert client.wait(client.authorized("echo before"))["result"]["text"] == "before\n"
    upgrade = new.data("migrate")
    assert (upgrade["from_format"], upgrade["to_format"]) == (release.FORMAT, VERSION)
    current = new.mcp()
    task = current.authorized("echo after")
    assert worker.wait(30) == 1
    assert client.execute("task.list")["error"]["code"] == "restart_required"
    assert "store_too_new" in old.cli("worker", "run").stderr
    assert current.view(task)["attempts"] == 0
    new.worker()
    assert current.wait(task)["result"]["text"] == "after\n"


def test_a_run_that_ends_while_the_released_worker_drains_keeps_its_result(old, new):
    worker = old.worker()
    task = old.mcp().authorized(f"{UNTIL_GO}; echo kept")
    eventually((old.workspace / "started").exists)
    new.data("task", "list")
    (old.workspace / "go").touch()
    assert worker.wait(30) == 1
    new.worker()
    assert new.mcp().wait(task)["result"]["text"] == "kept\n"


@on_postgresql
def test_a_newer_machine_stops_no_run_of_the_others_until_a_person_insists(old, machines):
    newer, client = machines(), old.mcp()
    old.worker()
    task = client.authorized(f"{UNTIL_GO}; rm go started; echo kept")
    eventually((old.workspace / "started").exists)
    for command in ("task list", "status", "worker run"):
        assert "migrate` once" in newer.cli(*command.split()).stderr
    refused = newer.cli("migrate").stderr
    assert ("runs_under_way" in refused, old.machine in refused) == (True, True)
    (old.workspace / "go").touch()
    assert client.wait(task)["result"]["text"] == "kept\n"

    client.authorized(UNTIL_GO)
    eventually((old.workspace / "started").exists)
    assert "pg_dump is not on PATH" in newer.cli("migrate", "--force", environment={"PATH": "/absent"}).stderr
    assert newer.data("migrate", "--force", "--no-backup")["backup"] is None
    assert "needs no migration" in newer.cli("migrate").stdout
    (old.workspace / "go").touch()


@pytest.mark.parametrize("restored_over", ["the upgraded store", "the released store"])
def test_a_backup_of_the_released_version_restores_and_limits_keys_and_charges_are_kept(made, old, new, restored_over):
    backup = old.data("backup")["path"]
    before = picture(made.client, old)
    since = new if restored_over == "the upgraded store" else old
    since.data("key", "revoke", next(key["key_id"] for key in before["keys"]["keys"] if key["is_live"]))
    since.data("budget", "set", "5")
    since.mcp().ok("record_call", CHEAP | {"input_tokens": 3_500_000})
    since.mcp().queue()

    restored = new.data("restore", backup)
    assert (restored["tasks"], restored["kept_limits_and_keys"]) == (len(before["tasks"]), True)
    client = new.mcp()
    after = picture(client, new)
    assert (after["budget"], [key["is_live"] for key in after["keys"]["keys"]]) == ([5, 2, 5], [False, False])
    assert client.wait(made.completed)["result"]["text"] == made.completed["result"]["text"]
    assert client.view(made.allowed)["awaiting_approval"]
    assert (new.sql("PRAGMA user_version"), new.sql("PRAGMA foreign_key_check")) == ([(VERSION,)], [])


def test_the_backup_that_an_upgrade_takes_is_the_way_back(old, new):
    task = old.data("run", "echo kept", "--provider=shell")
    new.data("task", "list")
    (backup,) = new.home.glob("backups/upgrade-*.sqlite")
    (new.home / "state.sqlite").rename(new.root / "upgraded.sqlite")
    old.data("restore", backup)
    assert old.cli("task", "wait", task["task_id"]).stdout == "kept\n"


def test_after_going_back_the_released_worker_is_not_taken_for_this_version(old, new):
    stop(new.worker())
    for file in new.home.glob("state.sqlite*"):
        file.unlink()
    old.worker()
    assert new.data("worker", "status")["worker_version"] == release.VERSION


@on_postgresql
def test_the_dump_that_a_migration_takes_restores(old, new, url):
    task = old.mcp().authorized()
    dump = Path(new.data("migrate")["backup"])
    assert (dump.stat().st_mode & 0o777, list(dump.parent.iterdir())) == (0o600, [dump])
    load = [postgres.programs() / "pg_restore", "-d", url, dump]

    subprocess.run([*load, "--clean"], env={}, capture_output=True)
    assert "drop the schema" in new.cli("migrate", "--no-backup").stderr

    postgres.sql(url, "DROP SCHEMA solar CASCADE")
    subprocess.run(load, env={}, check=True)
    assert old.data("task", "list")["count"] == 1
    new.data("migrate")
    assert new.data("restore", "--loaded")["consents_voided"] == 1
    assert new.mcp().view(task)["awaiting_approval"]


@on_postgresql
@pytest.mark.parametrize("moved_by", ["old", "new"])
def test_a_released_file_moves_to_postgresql_and_back_with_its_limit(solar, released, url, moved_by):
    old = released.at(solar)
    old.mcp().queue()
    backup = old.data("backup")["path"]
    old.data("budget", "set", "7")
    solar.share(url)
    (old if moved_by == "old" else solar).data("copy-store")
    solar.data("migrate")
    assert solar.data("task", "list")["count"] == 1
    solar.home.joinpath("secrets", "installation.env").unlink()
    solar.home.joinpath("machine").unlink()
    assert solar.data("restore", backup)["kept_limits_and_keys"]
    assert solar.data("budget")["budget_limit"] == 7
