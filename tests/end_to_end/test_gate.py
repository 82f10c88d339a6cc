"""Telegram, approvals and actions, with real processes and the real library against a Bot API on loopback."""

import json
import os
import pty
import re
import subprocess
import sys
import time

import pytest

from tests.support.actions import register, write_mandate
from tests.support.bot_api import BROKEN, CONFLICT, GROUP, OWNER, SECRET, STRANGER, TOKEN
from tests.support.installation import eventually, is_alive
from tests.support.raw_client import MODERN, YES

HELLO = {"chat_id": str(OWNER), "text": "hello"}


def component(solar):
    return next(part for part in solar.data("status")["health"]["components"] if part["component"] == "telegram")


@pytest.mark.full
def test_a_task_waits_and_a_tap_runs_it_across_a_restart_of_the_worker(solar, telegram):
    telegram.install(solar.home)
    first = solar.worker()
    client = solar.mcp(forms=False)
    task = client.queue("echo once >>ran", title="Tidy up")
    (prompt,) = eventually(lambda: telegram.prompts)
    assert all(words in prompt["text"] for words in ("Tidy up", "echo once >>ran", "Enforced by: nothing"))
    eventually(lambda: solar.sql("SELECT state FROM outbox") == [("delivered",)])
    first.kill()
    first.wait()

    telegram.tap(prompt, "Approve")
    assert client.view(task)["awaiting_approval"]
    second = solar.worker()
    eventually(lambda: '"Tidy up" completed.' in telegram.texts[-1])
    assert (client.wait(task)["status"], (solar.workspace / "ran").read_text()) == ("completed", "once\n")
    assert (telegram.prompts, f"Approved by User{OWNER}" in prompt["text"], len(telegram.texts)) == ([], True, 3)
    second.terminate()
    assert second.wait(2) == 0


@pytest.mark.full
def test_two_gateways_that_race_for_an_approval_send_one_message(solar, telegram):
    telegram.install(solar.home)
    clients = [solar.mcp(forms=False), solar.mcp(era=MODERN)]
    approval_id = clients[0].execute("telegram.send", HELLO)["recovery"]["approval_id"]
    call = {"operation": "telegram.send", "arguments": HELLO}
    forged = clients[1].tool("solar_execute", call, requestState=approval_id, inputResponses={"consent": YES})
    assert forged["error"]["code"] == "approval_unknown"
    assert solar.at_terminal("approve", approval_id[:8], answer="y")[0] == 0
    calls = [(it, it.start("telegram.send", HELLO, approval_id=approval_id)) for _ in range(4) for it in clients]
    errors = [client.reply_to(key)["result"]["structuredContent"]["error"] for client, key in calls]
    assert sorted(error["code"] if error else "" for error in errors) == ["", *["approval_consumed"] * 7]
    assert telegram.texts == ["hello"]


@pytest.mark.full
def test_beside_three_gateways_only_the_worker_polls_and_a_conflict_degrades_health(solar, telegram):
    telegram.install(solar.home)
    for client in [solar.mcp() for _ in range(3)]:
        client.ok("telegram.send", HELLO)
    assert telegram.times("getUpdates") == []
    telegram.faults["getUpdates"] += [CONFLICT] * 20
    telegram.faults["sendMessage"].append(BROKEN)
    solar.worker()
    client.queue()
    eventually(lambda: telegram.prompts and len(telegram.times("getUpdates")) == 3)
    first, second, third = telegram.times("getUpdates")
    assert (second - first >= 1, third - second >= 2, component(solar)["state"]) == (True, True, "degraded")
    assert SECRET not in solar.worker_log() + solar.cli("status").stdout


@pytest.mark.full
def test_a_running_worker_follows_the_secrets_file(solar, telegram):
    solar.worker()
    client = solar.mcp()
    client.queue(title="before")
    eventually(lambda: solar.sql("SELECT state FROM outbox") == [("skipped",)])
    path = telegram.install(solar.home)
    client.queue(title="first")
    eventually(lambda: telegram.prompts)
    path.chmod(0o644)
    client.queue(title="second")
    eventually(lambda: "chmod 600" in solar.worker_log())
    assert (len(telegram.prompts), component(solar)["state"]) == (1, "problem")
    telegram.token = "123456:rotated"
    telegram.install(solar.home)
    eventually(lambda: len(telegram.prompts) == 2)
    telegram.tap(telegram.prompts[0], "Approve")
    eventually(lambda: '"first" completed.' in telegram.texts[-1])
    assert "before" not in "".join(telegram.texts)


