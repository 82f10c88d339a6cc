import json

import pytest

from tests.support.installation import eventually
from tests.support.repositories import write


@pytest.fixture
def use_printer(solar):
    solar.worker()
    client = solar.mcp()

    def run(script, **endings):
        for event in ("pre_start", "post_complete", "on_error"):
            body = f'echo {event} >> {solar.root}/order; cp "$1" {solar.root}/task.json; {endings.get(event, "")}'
            write(solar.home, {f"async-tasks/hooks/printer/{event}.sh": body})
        policy = {"mode": "read", "resources": ["printer"]}
        return client, client.authorized(f"echo run >> {solar.root}/order; {script}", access_policy=policy)

    return run


@pytest.mark.parametrize(
    ("script", "endings", "order", "error_code"),
    [
        ("true", {}, "pre_start run post_complete", None),
        ("false", {"on_error": "exit 9"}, "pre_start run on_error", "exit_status"),
        ("true", {"post_complete": "exit 1"}, "pre_start run post_complete on_error", "hook_failed"),
    ],
)
@pytest.mark.full
def test_hooks_run_around_a_task_that_names_their_resource(solar, use_printer, script, endings, order, error_code):
    client, task = use_printer(script, **endings)
    assert client.wait(task)["result"]["error_code"] == error_code
    assert (solar.root / "order").read_text().split() == order.split()
    assert json.loads((solar.root / "task.json").read_text())["task_id"] == task["task_id"]


@pytest.mark.full
def test_a_refusing_pre_start_puts_the_task_back_in_line_until_later(solar, use_printer):
    client, task = use_printer("true", pre_start=f"[ -e {solar.root}/paper ] || {{ echo No paper.; exit 1; }}")
    status = eventually(lambda: (status := client.view(task, "status"))["blocked_by"] == "pre_start_hook" and status)
    assert (status["status"], status["run"], "No paper." in status["events"][0]["note"]) == ("queued", None, True)
    (solar.root / "paper").touch()
    solar.sql("UPDATE tasks SET parked_until = 1")
    assert client.wait(task)["result"]["attempt"] == 1
    assert (solar.root / "order").read_text().split() == ["pre_start", "pre_start", "run", "post_complete"]


def run_with_hook(solar, content, mode, *resources):
    (script := solar.home / "async-tasks/hooks/db/pre_start.sh").parent.mkdir(parents=True)
    script.write_bytes(content.encode())
    script.chmod(mode)
    return solar.cli("run", "true", "--provider=shell", "--write=.", *(f"--resource={name}" for name in resources))


@pytest.mark.parametrize("content", ["#!/bin/sh\r\ntrue\r\n", "\ufeff#!/bin/sh\ntrue\n"])
def test_a_hook_saved_on_windows_is_refused_with_the_cause(solar, content):
    done = run_with_hook(solar, content, 0o755, "db")
    assert (done.returncode, "Windows line ends (CRLF) or a byte order mark" in done.stderr) == (1, True)


@pytest.mark.parametrize("first_line", ["#!/bin/bash", "#! /usr/bin/env bash"])
def test_a_hook_runs_once_under_its_own_interpreter_whatever_its_mode_or_the_resources_case(solar, first_line):
    done = run_with_hook(solar, f"{first_line}\n[[ -n $1 ]] && echo ran >> {solar.root}/log\n", 0o644, "DB", "Db")
    assert (done.returncode, (solar.root / "log").read_text()) == (0, "ran\n")
