import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from gateway.mcp.renamed import REPLACEMENTS
from tests.support.raw_client import ERAS, MODERN, YES, ref
from tests.support.repositories import commit

TASK = {"title": "t", "instructions": "true", "provider": "shell"}
both_eras = pytest.mark.parametrize("era", ERAS[1:])


@pytest.mark.parametrize("era", ERAS)
def test_the_catalogue_is_three_plain_tools_and_five_resources(solar, era):
    client = solar.mcp(era=era, handshake=False)
    assert "task.create" in client.handshake()["result"]["instructions"]
    listing = client.request("tools/list")["result"]
    tools = {tool["name"]: tool for tool in listing["tools"]}
    assert {name: tool["annotations"]["readOnlyHint"] for name, tool in tools.items()} == {
        "solar_search": True,
        "solar_docs": True,
        "solar_execute": False,
    }
    assert len(json.dumps(listing["tools"], separators=(",", ":"))) <= 6000
    assert (listing.get("ttlMs"), listing.get("cacheScope")) == ((60000, "private") if era == MODERN else (None, None))
    for tool in tools.values():
        schema = tool["inputSchema"]
        assert (schema["type"], schema["additionalProperties"]) == ("object", False)
        assert not any(word in json.dumps(schema) for word in ("oneOf", "anyOf", "$ref"))
        for field in schema["properties"].values():
            assert "type" in field
            assert all(
                str(field[bound]) in field["description"] for bound in ("maximum", "maxLength") if bound in field
            )

    uris = [resource["uri"] for resource in client.request("resources/list")["result"]["resources"]]
    assert uris == [f"solar://{name}" for name in ("health", "tasks", "index", "delegations", "gate")]
    for uri in uris:
        contents = json.loads(client.request("resources/read", {"uri": uri})["result"]["contents"][0]["text"])
        assert contents.keys() == client.search(scope="resources", uri=uri)["contents"].keys()
    missing = client.request("resources/read", {"uri": "solar://nothing"})["error"]["code"]
    assert missing == (-32602 if era == "2026-07-28" else -32002)
    assert "zzmethod" not in str(client.request("zzmethod")["error"])
    assert client.request("tools/list", {"cursor": "junk"})["error"]["code"] == -32602


@pytest.mark.full
def test_the_examples_in_the_tool_list_work_as_they_are_written(solar):
    solar.worker()
    client = solar.mcp()
    descriptions = " ".join(tool["description"] for tool in client.request("tools/list")["result"]["tools"])

    def example(start, task=None):
        text = descriptions[descriptions.index(start) :]
        if task:
            text = text.replace(":ID", f':"{task["task_id"]}"').replace(":ROW_VERSION", f":{task['row_version']}")
        return json.JSONDecoder().raw_decode(text)[0]

    commit(solar.workspace)
    create = example('{"operation":"task.create"')
    create["arguments"] |= {"instructions": "echo found", "provider": "shell"}
    task = client.tool("solar_execute", create)["data"]
    client.tool("solar_execute", example('{"operation":"task.authorize_run"', task))
    assert client.tool("solar_search", example('{"scope":"tasks"', task))["data"]["result"]["text"] == "found\n"


def test_a_model_finds_the_task_operations_first_and_may_say_ask_true(solar):
    client = solar.mcp()
    names = [listed["name"] for listed in client.search(scope="operations")["operations"]]
    assert {"task.create", "task.reply", "task.land", "task.wait", "inbox"} <= set(names[:20])
    assert client.view(client.queue(provider="claude", ask=True))["profile"] == "ask_readonly_v1"
    assert client.view(client.queue(provider="claude", ask=False))["profile"] == "unrestricted"


def test_every_listed_operation_has_a_contract(solar):
    client = solar.mcp()
    for listed in client.search(scope="operations")["operations"]:
        contract = client.tool("solar_docs", {"id": f"operation:{listed['name']}"})["data"]
        assert (contract["summary"], contract["input_schema"]["additionalProperties"]) == (listed["summary"], False)
    assert client.search(scope="operations", query="cancel task")["operations"][0]["name"] == "task.cancel"
    assert client.tool("solar_docs", {"id": "operation:approval.grant"})["error"]["code"] == "unknown_operation"