@pytest.mark.parametrize(("chat", "users"), [(OWNER, None), (GROUP, str(OWNER))])
def test_setup_hides_the_token_and_takes_the_chat_that_sends_the_code(solar, telegram, chat, users):
    path = telegram.install(solar.home, BOT_TOKEN=None, CHAT_ID=None)
    ours, theirs = pty.openpty()
    # A session of its own, or the prompt would go to the terminal that runs the tests.
    process = solar.spawn("telegram", "setup", stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True)
    os.close(theirs)
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        screen = b""
        while b"not shown" not in screen:
            screen += terminal.read(1024)
        terminal.write(f"{TOKEN}\n".encode())
        while b"Waiting" not in screen:
            screen += terminal.read(1024)
        telegram.say("/start", user=STRANGER, chat=STRANGER)
        telegram.say(f"/start {re.search(rb'start=([0-9a-f]+)', screen)[1].decode()}", chat=chat)
        while b"Saved in" not in screen:
            screen += terminal.read(1024)
        assert process.wait(10) == 0
    stored = dict(line.removeprefix("TELEGRAM_").split("=") for line in path.read_text().splitlines())
    assert (stored["BOT_TOKEN"], stored["CHAT_ID"], stored.get("ALLOWED_USER_IDS")) == (TOKEN, str(chat), users)
    assert (SECRET.encode() in screen, path.stat().st_mode & 0o777, len(telegram.texts)) == (False, 0o600, 1)


def test_setup_saves_nothing_unless_the_token_and_the_chat_work(solar, telegram):
    def setup(token, chat):
        arguments = "--json", "telegram", "setup", "--server", telegram.url, f"--chat-id={chat}"
        return json.loads(solar.cli(*arguments, input=f"{token}\r\n".encode()).stdout)

    assert "does not know" in setup("1:wrong", OWNER)["error"]["hint"]
    assert "cannot write to this chat" in setup(TOKEN, 5)["error"]["hint"]
    assert not (solar.home / "secrets").exists()
    assert setup(TOKEN, OWNER)["data"]["bot"] == "@made_up_bot"


@pytest.mark.full
def test_the_operator_lists_and_revokes_from_the_command_line(solar):
    task = solar.mcp().authorized(title="Nightly")
    assert re.search(rf"{task['task_id'][:8]} +granted .*Nightly", solar.cli("approvals").stdout)
    assert "waits for consent again" in solar.cli("revoke", task["task_id"][:8]).stdout
    assert solar.cli("revoke", task["task_id"][:8]).returncode == 5


@pytest.mark.full
def test_cancelling_a_call_or_closing_the_client_ends_its_action(solar):
    os.mkfifo(pids := solar.workspace / "pids")
    register(solar.home, "sleep 60 & echo $! >pids; wait")
    write_mandate(solar.workspace)
    client, sync = solar.mcp(), {"skill": "mirror", "action": "sync"}
    request_id, pid = client.start("action.run", sync), pids.read_text()
    client.write({"method": "notifications/cancelled", "params": {"requestId": request_id}})
    eventually(lambda: not is_alive(pid))
    _, pid = client.start("action.run", sync), pids.read_text()
    closed_at = time.monotonic()
    client.process.stdin.close()
    client.process.wait(10)
    assert (time.monotonic() - closed_at < 2, is_alive(pid)) == (True, False)
    assert re.search(r"nightly +active +2099-12-31 +\d +allows status, sync", solar.cli("mandate", "list").stdout)


def test_no_process_loads_the_telegram_library_until_it_is_used():
    modules = "gateway.mcp.server, gateway.cli.status, worker.supervisor"
    script = f"import sys, {modules}; print(sorted({{'telegram', 'httpx', 'yaml', 'dotenv'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, check=True).stdout == b"[]\n"
