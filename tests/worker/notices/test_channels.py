"""The channels besides Telegram, one step at a time, with real programs and the real Apprise."""

import html
import sys

import anyio
import pytest

from shared.base import limits
from shared.base.clock import DAY, MINUTE
from shared.git.diffs import DiffSize
from shared.installation import notice_channels
from shared.installation.config import Config
from shared.installation.notice_channels import DESKTOP_VARIABLES, ChannelKind
from shared.records import deliveries, outbox, restores, retention
from shared.records.outbox import NoticeKind
from shared.tasks.endings import BranchChanges, Ending, Outcome, RunReport, Verdict
from shared.tasks.runs import runs
from shared.telegram import connection_state
from tests.support.installation import eventually, is_alive
from tests.support.notice_receivers import REPLY_LOST, SECRET, Program, Webhook, set_addresses
from tests.support.raw_client import ref
from worker.notices import senders
from worker.notices.channel_delivery import ChannelDelivery

pytestmark = pytest.mark.anyio

AWKWARD = '--help <b>bold</b> & \\074i> "; do shell script "id" $(id) é'


class Channel:
    def __init__(self, store, channel):
        self.store = store
        self.channel = channel
        self.run_once = ChannelDelivery(store, channel).run_once

    async def deliver(self):
        """Do everything that is due."""
        while (due := await self.run_once()) is not None and due <= self.store.now():
            pass

    async def states(self):
        rows = await self.store.read(deliveries.DELIVERIES.all, "ORDER BY notice_id")
        return [row.state for row in rows]


async def register(store, channels, since=0):
    await store.write(deliveries.register, tuple(ChannelKind), channels, since)
    return Channel(store, channels[0]) if channels else None


async def post(store, *texts):
    for text in texts:
        await store.write(outbox.post, NoticeKind.SPEND_ALERT, None, text)


@pytest.fixture(autouse=True)
def no_desktop_or_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    for name in DESKTOP_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / "bin" / "tell")


@pytest.fixture
async def command(store, home, program):
    home.make()
    return await register(store, notice_channels.on_this_machine(home, Config(notify_command=(str(program.path),))))


async def test_the_notice_of_an_ending_has_the_verdict_size_cost_and_next_command(gateway, store, command, program):
    task, claim = await gateway.active(title="Mend it", notify_when=["completed"])
    changes = BranchChanges("solar/x", "/copy", "a", "b", "", size=DiffSize(2, 14, 3))
    report = RunReport(verdict=Verdict.PASSED, worktree=changes, cost_nanodollars=410_000_000)
    await store.write(runs.finish, claim, Ending(Outcome.COMPLETED, report, "private"))
    await command.deliver()
    ending = program.notices[-1]
    assert (ending["kind"], ending["task_id"], ending["verdict"]) == ("task_completed", task["task_id"], "passed")
    assert (list(ending["size"].values()), ending["cost_usd"]) == ([2, 14, 3], 0.41)
    assert ending["next_command"].endswith(task["task_id"][:8])
    assert ending["text"].endswith(f"Verdict: passed, +14 -3, $0.41.\nNext: {ending['next_command']}")
    assert "private" not in str(program.notices)


async def test_a_wait_names_the_command_that_ends_it_and_not_the_content(gateway, command, program):
    task = await gateway.create(queue=True, instructions="echo private")
    await command.deliver()
    (text,) = program.texts
    assert (text.endswith(f"approve {task['task_id'][:8]}"), "private" in text) == (True, False)


@pytest.mark.parametrize(("answer", "at_once", "in_the_end"), [(True, 0, 0), (False, 1, 1), (None, 0, 1)])
async def test_a_call_is_told_of_only_once_its_form_has_failed(
    gateway, store, command, program, clock, answer, at_once, in_the_end
):
    async def form(_):
        await store.write(connection_state.mark_unconfigured, store.now())
        await command.deliver()
        assert program.calls == []
        return answer

    await gateway.call("async_execution.propose", {"global_capacity": 5}, show_form=form, has_forms=True)
    await command.deliver()
    assert len(program.calls) == at_once
    clock.ahead = limits.FORM_LIFE
    await command.deliver()
    assert len(program.calls) == in_the_end


async def test_notices_wait_in_order_while_the_program_cannot_start(store, command, program, clock):
    program.path.unlink()
    await post(store, "first", "second")
    for _ in range(12):
        await command.deliver()
        clock.ahead += MINUTE
    assert await command.states() == ["retrying", "pending"]
    program.behave("")
    await command.deliver()
    assert program.texts == ["first", "second"]


@pytest.mark.full
async def test_a_notice_that_is_refused_ten_times_is_given_up_for_the_next(store, command, program, clock):
    program.behave("sys.exit('bad' in json.loads(call['input'])['text'])")
    await post(store, "bad", "good")
    for _ in range(12):
        await command.deliver()
        clock.ahead += MINUTE
    assert (program.texts, await command.states()) == ([*["bad"] * 10, "good"], ["failed", "delivered"])


@pytest.mark.full
@pytest.mark.parametrize("then", ["import time; time.sleep(60)", "os.kill(os.getpid(), 9)"])
async def test_a_program_that_hangs_or_dies_is_not_told_again(store, command, program, clock, monkeypatch, then):
    monkeypatch.setattr(senders, "SEND_SECONDS", 2)
    program.behave(then)
    await post(store, "once")
    await command.deliver()
    clock.ahead = DAY
    await command.deliver()
    (call,) = program.calls
    assert (await command.states(), is_alive(call["pid"])) == (["unknown"], False)


