import signal
import subprocess

import psutil
import pytest

from shared.store.schema import VERSION
from tests.support.installation import SOLAR, eventually, is_alive
from tests.support.raw_client import ref

# A child, a grandchild that ignores the polite signals, and one that leaves both its parent and its session.
TREE = """
echo ran >> count
sleep 300 & echo $! > pids
sh -c 'trap "" INT TERM; sleep 300 & echo $! >> pids; wait' &
(perl -MPOSIX -e 'setsid; exec qw(sleep 300)' & echo $! >> pids)
echo $$ >> pids
wait
"""
UNTIL_GO = "touch started; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture
def client(solar):
    return solar.mcp()


def tree_pids(solar):
    path = solar.workspace / "pids"
    eventually(lambda: path.exists() and len(path.read_text().split()) == 4)
    return path.read_text().split()


def started(solar):
    eventually((solar.workspace / "started").exists)


def test_a_task_queued_with_no_worker_runs_when_one_starts(solar, client):
    task = client.authorized("pwd; echo aside >&2; cat; echo after")
    assert (task["worker_running"], client.view(task, "status")["blocked_by"]) == (False, "no_worker")
    solar.worker()
    waited = client.wait(task)
    assert (waited["status"], waited["worker_running"]) == ("completed", True)
    assert waited["result"]["text"] == f"{solar.workspace}\nafter\n"
    assert "aside\n" in client.view(task, "log")["text"]
    assert [path.suffix for path in (solar.home / "runs").iterdir()] == [".log"]


def test_a_second_worker_is_refused(solar):
    solar.worker()
    second = solar.cli("worker", "run")
    assert (second.returncode, "already serves" in second.stderr) == (1, True)


@pytest.mark.full
def test_output_can_be_read_while_the_task_runs(solar, client):
    solar.worker()
    task = client.authorized(f"echo first; {UNTIL_GO}; echo second")
    page = eventually(lambda: (page := client.view(task, "log"))["text"] and page)
    assert (page["status"], page["text"]) == ("active", "first\n")
    follower = solar.spawn("task", "logs", "-f", task["task_id"][:8], stdout=subprocess.PIPE)
    assert follower.stdout.readline() == b"first\n"
    (solar.workspace / "go").touch()
    assert follower.communicate(timeout=30)[0] == b"second\n"
    rest = client.view(task, "log", cursor=page["next_cursor"])
    assert (rest["text"], rest["next_cursor"]) == ("second\n", None)


def test_a_failure_says_why_and_can_be_requeued(solar, client):
    solar.worker()
    task = client.wait(client.authorized("[ -e again ] && echo fine && exit; touch again; echo broken >&2; exit 3"))
    assert (task["status"], task["result"]["outcome"], task["result"]["exit_code"]) == ("error", "failed", 3)
    assert "broken" in task["result"]["error"]
    result = client.wait(client.ok("task.requeue", ref(task)))["result"]
    assert (result["attempt"], result["text"]) == (2, "fine\n")


def test_bytes_that_are_not_text_do_not_spoil_a_result(solar, client):
    solar.worker()
    result = client.wait(client.authorized(r"printf 'a\0b\377\303'; sleep 0.1; printf '\251\303'"))["result"]
    assert result["text"] == "a\ufffdb\ufffdé\ufffd"


def test_cancel_ends_the_whole_process_tree(solar, client):
    solar.worker()
    task = client.authorized(TREE)
    pids = tree_pids(solar)
    client.ok("task.cancel", ref(client.view(task)))
    waited = client.wait(task)
    assert (waited["status"], waited["result"]["outcome"]) == ("cancelled", "cancelled")
    assert not any(map(is_alive, pids))


@pytest.mark.full
def test_a_run_past_its_time_is_ended_and_keeps_what_it_wrote(solar, client):
    solar.worker()
    waited = client.wait(client.authorized("echo $$; sleep 300", timeout_seconds=1))
    assert (waited["status"], waited["result"]["outcome"]) == ("error", "timeout")
    assert not is_alive(waited["result"]["text"])


@pytest.mark.full
def test_a_detached_child_that_holds_the_output_does_not_hold_the_result(solar, client):
    solar.worker()
    script = """sleep 300 & echo $!
    perl -MPOSIX -e 'setsid; open F, ">detached"; exec qw(sleep 300)' & echo $!
    until [ -e detached ]; do sleep 0.02; done"""
    waited = client.wait(client.authorized(script))
    background, detached = waited["result"]["text"].split()
    psutil.Process(int(detached)).kill()
    assert waited["status"] == "completed"
    eventually(lambda: not is_alive(background))


@pytest.mark.full
def test_a_child_gets_only_the_allowed_environment(solar, client):
    solar.worker(environment={"ANTHROPIC_API_KEY": "made-up", "FROM_WORKER": "w", "LC_TIME": "C", "https_proxy": "p"})

    def environment():
        lines = client.wait(client.authorized("env"))["result"]["text"].splitlines()
        return dict(line.split("=", 1) for line in lines)

    set_by_sh = {"PWD", "OLDPWD", "SHLVL", "_"}
    assert environment().keys() - set_by_sh == {
        "HOME",
        "PATH",
        "TMPDIR",
        "LANG",
        "LC_TIME",
        "https_proxy",
        "SOLAR_RUN_ID",
    }
    solar.configure('[providers.shell]\nenv = { SET = "s" }\npass_env = ["FROM_WORKER", "FROM_FILE"]')
    (secrets := solar.home / "secrets" / "installation.env").parent.mkdir()
    secrets.write_text("FROM_FILE=f\nUNLISTED=u")
    secrets.chmod(0o600)
    seen = environment()
    assert [seen.get(name) for name in ("SET", "FROM_WORKER", "FROM_FILE", "UNLISTED")] == ["s", "w", "f", None]


