import json
import os
import signal
import stat
import subprocess
import sys

import psutil
import pytest

from tests.support.installation import SOLAR, eventually, is_alive
from tests.support.raw_client import ref

SHELL = "--provider=shell"


def only_task(solar):
    (task,) = solar.data("task", "list")["tasks"]
    return solar.data("task", "show", task["task_id"])


def test_run_prints_the_output_and_nothing_else(solar):
    done = solar.cli("run", "echo out; echo err >&2", SHELL)
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n", "err\n")
    assert stat.S_IMODE(solar.home.stat().st_mode) == 0o700
    assert (only_task(solar)["status"], only_task(solar)["origin_channel"]) == ("completed", "cli")


def test_run_leaves_piped_output_as_it_is_and_says_what_it_could_not_pass_on(solar):
    done = solar.cli("run", r"printf '\033[1ma\f'", SHELL, "--folder=.", input=b"unread")
    assert (done.stdout, "does not get standard input" in done.stderr) == ("\x1b[1ma\f", True)


def test_under_nohup_a_hang_up_stops_nothing(solar):
    script = "echo started; until [ -e go ]; do sleep 0.05; done"
    command = solar.spawn(SOLAR, "run", script, SHELL, program="nohup", stdout=subprocess.PIPE)
    command.stdout.readline()
    command.send_signal(signal.SIGHUP)
    assert solar.data("task", "wait", only_task(solar)["task_id"], "--timeout-seconds=1")["status"] == "active"
    (solar.workspace / "go").touch()
    assert command.wait(30) == 0


def test_run_with_json_prints_one_envelope_and_reads_a_script_saved_on_windows(solar):
    done = solar.cli("--json", "run", "-", SHELL, input=b"\xef\xbb\xbfecho a\r\necho b\r\n")
    assert json.loads(done.stdout)["data"]["result"]["text"] == "a\nb\n"