@pytest.mark.parametrize("size", [1, 200_000])
async def test_a_program_need_not_read_its_input(store, home, size):
    home.make()
    channel = await register(store, notice_channels.on_this_machine(home, Config(notify_command=("true",))))
    await post(store, *["x" * size] * 5)
    await channel.deliver()
    assert await channel.states() == ["delivered"] * 5


async def test_an_attempt_ends_though_the_worker_is_stopping(store, command, program):
    program.behave("import time; time.sleep(0.2)")
    await post(store, "last words")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(command.run_once)
        await anyio.to_thread.run_sync(eventually, lambda: program.calls)
        tasks.cancel_scope.cancel()
    assert await command.states() == ["delivered"]


async def test_two_workers_with_one_channel_send_each_notice_once(store, command, program):
    await post(store, *"abcd")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(command.deliver)
        tasks.start_soon(Channel(store, command.channel).deliver)
    assert sorted(program.texts) == [*"abcd"]


async def test_a_channel_gets_only_the_notices_from_while_it_was_set_up(store, command, program):
    await post(store, "unsent")
    await register(store, [])
    await post(store, "between")
    set_up_at = store.now()
    await post(store, "since")
    await register(store, [command.channel], set_up_at)
    await command.deliver()
    assert (program.texts, await command.states()) == (["since"], ["skipped", "delivered"])


async def test_a_restore_pauses_notices_and_housekeeping_removes_them(store, command, program):
    await store.write(restores.record_restore)
    await post(store, "alert")
    await command.deliver()
    assert program.calls == []
    await store.write(restores.resume)
    await command.deliver()
    await store.write(retention.prune, 0, store.now() + 31 * DAY)
    assert (program.texts, await command.states()) == (["alert"], [])


async def test_a_spend_alert_shows_how_it_stands_on_the_channel(ledger, store, command, program):
    async def delivery():
        (event,) = (await ledger.ok("list_alert_events"))["events"]
        still_open = (await ledger.ok("list_open_alert_deliveries"))["events"]
        return event["delivery"]["status"], [leg["channel_type"] for leg in event["delivery"]["legs"]], len(still_open)

    await ledger.rule("budget_threshold", percent=1)
    await ledger.spend(5)
    await store.write(connection_state.mark_unconfigured, store.now())
    assert await delivery() == ("pending", ["command"], 1)
    await command.deliver()
    assert await delivery() == ("delivered", ["command"], 0)


async def test_asking_for_a_notice_with_no_channel_says_so(gateway, home, program, monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    silent = await gateway.create()
    (note,) = (await gateway.create(notify_when=["completed"]))["notes"]
    assert (silent["notes"], "No channel for notices is set up" in note) == ([], True)
    assert (await gateway.ok("task.update", ref(silent) | {"notify_when": ["delivery"]}))["notes"] == [note]
    home.config.write_text(program.setting)
    assert (await gateway.create(notify_when=["completed"]))["notes"] == []


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(("platform", "name"), [("linux", "notify-send"), ("darwin", "osascript")])
async def test_a_desktop_gets_the_text_only_as_text(store, home, tmp_path, monkeypatch, platform, name):
    notifier = Program(tmp_path / "bin" / name)
    with monkeypatch.context() as patched:
        patched.setenv("PATH", str(notifier.path.parent))
        patched.setenv("DISPLAY", ":99")
        patched.setattr(sys, "platform", platform)
        channels = notice_channels.on_this_machine(home, Config())
    desktop = await register(store, channels)
    await post(store, AWKWARD)
    await desktop.deliver()
    *options, title, body = notifier.calls[0]["arguments"]
    assert (title, "shell" in str(options)) == ("Solar", False)
    if name == "osascript":
        assert body == AWKWARD
    else:
        assert (options[-1], "<" in body, html.unescape(body.replace("\\\\", "\\"))) == ("--", False, AWKWARD)
        assert "\\" not in body.replace("\\\\", "")


@pytest.mark.full
@pytest.mark.only_on("sqlite")
class TestApprise:
    @pytest.fixture
    def webhook(self):
        with Webhook().serving() as serving:
            yield serving

    async def channel(self, store, home, address):
        set_addresses(home.root, address)
        return await register(store, notice_channels.addresses(home))

    @pytest.mark.parametrize(
        ("status", "requests", "state"),
        [(429, 2, "delivered"), (503, 2, "delivered"), (502, 1, "unknown"), (REPLY_LOST, 1, "unknown")],
    )
    async def test_only_a_clear_refusal_is_tried_again(self, store, home, webhook, clock, status, requests, state):
        channel = await self.channel(store, home, webhook.address)
        webhook.statuses.append(status)
        await post(store, AWKWARD)
        await channel.deliver()
        assert SECRET not in str(await store.read(deliveries.DELIVERIES.all, ""))
        clock.ahead = DAY
        await channel.deliver()
        assert (webhook.texts, await channel.states()) == ([AWKWARD] * requests, [state])

    async def test_a_notice_waits_for_a_server_that_is_down(self, store, home, clock):
        with Webhook().serving() as webhook:
            channel = await self.channel(store, home, webhook.address)
        await post(store, "late")
        await channel.deliver()
        assert await channel.states() == ["retrying"]
        clock.ahead = MINUTE
        with webhook.serving():
            await channel.deliver()
        assert webhook.texts == ["late"]

    async def test_text_becomes_no_markup_mention_or_hidden_link(self, store, home, webhook):
        channel = await self.channel(store, home, f"{webhook.address}?format=html")
        await post(store, "<b>x</b> @everyone [safe](http://127.0.0.1) @types/node")
        await channel.deliver()
        (text,) = webhook.texts
        assert [words in text for words in ("<b>", "@everyone", "](", "@types/node")] == [False, False, False, True]