def test_a_run_that_cannot_start_says_why_and_the_worker_goes_on(solar, client):
    (folder := solar.root / "gone").mkdir()
    homeless = client.authorized(folder=str(folder))
    folder.rmdir()
    solar.configure('[providers.codex]\ncommand = ["/nowhere/codex"]')
    solar.worker()
    assert client.wait(homeless)["result"]["error_code"] == "folder_invalid"
    assert "providers.codex.command" in client.wait(client.authorized(provider="codex"))["result"]["error"]


def test_sigterm_lets_a_run_finish_and_claims_no_more(solar, client):
    worker = solar.worker()
    running, behind = client.authorized(f"{UNTIL_GO}; echo done"), client.authorized()
    started(solar)
    worker.terminate()
    eventually(lambda: "Waiting up to" in solar.worker_log())
    (solar.workspace / "go").touch()
    assert worker.wait(30) == 0
    assert (client.wait(running)["result"]["text"], client.view(behind)["status"]) == ("done\n", "queued")


@pytest.mark.full
def test_the_drain_is_bounded(solar, client):
    worker = solar.worker("--drain-seconds=1")
    task = client.authorized(TREE)
    pids = tree_pids(solar)
    worker.terminate()
    assert worker.wait(30) == 0
    assert not any(map(is_alive, pids))
    assert client.wait(task)["result"]["outcome"] == "unknown"


def test_after_a_crash_leftovers_are_ended_and_the_run_is_never_repeated(solar, client):
    worker = solar.worker()
    task = client.authorized(TREE)
    pids = tree_pids(solar)
    worker.kill()
    worker.wait()
    solar.worker()
    waited = client.wait(task)
    assert (waited["status"], waited["result"]["outcome"]) == ("error", "unknown")
    assert not any(map(is_alive, pids))
    health = client.search(scope="resources", uri="solar://health")["contents"]
    assert (health["status"], health["continuity"]["interrupted_runs"]) == ("problems", 1)
    assert client.ok("task.requeue", ref(waited))["awaiting_approval"]
    assert client.wait(client.authorized())["status"] == "completed"
    assert (solar.workspace / "count").read_text() == "ran\n"


@pytest.mark.full
def test_recovery_spares_a_stranger_that_has_the_runs_pid(solar, client):
    worker = solar.worker()
    task = client.authorized(UNTIL_GO)
    started(solar)
    worker.kill()
    worker.wait()
    stranger = solar.spawn("300", program="sleep", start_new_session=True)
    solar.sql("UPDATE runs SET pid = ?", stranger.pid)
    solar.worker()
    assert client.wait(task)["status"] == "error"
    assert stranger.poll() is None


@pytest.mark.full
def test_a_worker_that_only_stood_still_keeps_its_run(solar, client):
    solar.worker()
    command = solar.spawn("run", f"{UNTIL_GO}; echo awake", "--provider=shell", stdout=subprocess.PIPE)
    started(solar)
    command.send_signal(signal.SIGSTOP)
    solar.cli("-I", "-m", "worker", "recover", program=SOLAR.removesuffix("solar") + "python")
    command.send_signal(signal.SIGCONT)
    (solar.workspace / "go").touch()
    assert (command.communicate(timeout=30)[0], command.returncode) == (b"awake\n", 0)


@pytest.mark.full
def test_after_an_upgrade_the_old_worker_drains_and_the_new_one_keeps_its_result(solar, client):
    old = solar.worker()
    task = client.authorized(f"{UNTIL_GO}; echo kept")
    started(solar)
    solar.sql(f"PRAGMA user_version = {VERSION + 1}")
    assert client.execute("task.list")["error"]["code"] == "restart_required"
    eventually(lambda: "Waiting up to" in solar.worker_log())
    (solar.workspace / "go").touch()
    assert old.wait(30) == 1
    solar.sql(f"PRAGMA user_version = {VERSION}")
    solar.worker()
    waited = client.wait(task)
    assert (waited["status"], waited["result"]["text"]) == ("completed", "kept\n")


def test_the_worker_ends_a_wait_that_nobody_answers(solar, client):
    solar.configure("approval_wait_hours = 0.0001")
    task = client.queue()
    solar.worker()
    assert eventually(lambda: client.view(task)["status"] == "draft")


def test_a_running_task_can_read_but_not_queue(solar, client):
    solar.worker()
    script = (
        f"export SOLAR_HOME={solar.home}; {SOLAR} task list; env -u SOLAR_RUN_ID {SOLAR} task create x --provider shell"
    )
    result = client.wait(client.authorized(script))["result"]
    assert (result["exit_code"], "active" in result["text"], "nested_caller" in result["error"]) == (4, True, True)


@pytest.mark.full
def test_a_gigabyte_of_output_keeps_its_head_and_tail_in_flat_memory(solar, client):
    worker = psutil.Process(solar.worker().pid)
    before = worker.memory_info().rss
    task = client.authorized("echo head; yes | head -c 1000000000; echo tail")
    peak = before
    while not (waited := client.wait(task, 1))["waited"]:
        peak = max(peak, worker.memory_info().rss)
    (log,) = (solar.home / "runs").iterdir()
    content = log.read_text()
    assert (content[:5], content[-5:], waited["result"]["truncated"]) == ("head\n", "tail\n", True)
    assert len(content) < 35_000_000
    assert peak - before < 100_000_000
