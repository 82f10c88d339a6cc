"""Solwyn's own command line and SDK, unmodified, against `solar serve`, with loopback as their only network."""

import json
import subprocess
from pathlib import Path

import pytest

from gateway.operations.spend.tools import READS
from scripts.benchmarks import peers
from shared.base import ids
from tests import support
from tests.support.raw_client import RawClient
from tests.support.team import Served

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

APP = Path(support.__file__).with_name("solwyn_app.py")
GPT = ("--provider=openai", "--model=gpt-4o")
CHECK = {"provider": "openai", "model": "gpt-4o", "estimated_input_tokens": 1000}
NEEDED = {
    "list_tag_values": {"key": "team"},
    "get_agent_run": {"run": "job"},
    "simulate_costs": {"provider": "openai", "model": "gpt-4o-mini"},
}


class Solwyn:
    def __init__(self, solar):
        self.solar, self.server = solar, Served(solar)
        self.python = peers.python(*peers.SOLWYN)
        self.program = str(Path(self.python).with_name("solwyn"))
        self.server.data("budget", "set", "10")
        made = self.server.data("key", "create")
        self.key = made["key"]
        solar.environment |= {
            "SOLWYN_API_URL": self.server.url,
            "SOLWYN_API_KEY": self.key,
            "SOLWYN_PROJECT_ID": made["project_id"],
        }

    def run(self, *arguments, status=0):
        done = self.solar.cli("--json", *arguments, program=self.program)
        assert done.returncode == status, done
        return json.loads(done.stdout)

    def mcp(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        client = RawClient(self.solar.spawn("mcp", program=self.program, **pipes), "2025-11-25", forms=False)
        client.handshake()
        return client

    def spent_and_held(self):
        status = self.server.data("budget")
        return status["spent_usd"], status["held_usd"]


@pytest.fixture
def solwyn(solar, model):
    return Solwyn(solar)


def test_its_command_line_checks_confirms_records_and_reports(solwyn):
    checked = solwyn.run("budget", "check", *GPT, "--estimated-input-tokens=1000", "--tag=team=web")
    used = ("--input-tokens=1000", "--output-tokens=100")
    confirm = ("budget", "confirm", *GPT, *used, f"--reservation-id={checked['reservation_id']}")
    call_id = f"--call-id={ids.random_id()}"
    assert [solwyn.run(*confirm, call_id)["recorded"]["status"] for _ in range(2)] == ["ingested", "deduplicated"]
    assert solwyn.run("record", *GPT, *used)["status"] == "ingested"
    assert solwyn.spent_and_held() == (0.007, 0)
    assert solwyn.run("status")["budget"]["current_usage"] == 0.007
    assert [(group["total_cost"], group["call_count"]) for group in solwyn.run("costs")["groups"]] == [(0.007, 2)]
    denied = solwyn.run("budget", "check", *GPT, "--estimated-input-tokens=9000000", status=4)
    assert (denied["denied_by_period"], denied["recorded"]["status"]) == ("monthly", "ingested")
    assert solwyn.server.data("costs")["savings"]["blocked_call_count"] == 1
    (solwyn.solar.workspace / "checks.json").write_text(json.dumps([CHECK, CHECK]))
    assert [one["result"]["allowed"] for one in solwyn.run("budget", "check", "--batch=checks.json")["results"]] == [
        True,
        True,
    ]
    assert solwyn.run("doctor", "--mcp", "--executable", solwyn.program)["status"] == "ok"


def test_its_mcp_server_submits_and_recovers_a_batch_and_makes_the_reads_of_a_key(solwyn):
    client, key = solwyn.mcp(), ids.ordered_id()
    solwyn.server.data("budget", "rule", "add", "runaway-run", "--spend-threshold-usd=0.001")
    solwyn.server.data("budget", "record", *GPT, "--input-tokens=1000", "--agent-run-id=job", '--tags={"team": "web"}')
    solwyn.server.data("budget", "stop-run", "job")
    checks = [CHECK, CHECK | {"estimated_input_tokens": 9_000_000}, CHECK | {"agent_run_id": "job"}]
    batch = client.tool("budget_check_batch", {"checks": checks, "operation_id": key})
    assert batch["ok"], batch
    results = [item["result"] for item in batch["data"]["items"]]
    assert [result["denied_by_period"] for result in results] == [None, "monthly", "run_stopped"]
    held = solwyn.spent_and_held()
    again = client.tool("budget_check_batch", {"operation_id": key, "recover_only": True})["data"]
    assert (again["items"][0]["result"]["reservation_id"], solwyn.spent_and_held()) == (
        results[0]["reservation_id"],
        held,
    )
    answers = {name: client.tool(name, NEEDED.get(name, {}))["error"] for name in READS if name != "plan_preview"}
    refused = {name for name, error in answers.items() if error and error["code"] != "authentication_required"}
    # These describe a subscription, and a self-hosted ledger has none.
    assert refused == {"plan_status", "plan_catalog"}, {name: answers[name] for name in refused}


def test_its_sdk_is_charged_once_for_each_call_and_obeys_a_hard_limit(solwyn):
    def calls():
        done = solwyn.solar.cli(APP, solwyn.server.url, solwyn.key, "calls", program=solwyn.python)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert calls() == {"served": 5, "denied": False}
    assert solwyn.spent_and_held() == (0.0175, 0)
    runs = solwyn.server.data("budget", "runs")["runs"]
    assert [run["total_calls"] for run in runs if run["name"] == "nightly"] == [2]
    solwyn.server.data("budget", "set", "0.02")
    assert calls() == {"served": 0, "denied": True}


def test_its_sdks_contract_checks_pass(solwyn):
    server = solwyn.server
    cap = ("budget", "rule", "add", "scoped-budget", "--limit=0.000001")
    server.data(*cap, "--scope=tag", "--match=customer", "--match-value=acme")
    server.data(*cap, "--scope=agent_run", "--match=contract-agent-run")
    server.data("budget", "record", *GPT, "--agent-run-id=contract-stopped-run")
    server.data("budget", "stop-run", "contract-stopped-run")
    server.data("budget", "set", "0.000001")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = solwyn.solar.spawn(APP, server.url, solwyn.key, "contracts", program=solwyn.python, **pipes)
    assert process.stdout.readline() == b"first\n", process.stderr.read()
    server.data("budget", "set", "10")
    _, complaints = process.communicate(b"\n", timeout=60)
    assert process.returncode == 0, complaints.decode()
