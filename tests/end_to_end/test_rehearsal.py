"""`solar doctor --rehearse` with the real agent CLIs. The tests' mock stands for the user's real model."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support import agents, confined, postgres
from tests.support.installation import eventually, is_alive
from tests.support.repositories import commit, git, write
from tests.support.subscriptions import ACCESS, LOGINS

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]

STEPS = "login, copy, start, proxy, command, branch, check"
ACP_AGENTS = """
[providers.opencode]
acp = ["opencode", "acp"]
api = "anthropic"
model = "claude-opus-5-6"
env = { ANTHROPIC_API_KEY = "made-up" }
[providers.unknown]
acp = ["true"]
"""


class Rehearsal:
    def __init__(self, solar, **options):
        process = solar.spawn("--json", "doctor", "--rehearse", stdout=subprocess.PIPE, **options)
        self.text = process.communicate(timeout=240)[0].decode()
        self.status = process.returncode
        checks = json.loads(self.text)["data"]["checks"]
        self.findings = [found for found in checks if found["check"].startswith("rehearsal")]
        self.failed = {found["step"]: found for found in self.findings if found["state"] == "problem"}
        self.passed = {found["check"].split()[-1]: found["detail"] for found in self.findings if found["state"] == "ok"}
        assert leftovers(solar) == []


def leftovers(solar):
    return [path for folder in ("runs", "worktrees", "rehearsals") for path in (solar.home / folder).glob("*")]


def wrap_claude(solar, first, table='env = { ANTHROPIC_API_KEY = "made-up" }'):
    """Leave only Claude, behind a script that begins with `first`."""
    write(solar.root, {"bin/wrapped": f'#!/bin/sh\n{first}\nexec {agents.BIN / "claude"} "$@"\n'})
    agents.keep_only(solar)
    solar.configure(f'[providers.claude]\ncommand = ["wrapped"]\n{table}')


def test_the_worker_takes_each_real_agent_through_every_step_and_nothing_is_spent_or_left(solar, model):
    commit(solar.workspace, {"a": ""})
    solar.worker()
    tables = [name for (name,) in solar.sql("SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'audit'")]
    counts = {table: solar.sql(f"SELECT COUNT(*) FROM {table}") for table in tables}
    # This terminal finds none of the agents.
    rehearsal = Rehearsal(solar, environment={"PATH": "/usr/bin:/bin"})
    assert (rehearsal.status, rehearsal.failed) == (0, {})
    assert rehearsal.passed.pop("rehearsal").startswith("The running worker carried it out: Solar ")
    steps = {name: detail.partition(": ")[2] for name, detail in rehearsal.passed.items()}
    assert steps == {"claude": STEPS, "codex": f"{STEPS}, nesting", "gemini": STEPS}
    assert model.requests() == []
    assert {table: solar.sql(f"SELECT COUNT(*) FROM {table}") for table in tables} == counts
    assert git(solar.workspace, "for-each-ref", "--format=%(refname)") == "refs/heads/main\n"


def test_a_subscription_is_rehearsed_with_a_made_up_one_and_is_neither_lent_nor_refreshed(solar, model, outside):
    logins = {path: login(-60) for path, login in LOGINS.values()}
    write(solar.user_home, logins)
    # The wrapper fails if the run holds the user's token, or no subscription at all.
    found = "grep -q solar-rehearsal ~/.claude/.credentials.json"
    wrap_claude(solar, f'case "$*" in *--print*) {found} && ! grep -rq {ACCESS} ~/.claude || exit 9 ;; esac', "")
    (solar.root / "bin/codex").symlink_to(agents.BIN / "codex")
    rehearsal = Rehearsal(solar)
    assert (rehearsal.status, list(rehearsal.passed)) == (0, ["claude", "codex"])
    assert (outside.arrivals(), model.requests()) == ([], [])
    assert {path: (solar.user_home / path).read_text() for path in logins} == logins


def test_other_models_clouds_and_known_acp_agents_are_rehearsed_and_an_unknown_agent_is_not(solar, model):
    agents.keep_only(solar, "claude", "codex", "opencode")
    write(solar.user_home, {".codex/config.toml": 'model = "gpt-5.4"', ".codex/auth.json": '{"OPENAI_API_KEY": "k"}'})
    solar.configure(f'[providers.claude]\nenv = {{ CLAUDE_CODE_USE_BEDROCK = "1" }}\n{ACP_AGENTS}')
    rehearsal = Rehearsal(solar)
    assert (rehearsal.failed, list(rehearsal.passed)) == ({}, ["claude", "codex", "opencode"])
    assert "Its real runs do not go through the proxy" in rehearsal.passed["claude"]
    warnings = [found["detail"] for found in rehearsal.findings if found["state"] == "warning"]
    assert [detail.split(",")[0].split(".")[0] for detail in warnings] == ["No worker is running", "Not rehearsed"]


def test_gemini_is_rehearsed_over_acp_with_the_built_in_providers_login(solar, model):
    agents.keep_only(solar, "gemini")
    solar.configure(f'{agents.CONFIG}[providers.gemini-acp]\nacp = ["gemini", "--acp"]')
    rehearsal = Rehearsal(solar)
    assert (rehearsal.failed, rehearsal.passed["gemini-acp"].endswith(STEPS), model.requests()) == ({}, True, [])


@pytest.mark.only_on("postgresql")
def test_a_worker_on_a_shared_database_rehearses_and_stores_no_task(solar, model, url):
    agents.keep_only(solar, "claude")
    solar.share(url, agents.CONFIG).worker()
    rehearsal = Rehearsal(solar)
    assert (rehearsal.status, list(rehearsal.passed)) == (0, ["rehearsal", "claude"])
    assert (postgres.PASSWORD in rehearsal.text, postgres.sql(url, "SELECT COUNT(*) FROM tasks")) == (False, [(0,)])


def test_without_nesting_codex_fails_at_that_step_and_claude_passes(solar, model):
    agents.keep_only(solar, "claude", "codex")
    confined.without_nesting(solar)
    solar.worker()
    rehearsal = Rehearsal(solar)
    assert (rehearsal.status, list(rehearsal.failed), "claude" in rehearsal.passed) == (1, ["nesting"], True)
    failed = rehearsal.failed["nesting"]
    assert (failed["check"], failed["detail"].endswith(f"Passed: {STEPS}.")) == ("rehearsal codex", True)
    assert "user namespaces" in failed["fix"]


def test_without_nesting_a_codex_reader_fails_with_a_hint_before_any_call_and_other_runs_work(solar, model):
    confined.without_nesting(solar)
    commit(solar.workspace, {"a": "zzword"})
    model.script({"text": "Done."})
    solar.worker()
    client = solar.mcp()
    task = client.queue("Read a", provider="codex", access_policy={"mode": "read"})
    result = client.wait(task, 60)["result"]
    assert (result["error_code"], "doctor" in result["error"]) == ("sandbox_cannot_nest", True)
    assert (model.requests(), result["cost_usd"] or 0) == ([], 0)
    assert solar.cli("run", "Review", "--provider=codex", "--review=main").stderr.count("No sandbox can start") == 1
    evidence = {"source_path": "/a", "content": "a", "sha256": hashlib.sha256(b"a").hexdigest()}
    assert client.wait(client.queue(provider="codex", review={"evidence": [evidence]}), 60)["status"] == "completed"
    for provider, option, step in (("codex", "--worktree", agents.shell_step), ("claude", "--ask", agents.read_step)):
        model.script(step(provider, "cat a" if provider == "codex" else "a"), {"text": "Done."})
        assert solar.cli("run", "Read a", f"--provider={provider}", option).returncode == 0
        assert "zzword" in json.dumps(model.requests()[-1]["body"])


def test_without_overlays_that_step_fails_and_the_agent_still_does_its_task(solar, model):
    agents.keep_only(solar, "claude")
    confined.without_overlays(solar)
    solar.worker()
    rehearsal = Rehearsal(solar)
    assert (rehearsal.status, list(rehearsal.failed), "claude" in rehearsal.passed) == (1, ["overlays"], True)
    failed = rehearsal.failed["overlays"]
    assert all(words in failed["detail"] for words in ("bubblewrap 0.9.0", "copies the project's dependencies"))
    assert "bubblewrap 0.11 or later" in failed["fix"]


def test_without_a_login_each_agent_fails_at_that_step_and_takes_the_others(solar, model):
    solar.configure("")
    solar.worker()
    # A key that only the terminal has is of no use to the worker.
    rehearsal = Rehearsal(solar, environment={"ANTHROPIC_API_KEY": "made-up"})
    assert (rehearsal.status, list(rehearsal.failed)) == (1, ["login"])
    remedies = ("claude auth login", "codex login", "Run `gemini` once")
    for found, remedy in zip(rehearsal.findings[1:], remedies, strict=True):
        assert remedy in found["fix"]
        assert all(words in found["detail"] for words in (str(solar.user_home), STEPS.removeprefix("login, ")))


def test_without_a_sandbox_no_agent_is_given_the_task(solar, model):
    wrap_claude(solar, f'echo "$@" >> {solar.root}/started')
    confined.replace_bubblewrap(solar, "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    rehearsal = Rehearsal(solar)
    assert list(rehearsal.failed) == ["sandbox"]
    assert "uid map" in rehearsal.failed["sandbox"]["detail"]
    assert set((solar.root / "started").read_text().splitlines()) == {"--version"}


@pytest.mark.parametrize(
    ("first", "step", "cause"),
    [
        ("echo 'No such runtime' >&2; exit 3", "start", "No such runtime"),
        ("export ANTHROPIC_API_KEY=another", "proxy", "this run's own credential"),
        ('export ANTHROPIC_BASE_URL="$ANTHROPIC_BASE_URL/new"', "proxy", "No call of its went through"),
        ('set -- "$@" --tools=Read', "command", "no tool for shell commands"),
        (f'{agents.BIN / "claude"} "$@"; rm -f word.txt; exit', "branch", "did not reach a branch"),
        (f'{agents.BIN / "claude"} "$@"; [ -e word.txt ] && echo wrong > word.txt; exit 0', "check", "+wrong"),
    ],
    ids=["start", "another key", "another path", "command", "branch", "check"],
)
def test_a_failure_names_its_step_its_cause_and_a_fix(solar, model, first, step, cause):
    wrap_claude(solar, first)
    failed = Rehearsal(solar).failed
    assert list(failed) == [step]
    assert (cause in failed[step]["detail"], "--rehearse --json" in failed[step]["fix"]) == (True, True), failed


def test_the_run_gets_no_key_and_the_report_shows_none_that_a_cli_prints(solar, model):
    secrets = {"ANTHROPIC_API_KEY": "zzsecret-of-the-model", "ODD_NAME": "zzsecret-with-an-odd-name"}
    table = f'pass_env = {json.dumps([*secrets])}\nenv = {{ HTTPS_PROXY = "http://me:zzsecret-password@127.0.0.1:9" }}'
    wrap_claude(solar, 'echo "key=$ANTHROPIC_API_KEY odd=$ODD_NAME $HTTPS_PROXY" >&2; exit 1', table)
    write(solar.home, {"secrets/installation.env": "".join(f"{name}={value}\n" for name, value in secrets.items())})
    (solar.home / "secrets/installation.env").chmod(0o600)
    rehearsal = Rehearsal(solar)
    assert "zzsecret" not in rehearsal.text
    assert "key=[hidden] odd=[hidden] http://me:[hidden]@" in rehearsal.text
    assert "key=solar-placeholder-" in rehearsal.failed["start"]["detail"]


def test_a_worker_that_stops_in_mid_rehearsal_is_reported_and_leaves_nothing(solar, model):
    wrap_claude(solar, f'[ "$1" = --version ] || exec {shutil.which("sleep")} 200')
    worker = solar.worker()
    doctor = solar.spawn("doctor", "--rehearse", stdout=subprocess.PIPE)
    (sleeper,) = eventually(lambda: sleepers_under(worker))
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    assert b"The worker stopped or failed during the rehearsal" in doctor.communicate(timeout=60)[0]
    eventually(lambda: not is_alive(sleeper.pid))
    assert leftovers(solar) == []


@pytest.mark.parametrize(
    ("before", "step"), [(":", "start"), (f'{agents.BIN / "claude"} "$@"', "command")], ids=["early", "late"]
)
def test_an_agent_that_hangs_is_stopped_at_its_step_with_a_fix_for_that(solar, model, before, step):
    wrap_claude(solar, f'[ "$1" = --version ] || {{ {before}; exec sleep 200; }}')
    impatient = "from worker.doctor import rehearsed_run; rehearsed_run._TIMEOUT_SECONDS = 10; import worker.__main__"
    worker = solar.start_worker("-I", "-c", impatient, "serve", program=sys.executable)
    failed = Rehearsal(solar).failed
    assert (list(failed), sleepers_under(worker)) == ([step], [])
    assert ("had not ended after 10 s" in failed[step]["detail"], "wait for" in failed[step]["fix"]) == (True, True)


@pytest.mark.parametrize("hangs_if", ['[ "$1" != --version ]', "true"], ids=["in its task", "at its version"])
def test_ctrl_c_with_no_worker_leaves_no_process_and_no_file(solar, model, hangs_if):
    wrap_claude(solar, f"{hangs_if} && exec sleep 200")
    doctor = solar.spawn("doctor", "--rehearse", start_new_session=True, stderr=subprocess.PIPE)
    eventually(lambda: sleepers_under(doctor))
    started = psutil.Process(doctor.pid).children(recursive=True)
    os.killpg(doctor.pid, signal.SIGINT)
    assert b"Traceback" not in doctor.communicate(timeout=30)[1]
    eventually(lambda: not any(is_alive(process.pid) for process in started) and not leftovers(solar), seconds=10)


def sleepers_under(process):
    return [each for each in psutil.Process(process.pid).children(recursive=True) if name_of(each) == "sleep"]


def name_of(process):
    with suppress(psutil.Error):
        return process.name()
    return None


def test_two_callers_at_once_both_get_a_report_and_a_request_cannot_name_a_command(solar, model):
    agents.keep_only(solar, "claude")
    solar.worker()
    write(solar.home, {"rehearsals/planted.waiting": json.dumps({"check": f"touch {solar.root}/ran"})})
    doctors = [solar.spawn("doctor", "--rehearse", stdout=subprocess.PIPE) for _ in range(2)]
    assert [b"Passed in" in doctor.communicate(timeout=120)[0] for doctor in doctors] == [True, True]
    planted = json.loads((solar.home / "rehearsals/planted.report").read_text())
    assert (", ".join(planted["agents"]["claude"]["passed"]), (solar.root / "ran").exists()) == (STEPS, False)
