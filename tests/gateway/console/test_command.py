import json
import signal
import socket
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.console import Page, start_console
from tests.support.installation import SOLAR, eventually
from tests.support.repositories import write


def first_page(link):
    with httpx.Client(trust_env=False, follow_redirects=True) as client:
        return Page(client.get(link))


def test_at_a_terminal_it_can_act_listens_only_on_loopback_and_stops_with_its_audit_written(solar):
    process, link = start_console(solar)
    page = first_page(link)
    assert (page.status, "read-only" in page.text) == (200, False)
    assert {found.laddr.ip for found in psutil.Process(process.pid).net_connections()} == {"127.0.0.1"}
    process.send_signal(signal.SIGINT)
    assert (process.wait(10), b"Traceback" in process.stderr.read()) == (0, False)
    assert solar.sql("SELECT actor FROM audit WHERE operation = 'inbox'") == [("console",)]


@pytest.mark.parametrize("terminals", [("stdin",), pytest.param(("stdout",), marks=pytest.mark.full)])
def test_unless_a_terminal_both_starts_it_and_gets_the_link_it_is_read_only(solar, terminals):
    started = json.loads(start_console(solar, "--json", terminals=terminals)[1])["data"]
    assert (started["read_only"], "read-only" in first_page(started["url"]).text) == (True, True)


@pytest.mark.full
def test_a_running_task_gets_a_read_only_console_even_with_a_terminal(solar):
    python = f"import pty; pty.spawn([{SOLAR!r}, 'console'])"
    script = f'SOLAR_HOME={solar.home} {SOLAR.removesuffix("solar")}python -c "{python}" >screen'
    solar.spawn("run", script, "--provider", "shell")
    screen = solar.workspace / "screen"
    eventually(lambda: screen.exists() and "It is read-only" in screen.read_text())


@pytest.mark.full
def test_a_port_that_is_taken_is_named_as_the_cause(solar):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = solar.cli("console", "--port", taken.getsockname()[1])
    assert (done.returncode, done.stdout, "--port: Address already in use" in done.stderr) == (2, "", True)


@pytest.mark.full
@pytest.mark.skipif(sys.platform == "darwin", reason="A Mac has a display whatever its environment says.")
@pytest.mark.parametrize(
    ("environment", "options", "terminals", "opens"),
    [
        ({"DISPLAY": ":9"}, (), ("stdin", "stdout"), True),
        ({}, (), ("stdin", "stdout"), False),
        ({"DISPLAY": ":9"}, ("--no-open",), ("stdin", "stdout"), False),
        ({"DISPLAY": ":9"}, (), ("stdin",), False),
    ],
)
def test_a_person_with_a_display_gets_a_browser_whose_command_line_lacks_the_link(
    solar, environment, options, terminals, opens
):
    opened = solar.root / "opened"
    write(solar.root, {"desktop/xdg-open": f'#!/bin/sh\nprintf %s "$*" > {opened}.new; mv {opened}.new {opened}'})
    solar.environment |= environment | {"PATH": f"{solar.root}/desktop:/usr/bin:/bin"}
    process, link = start_console(solar, *options, terminals=terminals, may_open=True)
    assert first_page(link).status == 200
    if opens:
        eventually(opened.exists)
        page = Path(opened.read_text())
        assert (link in page.read_text(), page.parent.stat().st_mode & 0o077) == (True, 0)
    process.terminate()
    process.wait(10)
    assert (opened.exists(), list(solar.root.glob("tmp/solar-console-*"))) == (opens, [])
