import csv
import json

import pytest

from shared.base import ids
from tests.support.installation import SOLAR, eventually
from tests.support.ledger import CHEAP, planned
from tests.support.raw_client import ERAS, MODERN

WRITERS = {"budget_check", "budget_confirm", "record_call", "budget_check_batch"}
OPTIONS = ("--provider=acme", "--model=cheap")


@pytest.fixture
def priced(solar):
    solar.data("prices", "set", "cheap", "--provider=acme", "--input=1", "--output=2")
    return solar


@pytest.mark.parametrize("era", ERAS[1:])
@pytest.mark.full
def test_each_profile_has_its_own_fixed_tools(solar, era):
    read, guardrails = (solar.mcp("--profile", name, era=era) for name in ("read", "guardrails"))
    reads, tools = (client.request("tools/list")["result"]["tools"] for client in (read, guardrails))
    assert (len(reads), {tool["name"] for tool in tools} - {tool["name"] for tool in reads}) == (33, WRITERS)
    assert len(json.dumps(tools, separators=(",", ":"))) <= 68_000
    for tool in tools:
        writes, schema = tool["name"] in WRITERS, tool["inputSchema"]
        hints = {
            "readOnlyHint": not writes,
            "idempotentHint": not writes,
            "destructiveHint": writes,
            "openWorldHint": True,
        }
        assert (tool["annotations"], schema["type"], schema["additionalProperties"]) == (hints, "object", False)
        assert ("operation_id" in schema["properties"], "$ref" in json.dumps(schema)) == (writes, False)
    for name in ("budget_check", "solar_execute", "solar_task_create"):
        assert read.request("tools/call", {"name": name, "arguments": {}})["error"]["message"] == "Unknown tool"
    assert "error" in read.request("resources/list")
    assert read.tool("budget_status", {"wait_for_previous": True})["schema"] == "solar.mcp.budget-status.v1"
    assert read.tool("budget_status", {"operation_id": "x"})["error"]["code"] == "invalid_arguments"


def test_the_agent_profile_reaches_the_same_ledger(priced):
    agent, flat = priced.mcp(), priced.mcp("--profile=guardrails", era=MODERN)
    reservation_id = agent.ok("budget_check", planned(2))["reservation_id"]
    assert flat.tool("budget_confirm", {"reservation_id": reservation_id, "input_tokens": "1000000"})["ok"]
    summary = agent.search(scope="spend")
    assert (summary["budget"]["remaining_budget"], summary["costs"]["groups"][0]["group_key"]) == (99, "cheap")
    described = agent.tool("solar_docs", {"id": "operation:budget_check"})["data"]["description"]
    assert described in priced.cli("agent-context").stdout


@pytest.mark.full
def test_twenty_processes_that_ask_30_cents_of_a_dollar_get_exactly_three_holds(priced):
    priced.data("budget", "set", "1")
    clients = [priced.mcp("--profile=guardrails", handshake=False) for _ in range(20)]
    for client in clients:
        client.handshake()
        client.tool("list_priced_models", {"query": "cheap"})
    sent = [client.send("tools/call", {"name": "budget_check", "arguments": planned(0.3)}) for client in clients]
    answers = [
        client.reply_to(one)["result"]["structuredContent"]["data"] for client, one in zip(clients, sent, strict=True)
    ]
    assert (sum(answer["allowed"] for answer in answers), priced.data("budget")["held_usd"]) == (3, 0.9)


def test_a_batch_whose_reply_is_lost_is_read_back_with_the_same_reservations(priced):
    first, beside = priced.mcp("--profile=guardrails"), {"operation_id": ids.ordered_id()}
    first.send("tools/call", {"name": "budget_check_batch", "arguments": {"checks": [planned(1), planned(2)]} | beside})
    holds = eventually(lambda: priced.sql("SELECT id FROM holds ORDER BY id"))
    first.process.kill()
    recovered = priced.mcp("--profile=guardrails").tool("budget_check_batch", {"recover_only": True} | beside)
    assert [(item["result"]["reservation_id"],) for item in recovered["data"]["items"]] == holds
    assert priced.data("budget")["held_usd"] == 3