def test_old_tool_names_execute_nothing_and_unknown_ones_are_not_repeated(solar):
    client = solar.mcp()
    assert len(REPLACEMENTS) == 9
    for name in REPLACEMENTS:
        envelope = client.tool(name, TASK)
        assert (envelope["error"]["code"], envelope["data"]["executed"]) == ("tool_renamed", False)
    assert client.tool("solar_task_create", {})["data"]["replacement"] == {
        "tool": "solar_execute",
        "operation": "task.create",
    }
    assert client.tool("solar_docs", {"id": envelope["data"]["migration"].partition("id=")[2]})["ok"]
    assert client.search(scope="tasks")["count"] == 0
    reply = client.request("tools/call", {"name": "canary", "arguments": {}})
    assert reply["error"]["message"] == "Unknown tool"
    assert "canary" not in str(reply) + str(client.search(scope="resources", uri="solar://gate"))


def test_client_habits_are_accepted_and_do_not_change_a_calls_identity(solar):
    client = solar.mcp()
    key = client.ok("operation.new")["operation_id"]
    arguments = TASK | {"instructions": '{"looks": "like JSON"}'}
    first = client.ok(
        "task.create", json.dumps(arguments), operation_id=key, wait_for_previous=True, recover_only="false"
    )
    assert client.ok("task.create", arguments, operation_id=key) == first
    assert client.view(first, "instructions")["instructions"] == '{"looks": "like JSON"}'
    assert client.search(scope="tasks", limit="5", query=None, wait_for_previous=False)["count"] == 1
    for unused in ({"uri": "solar://gate"}, {"view": "result"}, {"task_id": first["task_id"], "limit": 1}, {"x": 1}):
        assert client.tool("solar_search", {"scope": "tasks"} | unused)["error"]["code"] == "invalid_arguments"
    assert client.execute("task.create", TASK, operation_id="1234")["error"]["hint"].startswith("operation_id: ")


@both_eras
def test_a_plain_call_is_answered_in_the_shape_that_the_sdk_gives_any_other(solar, era):
    client = solar.mcp(era=era)
    call = {"name": "solar_search", "arguments": {"scope": "resources"}}
    plain, other = (client.request("tools/call", call | extra)["result"] for extra in ({}, {"extra": 1}))
    for result in (plain, other):
        del result["content"], result["structuredContent"]["trace_id"]
    assert plain == other


@both_eras
@pytest.mark.parametrize(
    "answer",
    [
        {"action": "accept", "content": {}},
        {"action": "accept", "content": {"approve": "true"}},
        {"action": "accept", "content": {"approve": 1}},
        {"action": "decline", "content": {"approve": True}},
        {"action": "cancel"},
    ],
)
@pytest.mark.full
def test_anything_but_an_exact_yes_leaves_the_request_to_the_operator(solar, era, answer):
    client = solar.mcp(era=era)
    client.form_answer = answer
    task = client.queue()
    envelope = client.execute("task.authorize_run", ref(task))
    assert envelope["error"]["code"] == "approval_declined"
    assert client.forms[0]["requestedSchema"]["required"] == ["approve"]
    assert (
        client.execute("task.authorize_run", ref(task), **envelope["recovery"])["error"]["code"] == "approval_pending"
    )
    assert client.view(task)["awaiting_approval"]


@both_eras
def test_a_client_without_forms_is_sent_to_the_terminal(solar, era):
    client = solar.mcp(era=era, forms=False)
    envelope = client.execute("task.authorize_run", ref(client.queue()))
    assert envelope["error"]["code"] == "approval_required"
    assert f"approve {envelope['recovery']['approval_id'][:8]}" in envelope["error"]["hint"]


