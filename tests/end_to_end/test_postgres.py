"""Setting up a shared database: its URL, moving a store there, and its backups."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support import postgres
from tests.support.ledger import CHEAP, planned
from tests.support.postgres import PASSWORD

on_postgresql = pytest.mark.only_on("postgresql")

MAIN = "from gateway.__main__ import main; main()"


def test_an_embedded_store_never_loads_psycopg(solar):
    script = f"import atexit, sys; atexit.register(lambda: print('psycopg' in sys.modules)); {MAIN}"
    assert solar.cli("-I", "-c", script, "status", program=sys.executable).stdout.endswith("\nFalse\n")


def test_a_url_without_the_extra_names_what_to_install(solar):
    solar.share("postgresql:///unused")
    script = f"import sys; sys.modules['psycopg'] = None; {MAIN}"
    assert "`postgres` extra" in solar.cli("-I", "-c", script, "status", program=sys.executable).stderr


@on_postgresql
@pytest.mark.parametrize(
    ("mistype", "cause"),
    [
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}-wrong"), "user and password"),
        (lambda url: f"{url}_{PASSWORD}", "no such database"),
        (lambda url: url.replace("@", f"@%2F{PASSWORD}"), "cannot be reached"),
        (lambda url: url.replace("@", "@x@"), "percent-encoded"),
        (lambda url: url.replace("@", "%zz@"), "percent-encoded"),
        (lambda url: url.removeprefix("postgresql"), "percent-encoded"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(solar, url, mistype, cause):
    solar.environment["SOLAR_DATABASE_URL"] = mistype(url)
    for command in ("task list", "worker run"):
        done = solar.cli(*command.split())
        said = done.stdout + done.stderr
        assert (done.returncode > 0, cause in said, PASSWORD in said, "Traceback" in said) == (True, True, False, False)


@on_postgresql
def test_the_password_is_in_no_reply_log_unit_or_run(solar, url):
    solar.environment["SOLAR_DATABASE_URL"] = url
    solar.worker()
    client = solar.mcp()
    said = [str(client.wait(client.authorized("env"))), solar.worker_log()]
    said += [str(client.ok("resource.read", {"uri": f"solar://{name}"})) for name in ("health", "index", "gate")]
    said += [str(solar.cli("worker", "print", f"--system={system}")) for system in ("systemd", "launchd")]
    assert ("SOLAR_RUN_ID" in said[0], "PostgreSQL" in said[2], "SOLAR_HOME" in said[-1]) == (True, True, True)
    assert PASSWORD not in "".join(said)
    # As when a client passes none of its environment on.
    del solar.environment["SOLAR_DATABASE_URL"]
    assert "store_moved" in solar.cli("task", "list").stderr


@pytest.fixture
def used(solar):
    """An embedded store with a result, a task that is free to run, a charge and a hold."""
    solar.data("prices", "set", "cheap", "--provider=acme", "--input=1", "--output=2")
    solar.data("budget", "set", "10")
    solar.data("run", "--provider=shell", r"printf 'a\tb\\n 100%% é'")
    client = solar.mcp()
    client.ok("record_call", CHEAP | {"input_tokens": 1_500_000, "tags": {"team": "a"}})
    client.ok("budget_check", planned(2))
    client.authorized("echo once >> ran", title="queued")
    return client


def picture(client):
    tasks = client.search(scope="tasks")["tasks"]
    status, costs = client.ok("budget_status"), client.ok("get_costs", {"group_by": "tag:team"})["groups"]
    results = [client.view(task, "result")["result"] for task in tasks]
    return tasks, results, costs, [status[name] for name in ("spent_usd", "held_usd", "budget_limit")]


@on_postgresql
def test_a_copy_has_all_of_the_store_and_its_tasks_run_from_there_alone(solar, used, url):
    before = picture(used)
    solar.share(url).data("status")
    moved = solar.data("copy-store")
    tables = {table["name"]: table for table in moved["tables"]}
    assert (tables["tasks"]["rows"], tables["spend_events"]["totals"]["cost"]) == (2, 1_500_000_000)
    assert picture(client := solar.mcp()) == before
    assert used.execute("task.list")["error"]["code"] == "store_moved"
    assert "copied already" in solar.cli("copy-store").stderr
    solar.worker()
    assert client.wait(before[0][0])["status"] == "completed"
    assert (solar.workspace / "ran").read_text() == "once\n"


@on_postgresql
def test_a_home_that_has_had_a_url_never_falls_back_on_its_old_file(solar, used, url):
    solar.environment["SOLAR_DATABASE_URL"] = url
    solar.data("status")
    del solar.environment["SOLAR_DATABASE_URL"]
    assert "store_moved" in solar.cli("task", "list").stderr
    solar.home.joinpath("machine").unlink()
    assert solar.data("task", "list")["count"] == 2


@on_postgresql
def test_the_way_back_is_a_restore(solar, used, url):
    before = picture(used)
    backup = solar.share(url).data("copy-store")["backup"]
    solar.home.joinpath("secrets", "installation.env").unlink()
    solar.home.joinpath("machine").unlink()
    restored = solar.data("restore", backup)
    assert (restored["consents_voided"], restored["kept_limits_and_keys"]) == (1, True)
    assert picture(used)[1:] == before[1:]


@on_postgresql
@pytest.mark.parametrize("obstacle", ["a database in use", "a worker", "a row that does not fit"])
def test_a_copy_that_is_refused_changes_neither_side(solar, used, machines, url, obstacle):
    other = machines()
    other.data(*("task create x --provider=shell" if obstacle == "a database in use" else "status").split())
    if obstacle == "a worker":
        solar.worker()
    elif obstacle == "a row that does not fit":
        with closing(sqlite3.connect(solar.home / "state.sqlite")) as connection, connection:
            connection.execute("UPDATE spend_tags SET tag_value = ?", ["a\0b"])
    there = postgres.sql(url, "SELECT (SELECT COUNT(*) FROM tasks), limit_nanodollars FROM projects")
    done = solar.share(url).cli("copy-store")
    assert (done.returncode, "copy_failed" in done.stderr) == (1, True)
    assert postgres.sql(url, "SELECT (SELECT COUNT(*) FROM tasks), limit_nanodollars FROM projects") == there
    assert used.search(scope="tasks")["count"] == 2


@on_postgresql
def test_a_dump_that_is_loaded_again_runs_nothing_until_a_person_has_looked(machines, url):
    solar = machines()
    client = solar.mcp()
    task, dump = client.authorized(), solar.root / "dump"
    assert "pg_dump" in solar.cli("backup").stderr
    assert "pg_restore" in solar.cli("restore", dump).stderr
    worker = machines("lease_seconds = 3600").worker()
    subprocess.run(
        [postgres.programs() / "pg_dump", "-d", url, "-Fc", "--schema=solar", "-f", dump], env={}, check=True
    )
    assert "store_in_use" in solar.cli("restore", "--loaded").stderr
    worker.terminate()
    worker.wait()
    subprocess.run([postgres.programs() / "pg_restore", "-d", url, "--clean", dump], env={}, check=True)
    assert solar.data("restore", "--loaded")["consents_voided"] == 1
    status = client.view(task, "status")
    assert (status["blocked_by"], status["awaiting_approval"]) == ("paused", True)


@on_postgresql
@pytest.mark.parametrize(
    ("settings", "works"),
    [
        ("pool_mode = session", True),
        ("pool_mode = transaction", False),
        # Every transaction then meets a connection that has none of Solar's settings.
        ("pool_mode = transaction\nserver_reset_query_always = 1", False),
    ],
)
def test_a_pooler_works_in_session_mode_and_is_otherwise_named(solar, server, url, settings, works):
    with server.pooled(url, settings) as pooled:
        solar.share(pooled)
        answers = [solar.cli("run", "true", "--provider=shell") for _ in range(2)]
    if works:
        assert [done.returncode for done in answers] == [0, 0]
    else:
        assert ["session mode" in done.stderr and "Traceback" not in done.stderr for done in answers] == [True, True]
    assert postgres.sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