def test_a_project_is_chosen_by_option_then_variable_then_setting_and_keeps_to_itself(priced):
    for name, usd in (("a", "$1"), ("b", "2"), ("c", "3")):
        priced.data("--project", name, "budget", "set", usd)
    priced.configure('default_project = "c"')
    variables = {"SOLAR_PROJECT_ID": "b", "SOLAR_TAGS": "team=x,env=a=b", "SOLAR_AGENT_RUN_ID": "job"}
    a, b = (priced.mcp(*option, "--profile=guardrails", environment=variables) for option in (["--project=A"], []))
    assert [client.tool("budget_status", {})["data"]["budget_limit"] for client in (a, b)] == [1, 2]
    held = {"reservation_id": a.tool("budget_check", planned(1))["data"]["reservation_id"], "input_tokens": 500_000}
    assert b.tool("budget_confirm", held)["error"]["code"] == "reservation_not_found"
    a.tool("budget_confirm", held)
    ambient = {"project_id": "a", "tag": ["team=x", "env=a=b"], "agent_run": "job"}
    assert b.tool("get_cost_total", ambient)["data"]["total_cost"] == 0.5
    assert (priced.data("budget")["remaining_budget"], priced.cli("--project=d", "budget").returncode) == (3, 5)


def test_the_commands_show_a_table_a_chart_and_csv_in_which_text_stays_text(priced):
    client = priced.mcp("--profile=guardrails")
    for tag, tokens in (("=SUM(A1)", 2_000_000), ('a,"b"\n\x1b[2Jc', 500_000)):
        client.tool("record_call", CHEAP | {"input_tokens": tokens, "tags": {"t": tag}})
    table = priced.cli("costs", "--group-by=tag:t").stdout
    assert ("$2.00" in table, "$2.50 from" in table, "\x1b" in table) == (True, True, False)
    assert "$2.50  " + "█" * 40 in priced.cli("costs", "--group-by=day", "--from=2020-01-01").stdout
    sheet = priced.cli("--format=csv", "costs", "--group-by=tag:t").stdout
    rows = [(row["group_key"], float(row["total_cost"])) for row in csv.DictReader(sheet.splitlines(True))]
    assert rows == [("'=SUM(A1)", 2), ('a,"b"\n<U+001B>[2Jc', 0.5)]


def test_a_script_can_check_and_is_told_of_a_denial_by_the_exit_status(priced):
    key = priced.data("budget", "rule", "add", "scoped-budget", "--scope=model", "--match=cheap", "--limit=1")[
        "rule_key"
    ]
    check = ("budget", "check", *OPTIONS, "--estimated-input-tokens=900000")
    assert priced.cli(*check).returncode == 4
    priced.data("budget", "rule", "pause", key)
    assert priced.cli(*check).returncode == 0
    assert "paused" in priced.cli("budget").stdout
    assert [priced.cli("budget", "set", typed).returncode for typed in ("1,50", "0", "nan")] == [2, 2, 2]


def test_mcp_config_prints_a_command_that_starts_the_read_profile_and_touches_nothing(solar):
    descriptor = json.loads(solar.cli("--json", "--project=team", "mcp-config").stdout)
    assert (descriptor["command"], descriptor["args"]) == (SOLAR, ["--project", "team", "mcp", "--profile", "read"])
    assert (descriptor["schema"], solar.home.exists()) == ("solar.mcp-config.v1", False)
    assert solar.cli("mcp-config", "--executable=/nowhere").returncode == 2


def test_an_alert_reaches_the_phone_and_a_foreground_run_sends_nothing(priced, telegram):
    telegram.install(priced.home)
    priced.worker()
    priced.cli("run", "true", "--provider=shell")
    priced.data("budget", "record", *OPTIONS, "--input-tokens=100000000")
    eventually(lambda: priced.data("budget", "alerts")["events"][0]["delivery"]["status"] == "delivered")
    assert telegram.texts == ["Project default: The monthly limit of $100.00 is 100% spent."]
    assert priced.data("budget")["thresholds"][0]["routing"]["will_send"]