@pytest.mark.full
def test_a_client_that_gives_up_after_a_minute_is_told_of_the_approval_before_then(solar):
    calls = []
    for name in ("claude-code", "cursor-vscode"):
        client = solar.mcp(handshake=False)
        client.handshake(name)
        calls.append((client, client.start("task.authorize_run", ref(client.queue())), client.read()))
    (patient, patient_call, form), (cursor, cursor_call, _) = calls
    assert cursor.read(seconds=58)["method"] == "notifications/cancelled"
    envelope = cursor.reply_to(cursor_call)["result"]["structuredContent"]
    assert (envelope["error"]["code"], "approval_id" in envelope["recovery"]) == ("approval_required", True)
    patient.write({"id": form["id"], "result": YES})
    assert patient.reply_to(patient_call)["result"]["structuredContent"]["ok"]


def test_an_invented_request_state_grants_nothing(solar):
    client = solar.mcp(era=MODERN)
    task = client.queue()
    call = {"operation": "task.authorize_run", "arguments": ref(task)}
    envelope = client.tool("solar_execute", call, requestState="invented", inputResponses={"consent": YES})
    assert envelope["error"]["code"] == "approval_unknown"
    assert client.view(task)["awaiting_approval"]


def test_a_long_wait_and_an_open_form_delay_no_other_call(solar):
    client = solar.mcp()
    waiting = client.start("task.wait", {"task_id": (task := client.authorized())["task_id"], "timeout_seconds": 90})
    client.form_answer = None
    call = {"operation": "task.authorize_run", "arguments": ref(client.queue())}
    asking = client.send("tools/call", {"name": "solar_execute", "arguments": call, "_meta": {"progressToken": "p"}})
    form = client.read()
    assert form["params"]["_meta"]["progressToken"] == "p"

    assert client.request("ping")["result"] == {}
    assert client.search(scope="tasks")["count"] == 2
    assert client.unclaimed == []
    client.ok("task.cancel", ref(task))
    assert client.reply_to(waiting)["result"]["structuredContent"]["data"]["status"] == "cancelled"
    client.write({"id": form["id"], "result": YES})
    assert client.reply_to(asking)["result"]["structuredContent"]["ok"]


@both_eras
@pytest.mark.full
def test_a_wait_reports_progress_and_a_cancelled_one_gets_no_reply(solar, era):
    client = solar.mcp(era=era)
    task = client.authorized()
    call = {"scope": "tasks", "task_id": task["task_id"], "wait_seconds": 90}
    waiting = client.send("tools/call", {"name": "solar_search", "arguments": call, "_meta": {"progressToken": 5}})
    first, second = client.read()["params"], client.read()["params"]
    assert (first["progressToken"], first["progress"] < second["progress"]) == (5, True)
    client.write({"method": "notifications/cancelled", "params": {"requestId": waiting}})
    client.ok("task.cancel", ref(task))
    decisions = client.search(scope="resources", uri="solar://gate")["contents"]["decisions"]
    assert [entry["outcome"] for entry in decisions if entry["operation"] == "task.wait"] == ["cancelled"]
    assert not any(message.get("id") == waiting for message in client.unclaimed)


def test_cancelling_a_call_closes_its_form_and_a_late_yes_counts_for_nothing(solar):
    client = solar.mcp()
    task = client.queue()
    asking = client.start("task.authorize_run", ref(task))
    form = client.read()
    client.write({"method": "notifications/cancelled", "params": {"requestId": asking}})
    assert client.read()["params"]["requestId"] == form["id"]
    client.write({"id": form["id"], "result": YES})
    assert client.view(task)["awaiting_approval"]


