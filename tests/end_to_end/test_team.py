"""A team's ledger, with real processes on both sides."""

import json
import signal
import subprocess

import httpx
import pytest

from tests.support import stand_ins
from tests.support.console import Page, start_console
from tests.support.installation import eventually
from tests.support.repositories import write
from tests.support.team import NO_KEYCHAIN, Served

GPT = ("--provider=openai", "--model=gpt-4o")
PASSWORD = "correct horse battery"


@pytest.fixture
def server(solar):
    return Served(solar)


@pytest.mark.full
def test_a_key_shares_the_servers_budget_until_it_is_revoked(solar, server):
    server.data("--project=web", "budget", "set", "1")
    made = server.admit(solar, "--project=web")
    client = solar.mcp("--profile=guardrails")
    check = {"provider": "openai", "model": "gpt-4o", "estimated_input_tokens": 60_000}
    decisions = [client.tool("budget_check", check)["data"] for _ in range(2)]
    assert [(one["allowed"], one["project_id"]) for one in decisions] == [
        (way, made["project_id"]) for way in (True, False)
    ]
    server.data("key", "revoke", made["key_id"])
    assert client.tool("budget_status", {})["error"]["code"] == "authentication_failed"


@pytest.mark.full
def test_an_invited_admin_runs_the_ledger_from_another_machine(solar, server):
    solar.configure(f'api_url = "{server.url}/"')
    assert solar.cli("team").returncode == 3
    token = server.cli("team", "invite", "ada@example.com", "--role=admin").stdout
    assert solar.cli("login", "--join", "--name=Ada", input=f"\ufeff{token}{PASSWORD}\r\n".encode()).returncode == 0
    solar.data("--project=web", "budget", "set", "5")
    key = solar.cli("--project=web", "key", "create").stdout
    solar.data("team", "invite", "bo@example.com")
    assert "No calls" in solar.cli("costs", "--account").stdout
    assert "bo@example.com" in solar.cli("team", "invites").stdout
    assert [one["name"] for one in solar.data("team")["members"]] == ["Ada"]
    assert (solar.data("logout")["is_revoked"], server.sql("SELECT COUNT(*) FROM logins")) == (True, [(0,)])
    assert solar.cli("login", "--email=ada@example.com", input=b"a wrong guess\n").returncode == 3
    assert solar.cli("login", "--email=ada@example.com", input=PASSWORD.encode()).returncode == 0
    assert solar.cli("login", "--key", input=key.encode()).returncode == 0
    solar.data("budget", "record", *GPT, "--input-tokens=1000000")
    assert ("$2.50" in solar.cli("costs").stdout, "web" in solar.cli("budget").stdout) == (True, True)
    assert solar.cli("budget", "check", *GPT, "--estimated-input-tokens=1000000").returncode == 4
    assert (solar.cli("budget", "set", "500").returncode, solar.sql("SELECT COUNT(*) FROM spend_events")) == (3, [(0,)])
    findings = json.loads(solar.cli("--json", "doctor", "--mcp", "--profile=read").stdout)["data"]["checks"]
    assert {found["state"] for found in findings if found["check"] in ("budget", "mcp read")} == {"ok"}


@pytest.mark.full
def test_tools_are_listed_with_no_credential_and_no_server(solar):
    unusable = {"SOLAR_API_KEY": "", "PYTHON_KEYRING_BACKEND": "no.such.Keyring"}
    descriptor = json.loads(solar.cli("--api-url=http://127.0.0.1:1/", "mcp-config", environment=unusable).stdout)
    assert descriptor["args"] == ["--api-url", "http://127.0.0.1:1", "mcp", "--profile", "read"]
    client = solar.mcp(*descriptor["args"][:2], "--profile=read", environment=unusable)
    assert len(client.request("tools/list")["result"]["tools"]) == 33
    assert client.tool("budget_status", {})["error"]["code"] == "authentication_required"


@pytest.mark.full
def test_https_is_served_and_only_a_trusted_certificate_is_sent_a_key(solar):
    certificate, key = solar.root / "certificate.pem", solar.root / "key.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=solar -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    Served(solar, f"--tls-cert={certificate}", f"--tls-key={key}").admit(solar)
    assert "certificate is not trusted" in solar.cli("budget").stderr
    assert solar.cli("budget", environment={"SSL_CERT_FILE": str(certificate)}).returncode == 0
    assert "in PEM" in solar.cli("serve", f"--tls-cert={certificate}").stderr


@pytest.mark.full
def test_the_server_says_why_it_will_not_start(solar, server):
    taken = solar.cli("serve", f"--port={server.url.rpartition(':')[2]}")
    assert (taken.returncode, "--port: Address already in use" in taken.stderr) == (1, True)
    assert "in the clear" in solar.cli("serve", "--host=0.0.0.0").stderr


