import sqlite3
import threading
from contextlib import closing

import pytest

from shared.base import ids
from tests.support.installation import eventually, is_alive
from tests.support.raw_client import ref

pytestmark = pytest.mark.full


def stop(worker):
    worker.terminate()
    worker.wait()


def test_a_backup_taken_under_load_restores_whole_and_nothing_runs_until_a_person_resumes(solar):
    worker = solar.worker("--drain-seconds", "0")
    client, writer = solar.mcp(), solar.mcp()
    done = client.wait(client.authorized("seq 100000"))
    (elsewhere := solar.root / "elsewhere").mkdir()
    other = solar.mcp(cwd=elsewhere)
    running, queued = other.authorized("sleep 60"), other.authorized("echo one-off")
    recurring = other.authorized("echo again", schedule={"recurring": True})
    eventually(lambda: other.view(running)["status"] == "active")
    approval_id = solar.mcp(forms=False).execute("async_execution.propose", {"global_capacity": 2})["recovery"][
        "approval_id"
    ]
    acknowledged, enough = [], threading.Event()

    def load():
        while not enough.is_set():
            acknowledged.append(writer.authorized("echo " + "x" * 5000)["task_id"])

    (thread := threading.Thread(target=load)).start()
    eventually(lambda: len(acknowledged) > 50)
    before = list(acknowledged)
    backup = solar.data("backup", solar.root / "a b%?#.sqlite")["path"]
    enough.set()
    thread.join()
    late = client.queue()
    assert solar.cli("restore", backup).returncode == 1
    stop(worker)

    restored = solar.data("restore", backup)
    assert solar.sql("PRAGMA integrity_check") == [("ok",)]
    assert solar.sql("PRAGMA foreign_key_check") == []
    assert solar.sql("SELECT SUM(row_version) FROM tasks") == solar.sql("SELECT COUNT(*) FROM task_events")
    assert set(before) <= {task_id for (task_id,) in solar.sql("SELECT id FROM tasks")}
    assert solar.sql("SELECT COUNT(*) FROM tasks") == [(restored["tasks"],)]
    # These gateways were open throughout.
    assert client.wait(done)["result"] == done["result"]
    assert client.execute("task.get", {"task_id": late["task_id"]})["error"]["code"] == "task_not_found"
    assert other.wait(running)["result"]["outcome"] == "unknown"
    assert other.view(queued)["awaiting_approval"]
    assert "occurrence" in other.view(recurring, "history")["events"][0]["note"]
    voided = client.execute("async_execution.propose", {"global_capacity": 2}, approval_id=approval_id)
    assert voided["error"]["code"] == "approval_expired"
    with closing(sqlite3.connect(restored["previous"])) as previous:
        assert previous.execute("SELECT 1 FROM tasks WHERE id = ?", [late["task_id"]]).fetchall()

    solar.worker()
    other.ok("task.authorize_run", ref(other.view(queued)))
    assert "resume" in other.wait(queued, 1)["next"]
    assert solar.cli("resume").returncode == 4
    assert solar.at_terminal("resume", answer="n")[0] == 4
    assert other.view(queued, "status")["blocked_by"] == "paused"
    status, screen = solar.at_terminal("resume", answer="y")
    assert (status, queued["task_id"][:8] in screen) == (0, True)
    assert other.wait(queued)["result"]["text"] == "one-off\n"


@pytest.mark.parametrize(
    ("operation", "arguments"),
    [
        ("async_execution.propose", {"global_capacity": 2}),
        ("task.create", {"title": "t", "instructions": "true", "provider": "shell", "queue": True}),
    ],
)
def test_an_effect_since_the_backup_is_not_made_again(solar, operation, arguments):
    client, operation_id = solar.mcp(), ids.ordered_id()
    client.queue()
    backup = solar.data("backup")["path"]
    client.ok(operation, arguments, operation_id=operation_id)
    solar.data("restore", backup)
    for beside in {}, {"recover_only": True}:
        again = client.execute(operation, arguments, operation_id=operation_id, **beside)
        assert again["error"]["code"] == "outcome_unknown"


def test_a_restore_revives_no_key_and_lifts_no_limit_unless_the_store_is_another(solar):
    key_id = solar.data("key", "create")["key_id"]
    backup = solar.data("backup")["path"]
    solar.data("key", "revoke", key_id)
    solar.data("budget", "set", "1")
    check = ["budget", "check", "--provider=ollama", "--model=m", "--estimated-input-tokens=1", "--agent-run-id=job"]
    solar.data(*check)
    solar.data("budget", "stop-run", "job")

    def restored():
        kept = solar.data("restore", backup)["kept_limits_and_keys"]
        return kept, solar.data("key", "list")["keys"][0]["is_live"], solar.data("budget")["budget_limit"]

    assert (restored(), solar.cli(*check).returncode) == ((True, False, 1), 4)
    assert solar.sql("PRAGMA foreign_key_check") == []
    (solar.home / "state.sqlite").unlink()
    solar.data("budget", "set", "2")
    assert restored() == (False, True, 100)


@pytest.mark.parametrize("store", ["missing", "overwritten", "damaged"])
def test_a_backup_restores_over_a_store_that_cannot_be_read(solar, store):
    task = solar.data("run", "echo kept", "--provider", "shell")
    backup = solar.data("backup")["path"]
    database = solar.home / "state.sqlite"
    whole = database.read_bytes()
    database.unlink()
    if store != "missing":
        database.write_bytes(b"x" * 9999 if store == "overwritten" else whole[:8192] + bytes(len(whole) - 8192))
        assert "is damaged" in solar.cli("backup").stderr
    assert (solar.data("restore", backup)["previous"] is None) is (store == "missing")
    assert solar.cli("task", "wait", task["task_id"]).stdout == "kept\n"
    assert database.stat().st_mode & 0o777 == 0o600


def test_a_file_that_is_no_whole_backup_changes_nothing(solar):
    solar.data("task", "create", "x", "--provider", "shell")
    solar.data("backup", good := solar.root / "good")
    whole = good.read_bytes()
    assert good.stat().st_mode & 0o777 == 0o600
    assert solar.cli("backup", good).returncode == 1
    newer = whole[:60] + (999).to_bytes(4) + whole[64:]
    for content, code in (
        (b"", "backup_invalid"),
        (b"text" * 99, "backup_invalid"),
        (whole[: len(whole) // 2], "backup_invalid"),
        (newer, "store_too_new"),
    ):
        (bad := solar.root / "bad").write_bytes(content)
        assert code in solar.cli("restore", bad).stderr
        assert bad.read_bytes() == content
    assert "backup_invalid" in solar.cli("restore", solar.root / "absent").stderr
    assert solar.sql("SELECT COUNT(*), (SELECT COUNT(*) FROM restores) FROM tasks") == [(1, 0)]
    assert not list(solar.home.glob(".*"))


def test_a_restore_ends_what_a_dead_worker_left_running(solar):
    solar.data("task", "create", "x", "--provider", "shell")
    backup = solar.data("backup", f"{solar.root}/new/")["path"]
    assert backup.startswith(f"{solar.root}/new/manual-")
    worker, pid = solar.worker(), solar.root / "pid"
    solar.mcp().authorized(f"echo $$ > {pid}; sleep 300")
    eventually(lambda: pid.exists() and pid.read_text())
    worker.kill()
    worker.wait()
    solar.data("restore", backup)
    assert not is_alive(pid.read_text())
