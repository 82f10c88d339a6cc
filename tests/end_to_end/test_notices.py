"""Notices on every channel, with a real worker and the real Apprise."""

import json
import os
import signal

import pytest

from tests.support.installation import eventually
from tests.support.notice_receivers import SECRET, Program, Webhook, set_addresses

pytestmark = pytest.mark.full


@pytest.fixture
def program(solar):
    program = Program(solar.root / "bin" / "tell")
    solar.configure(program.setting)
    return program


@pytest.fixture
def webhook():
    with Webhook().serving() as serving:
        yield serving


def finding(solar):
    checks = json.loads(solar.cli("--json", "doctor").stdout)["data"]["checks"]
    assert SECRET not in str(checks)
    return next((check["state"], check["detail"]) for check in checks if check["check"] == "notices")


def test_failing_channels_hold_up_no_other_and_the_addresses_stay_secret(solar, program, webhook, telegram):
    program.behave("import time; time.sleep(20)")
    telegram.install(solar.home)
    set_addresses(solar.home, f"nosuch://{SECRET}, {webhook.address}")
    client = solar.mcp()
    task = client.authorized("env; exit 3", title="Tidy up")
    solar.worker()
    assert SECRET not in client.wait(task)["result"]["text"]
    for receiver in (webhook, telegram):
        eventually(lambda receiver=receiver: len(receiver.texts) == 3)
        assert all(words in receiver.texts[-1] for words in ('"Tidy up" failed', f"task show {task['task_id'][:8]}"))
    (call,) = program.calls
    os.kill(call["pid"], signal.SIGKILL)
    program.behave("")
    state, detail = finding(solar)
    assert (state, "notify_command" in detail, "address 2 (json)" in detail) == ("problem", True, True)
    assert "address 1 (nosuch): Apprise does not accept it" in detail
    assert SECRET not in f"{solar.worker_log()} {call}"
    assert not any(SECRET.encode() in path.read_bytes() for path in solar.home.glob("state.sqlite*"))


def test_a_worker_that_is_killed_while_it_sends_does_not_send_that_notice_again(solar, program):
    program.behave("os.kill(os.getppid(), 9)")
    worker, client = solar.worker(), solar.mcp()
    client.queue(title="first")
    assert worker.wait(30) == -signal.SIGKILL
    program.behave("")
    client.queue(title="second")
    solar.worker()
    eventually(lambda: "second" in program.texts[-1])
    assert ["first" in text for text in program.texts] == [True, False]


def test_a_running_worker_follows_both_files_and_a_mistake_in_one_loses_nothing(solar, webhook):
    notifier = Program(solar.root / "bin" / "notify-send")
    Program(solar.root / "bin" / "osascript").path.write_text(notifier.path.read_text())
    solar.worker(environment={"PATH": f"{notifier.path.parent}:/usr/bin:/bin", "DISPLAY": ":99"})
    client = solar.mcp()
    client.queue(title="first")
    eventually(lambda: notifier.calls)
    assert finding(solar) == ("ok", "notices go to the desktop")
    secrets = set_addresses(solar.home, webhook.address)
    client.queue(title="second")
    eventually(lambda: webhook.texts)
    secrets.chmod(0o644)
    eventually(lambda: "AppriseNotices is held up" in solar.worker_log())
    client.queue(title="third")
    eventually(lambda: len(notifier.calls) == 3)
    secrets.chmod(0o600)
    eventually(lambda: len(webhook.texts) == 2)
    assert [text.split('"')[1] for text in webhook.texts] == ["second", "third"]


def test_a_restore_does_not_send_again_what_was_sent_after_the_backup(solar, program):
    worker = solar.worker()
    eventually(lambda: solar.sql("SELECT 1 FROM notice_channels"))
    worker.terminate()
    worker.wait()
    solar.mcp().queue()
    assert solar.cli("backup", backup := solar.root / "backup.sqlite").returncode == 0
    assert solar.at_terminal("restore", backup, answer="y")[0] == 0
    assert solar.sql("SELECT state FROM notice_deliveries") == [("skipped",)]


def test_notify_test_tries_every_channel_and_says_how_each_fared(solar, program, webhook, telegram):
    telegram.install(solar.home)
    set_addresses(solar.home, webhook.address)
    done = solar.cli("notify", "test")
    assert (done.returncode, done.stdout.count("Sent to"), "none is running" in done.stdout) == (0, 3, True)
    assert program.texts == webhook.texts == telegram.texts == ["This is a test notice from Solar."]
    webhook.statuses.append(401)
    done = solar.cli("--json", "notify", "test")
    problems = [channel["problem"] for channel in json.loads(done.stdout)["data"]["channels"]]
    assert (done.returncode, problems) == (1, ["Its server answered with HTTP status 401.", None, None])
    assert SECRET not in done.stdout + done.stderr


def test_notify_test_with_no_channel_says_how_to_set_one_up(solar):
    done = solar.cli("notify", "test", environment={"PATH": str(solar.root)})
    assert (done.returncode, "No channel for notices is set up. Set notify_command" in done.stderr) == (1, True)


def test_doctor_finds_an_address_that_apprise_refuses_before_anything_is_sent(solar, webhook):
    set_addresses(solar.home, f"{webhook.address}, slack://{SECRET}")
    assert finding(solar) == ("problem", "SOLAR_NOTIFY_URLS address 2 (slack) is not valid.")
    assert SECRET not in solar.cli("doctor").stderr
    set_addresses(solar.home, webhook.address)
    assert (finding(solar)[0], webhook.texts) == ("ok", [])
