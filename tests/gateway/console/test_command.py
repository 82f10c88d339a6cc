import json
import signal
import socket

import httpx
import psutil
import pytest

from tests.support.console import Page, start_console
from tests.support.installation import SOLAR, eventually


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
    assert solar.sql("SELECT actor FROM audit WHERE operation = 'status'") == [("console",)]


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