@both_eras
def test_bad_lines_get_clear_errors_and_the_connection_lives_on(solar, era):
    client = solar.mcp(era=era)
    ping = b'{"jsonrpc":"2.0","id":"x","method":"ping","params":{"a":"%s"}}'
    id_last = b'{"method":"ping","params":{"id":1,"a":%s},"jsonrpc":"2.0","id":7}'
    for line, request_id, code, words in (
        (ping % (b"x" * (5 << 20)), "x", -32600, "longer than 4 MiB"),
        (id_last % (b'"%s"' % (b"x" * (5 << 20))), 7, -32600, "longer than 4 MiB"),
        (id_last % (b"[" * 100_000 + b"]" * 100_000), 7, -32600, "nested more than"),
        (b'{"method":"ping","params":{"a":"%s","id":1}}' % (b"x" * (5 << 20)), None, -32600, "longer than 4 MiB"),
        (b"{not json", None, -32700, "not valid JSON"),
        (ping % b"\xff\xfe", "x", -32700, "not valid UTF-8"),
        (ping % rb"\ud83d", "x", -32700, "not valid JSON"),
        (b"[1, 2]", None, -32600, "not a JSON-RPC"),
        (b'{"jsonrpc":"2.0","id":true,"method":"ping"}', None, -32600, "not a JSON-RPC"),
    ):
        client.write_bytes(line + b"\r\n\n")
        reply = client.read()
        assert (reply["id"], reply["error"]["code"], words in reply["error"]["message"]) == (request_id, code, True)
        assert client.queue()["status"] == "queued"


NOISY = """
import subprocess
from gateway.cli.main import main
from gateway.pipeline.pipeline import Pipeline
quiet = Pipeline.call
async def noisy(self, request):
    print("from a library", flush=True)
    subprocess.run("echo from a child; cat", shell=True)
    return await quiet(self, request)
Pipeline.call = noisy
main()
"""


def test_stray_output_never_reaches_the_client_and_a_child_gets_no_input(solar):
    (script := solar.root / "noisy").write_text(f"#!{sys.executable}\n{NOISY}")
    script.chmod(0o755)
    client = solar.mcp(program=script, stderr=subprocess.PIPE)
    calls = [client.start("task.list") for _ in range(3)]
    assert all(client.reply_to(call)["result"]["structuredContent"]["ok"] for call in calls)
    stdout, stderr = client.process.communicate()
    assert (stdout, stderr) == (b"", b"from a library\nfrom a child\n" * 3)


@pytest.mark.parametrize("how", ["close", signal.SIGINT, signal.SIGTERM])
@pytest.mark.full
def test_the_server_leaves_promptly_during_a_wait_with_the_task_untouched(solar, how):
    client = solar.mcp(stderr=subprocess.PIPE)
    task = client.authorized()
    client.start("task.wait", {"task_id": task["task_id"], "timeout_seconds": 60})
    client.request("ping")
    client.process.stdin.close() if how == "close" else client.process.send_signal(how)
    assert client.process.wait(2) == 0
    assert client.process.stderr.read() == b""
    assert solar.sql("SELECT status, row_version FROM tasks") == [("queued", task["row_version"])]


def test_a_locked_database_delays_neither_the_handshake_nor_the_exit(solar):
    solar.cli("status")
    with closing(sqlite3.connect(solar.home / "state.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        client = solar.mcp()
        client.start("task.create", TASK)
        assert client.search(scope="tasks")["count"] == 0
        client.process.terminate()
        assert client.process.wait(2) == 0
    assert solar.sql("SELECT * FROM tasks") == []


def test_requests_can_come_from_a_file_and_replies_go_to_one(solar):
    meta = {"io.modelcontextprotocol/protocolVersion": MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": "solar_execute", "arguments": {"operation": "task.create", "arguments": TASK}, "_meta": meta}
    (solar.root / "in").write_text(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}))
    with (solar.root / "in").open() as requests, (solar.root / "out").open("w") as replies:
        assert solar.spawn("mcp", stdin=requests, stdout=replies).wait(30) == 0
        assert os.get_blocking(replies.fileno())
    assert json.loads((solar.root / "out").read_text())["result"]["structuredContent"]["ok"]


def test_a_client_that_reads_late_loses_no_reply(solar):
    client = solar.mcp()
    task = client.queue("x" * 20_000)
    calls = [client.start("task.get", {"task_id": task["task_id"], "view": "instructions"}) for _ in range(300)]
    assert all(client.reply_to(call)["result"]["structuredContent"]["ok"] for call in calls)