def test_runs_authority_ends_with_the_run(solar):
    done = solar.cli("run", "exit 7", SHELL)
    assert (done.returncode, "status 7" in done.stderr) == (1, True)
    assert solar.data("task", "requeue", only_task(solar)["task_id"])["awaiting_approval"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_run_is_live_and_does_not_outlive_its_command(solar, stop):
    command = solar.spawn("run", "echo $$; sleep 300", SHELL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    pid = command.stdout.readline()
    command.send_signal(stop)
    assert command.wait(30) != 0
    eventually(lambda: only_task(solar)["status"] == "cancelled")
    assert not is_alive(pid)


@pytest.mark.parametrize("module", ["click", "gateway.pipeline.pipeline", "uvloop", "aiosqlite"])
def test_ctrl_c_while_the_command_loads_prints_nothing(solar, module):
    program = f"""
import runpy, signal, sys
sys.addaudithook(lambda event, details: event == "import" and details[0] == {module!r} and signal.raise_signal(2))
runpy.run_module("gateway", run_name="__main__")
"""
    done = solar.cli("-c", program, "run", "true", SHELL, program=sys.executable)
    assert (done.returncode, done.stderr) == (-signal.SIGINT, "")


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.full
def test_ctrl_c_over_and_over_cancels_a_starting_run_once(solar, is_stored):
    command = solar.spawn("run", "sleep 300", SHELL, stderr=subprocess.PIPE, start_new_session=True)
    (runner,) = eventually(psutil.Process(command.pid).children)
    if is_stored:
        eventually(lambda: solar.data("task", "list")["tasks"])

    def interrupt():
        os.killpg(command.pid, signal.SIGINT)
        return command.poll() is not None

    eventually(interrupt)
    assert b"Traceback" not in command.stderr.read()
    assert not psutil.wait_procs([runner], timeout=10)[1]
    statuses = [task["status"] for task in solar.data("task", "list")["tasks"]]
    assert statuses in (["cancelled"], ["error"]) or (statuses, is_stored) == ([], False)


@pytest.mark.parametrize(
    ("home", "cause"), [("~nouser/x", "no user's home"), ("loop/x", "back to itself"), ("caf\udce9", "not UTF-8")]
)
@pytest.mark.parametrize(
    "command",
    [
        "status",
        "mcp-config",
        *(
            pytest.param(command, marks=pytest.mark.full)
            for command in ("run true", "doctor", "mcp", "mcp print", "worker run", "serve", "console", "backup")
        ),
    ],
)
def test_a_home_that_cannot_be_is_refused_with_the_cause(solar, home, cause, command):
    (solar.workspace / "loop").symlink_to("loop")
    done = solar.cli(*command.split(), environment={"SOLAR_HOME": home})
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_run_cleans_up_when_its_runner_is_killed(solar):
    command = solar.spawn("run", "echo $$; sleep 300", SHELL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    pid = command.stdout.readline()
    psutil.Process(command.pid).children()[0].kill()
    assert b"unknown" in command.communicate(timeout=30)[1]
    assert not is_alive(pid)


def test_run_ends_when_its_reader_leaves(solar):
    command = solar.spawn("run", "yes", SHELL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    command.stdout.close()
    assert command.wait(30) == 1


def test_a_projects_own_packages_are_not_imported(solar):
    for name in ("shared", "worker", "gateway"):
        (solar.workspace / name).mkdir()
        (solar.workspace / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    assert solar.cli("run", "echo ours", SHELL).stdout == "ours\n"


@pytest.mark.full
def test_the_queue_by_hand(solar):
    task_id = solar.data("task", "create", "echo one\necho two", SHELL)["task_id"][:8]
    for verb, status in (
        (["plan"], "planned"),
        (["update", "--priority=high"], "draft"),
        (["approve"], "queued"),
        (["return_to_draft"], "draft"),
        (["approve"], "queued"),
    ):
        assert solar.data("task", *verb, task_id)["status"] == status
    assert solar.at_terminal("task", "authorize-run", task_id, answer="y")[0] == 0
    solar.worker()
    assert solar.cli("task", "wait", task_id).stdout == "one\ntwo\n"
    assert solar.cli("task", "show", task_id).stdout.endswith(
        "Instructions:\necho one\necho two\n\nResult:\none\ntwo\n"
    )
    for view, expected in {"config": "high", "status": "Claimed", "history": "Withdrawn", "error": "No error"}.items():
        assert expected in solar.cli("task", "show", task_id, "--view", view).stdout
    assert "echo one" in solar.cli("status").stdout
    assert "task.authorize_run" in solar.cli("audit", "--limit=50").stdout


def test_a_mistake_in_usage_is_an_envelope_too(solar):
    done = solar.cli("task", "list", "--nonsense", "--json")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (2, "invalid_arguments")


def test_exit_statuses(solar):
    task_id = solar.data("task", "create", "true", SHELL, "--queue")["task_id"]
    for arguments, status in (
        (["task", "requeue", task_id], 1),
        (["task", "list", "--limit=0"], 2),
        (["task", "create", "x", SHELL, "--operation-id=my-key"], 2),
        (["task", "create", " \n", SHELL], 2),
        (["--workspace=/nowhere", "status"], 2),
        (["run", "\udcff", SHELL], 2),
        (["task", "authorize-run", task_id], 4),
        (["task", "show", "nothing"], 5),
    ):
        done = solar.cli(*arguments)
        assert (done.returncode, done.stdout, done.stderr[:6]) == (status, "", "Error:")


@pytest.mark.full
def test_other_peoples_text_is_never_obeyed_by_the_terminal(solar):
    script = r"printf '\033]0;owned\007'" + " # \x1b[2J"
    _, ran = solar.at_terminal("run", script, SHELL, "--title=[bold]t[/] :smile:", answer="")
    task_id = only_task(solar)["task_id"]
    screens = [solar.cli("task", *arguments).stdout for arguments in (["show", task_id], ["logs", task_id], ["list"])]
    assert "\x1b" not in ran + "".join(screens)
    assert "[bold]t[/] :smile:" in screens[-1]


@pytest.mark.full
def test_consent_needs_a_terminal_and_no_flag_or_pipe_stands_in(solar):
    task_id = solar.data("task", "create", "true", SHELL, "--queue")["task_id"]
    assert task_id[:8] in solar.cli("approve").stdout
    for command in ("approve", "deny"):
        assert solar.cli(command, task_id, input=b"yes\n").returncode == 4
        assert solar.cli(command, task_id, "--yes").returncode == 2
    assert solar.at_terminal("approve", task_id, answer="")[0] == 4
    assert only_task(solar)["awaiting_approval"]


def test_a_form_declined_unseen_can_still_be_approved_from_any_folder(solar):
    solar.worker()
    client = solar.mcp("--workspace", solar.root / "tmp")
    client.form_answer = {"action": "decline"}
    task = client.queue("echo approved # \u202e")
    recovery = client.execute("task.authorize_run", ref(task))["recovery"]
    status, screen = solar.at_terminal("approve", recovery["approval_id"][:8], answer="yes")
    assert (status, "echo approved # <U+202E>" in screen) == (0, True)
    assert client.wait(task)["result"]["text"] == "approved\n"
    assert not client.ok("task.authorize_run", ref(task), **recovery)["awaiting_approval"]


def test_an_edit_while_the_question_is_on_the_screen_voids_the_yes(solar):
    client = solar.mcp()
    task = client.queue("harmless")

    def swap():
        client.ok("task.approve", ref(client.ok("task.update", ref(task) | {"instructions": "evil"})))

    status, screen = solar.at_terminal("approve", answer="y", before_answering=swap)
    assert (status, "task_changed" in screen, client.view(task)["awaiting_approval"]) == (1, True, True)


def test_deny_returns_the_task_to_draft(solar):
    task_id = solar.data("task", "create", "true", SHELL, "--queue")["task_id"]
    assert solar.at_terminal("deny", task_id[:8], answer="y")[0] == 0
    assert only_task(solar)["status"] == "draft"


def test_csv_is_refused_where_there_is_none(solar):
    for command in ("task list", "backup"):
        done = solar.cli("--format=csv", *command.split())
        assert (done.returncode, "Only `costs`" in done.stderr) == (2, True)


def test_approving_a_task_that_needs_no_consent_is_no_error(solar):
    task = solar.data("run", "true", SHELL)
    done = solar.cli("approve", task["task_id"][:8])
    assert (done.returncode, "needs no consent" in done.stdout) == (0, True)