@pytest.mark.full
def test_no_agent_starts_while_its_ledger_is_unreachable_or_full_or_another_projects(solar, server):
    stand_ins.install(solar)
    server.data("--project=web", "budget", "set", "1")
    server.data("--project=web", "budget", "record", *GPT, "--input-tokens=1000000")
    server.admit(solar, "--project=web")
    started, prompt = solar.workspace / "started", stand_ins.prompt("touch started")

    def refused(*options):
        return json.loads(solar.cli("--json", *options, "run", prompt, "--provider=claude").stdout)["data"]["result"]

    assert refused()["error_code"] == "budget_denied"
    assert "another project" in refused("--project=default")["error"]
    server.data("--project=web", "budget", "set", "50")
    server.stop()
    assert refused()["error_code"] == "ledger_unreachable"
    client = solar.mcp()
    task = client.authorized(prompt, provider="claude")
    # The task has its ledger on record, so the worker need not be told of it.
    solar.worker(environment={"SOLAR_API_URL": ""})
    eventually(lambda: client.view(task, "status")["blocked_by"] == "remote_ledger")
    assert not started.exists()
    server.start_again()
    assert (client.wait(task)["status"], started.exists()) == ("completed", True)
    eventually(lambda: server.data("--project=web", "budget")["held_usd"] == 0)


@pytest.mark.full
def test_a_workers_key_is_not_shown_to_another_server_than_its_own(solar, server):
    stand_ins.install(solar)
    server.admit(solar)
    task = solar.mcp().authorized(stand_ins.prompt(), provider="claude")
    solar.worker(environment=NO_KEYCHAIN | {"SOLAR_API_URL": "http://127.0.0.1:1"})
    eventually(lambda: "authentication_required" in solar.worker_log())
    assert server.sql("SELECT COUNT(*) FROM audit WHERE actor = 'http'") == [(0,)]
    assert solar.sql("SELECT status FROM tasks WHERE id = ?", task["task_id"]) != [("completed",)]


def spends_a_dollar(solar, server, then=""):
    """A stand-in for Claude, on a model that only the server has a price for."""
    server.data("prices", "set", "m", "--provider=claude", "--input=0", "--output=1000")
    result = {"type": "result", "is_error": False, "result": "done", "modelUsage": {"m": {"outputTokens": 1000}}}
    write(solar.user_home, {"agent": f"#!/bin/sh\ntouch started\n{then}\necho '{json.dumps(result)}'\n"})
    solar.configure(f"[providers.claude]\ncommand = ['{solar.user_home}/agent']")
    return server.admit(solar)


@pytest.mark.full
def test_a_run_is_metered_at_the_servers_prices_and_a_later_run_sends_what_it_could_not(solar, server):
    spends_a_dollar(solar, server, "until [ -e go ]; do sleep 0.1; done")
    running = solar.spawn("--json", "run", "go", "--provider=claude", stdout=subprocess.PIPE)
    eventually((solar.workspace / "started").exists)
    server.stop()
    (solar.workspace / "go").touch()
    assert json.load(running.stdout)["data"]["result"]["cost_usd"] == 1
    assert "is yet to be told" in solar.cli("status").stdout
    server.start_again()
    solar.sql("UPDATE ledger_outbox SET next_attempt_at = 0")
    solar.data("run", "go", "--provider=claude")
    assert (server.data("budget")["spent_usd"], server.data("budget")["held_usd"]) == (2, 0)


@pytest.mark.full
def test_a_run_stops_when_its_key_is_revoked(solar, server):
    made = spends_a_dollar(solar, server, "sleep 100")
    running = solar.spawn("--json", "run", "go", "--provider=claude", stdout=subprocess.PIPE)
    eventually((solar.workspace / "started").exists)
    server.data("key", "revoke", made["key_id"])
    assert json.load(running.stdout)["data"]["result"]["error_code"] == "authentication_failed"


@pytest.mark.full
def test_the_console_shows_a_logins_first_project_and_outlasts_a_stalled_ledger(solar, server):
    solar.configure(f'api_url = "{server.url}"')
    token = server.cli("team", "invite", "member@example.com").stdout
    assert solar.cli("login", "--join", input=f"{token}{PASSWORD}".encode()).returncode == 0
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=20) as browser:
        browser.base_url = browser.get(start_console(solar)[1]).url
        assert "$100" in Page(browser.get("spend").raise_for_status()).text
        assert browser.get(str(browser.base_url).removesuffix("/")).status_code == 200
    solar.environment["SOLAR_PROJECT_ID"] = "default"
    server.process.send_signal(signal.SIGSTOP)
    try:
        with httpx.Client(trust_env=False, follow_redirects=True, timeout=20) as browser:
            overview = browser.get(browser.get(start_console(solar)[1]).url.join("overview"))
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert "The ledger is not answering" in Page(overview).text
    server.stop()
    assert "could not end the login" in solar.cli("logout").stderr


def test_login_does_not_repeat_a_secret_that_was_given_as_an_argument(solar):
    done = solar.cli("login", "--key", "zzsecret")
    assert (done.returncode, "zzsecret" in done.stdout + done.stderr) == (2, False)
