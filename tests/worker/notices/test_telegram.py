"""The worker's side of Telegram, one step at a time, through the real library."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest

from shared.base import limits
from shared.base.clock import HOUR, MINUTE, SECOND
from shared.base.errors import Code, Refusal
from shared.processes import locks
from shared.records import outbox, restores
from shared.records.outbox import NoticeKind
from shared.telegram import connection_state, message_parts, settings
from shared.telegram.bot import connect
from tests.support.bot_api import ANSWER_LOST, BLOCKED, BROKEN, CONFLICT, GROUP, OWNER, STRANGER, error, flood
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from worker.duties.telegram import Telegram
from worker.notices.telegram import messages, pace
from worker.notices.telegram.connection import BotConnection, SettingsChanged
from worker.notices.telegram.delivery import Delivery
from worker.notices.telegram.replies import Replies

pytestmark = pytest.mark.anyio

HELLO = {"chat_id": str(OWNER), "text": "hello"}


class Worker:
    def __init__(self, store, home, line):
        self.store = store
        self.delivery = Delivery(store, line)
        self.listen = Replies(store, home, line).run_once

    async def deliver(self):
        """Do everything that is due."""
        while (due := await self.delivery.run_once()) is not None and due <= self.store.now():
            pass

    async def hear(self):
        await self.listen()
        await self.deliver()


@pytest.fixture
def start(telegram, store, home, monkeypatch):
    monkeypatch.setattr(pace, "CHAT_GAP_SECONDS", 0)
    monkeypatch.setattr(pace, "GROUP_GAP_SECONDS", 0)

    @asynccontextmanager
    async def started(**values):
        telegram.install(home.root, **values)
        await store.write(connection_state.mark_configured, found := settings.load(home), 0)
        async with connect(found) as bot:
            yield Worker(store, home, BotConnection(store, home, found, bot))

    return started


@pytest.fixture
async def worker(start):
    async with start() as started:
        yield started


@pytest.fixture
async def asked(gateway, worker, telegram):
    """A waiting task, and its message as it stands on the phone."""
    task = await gateway.create(queue=True)
    await worker.deliver()
    return task, dict(telegram.prompts[0])


async def post(store, text):
    return await store.write(outbox.post, NoticeKind.SPEND_ALERT, None, text)


async def notices(store):
    return await store.read(outbox.NOTICES.all, "ORDER BY id")


async def health(gateway, home):
    with locks.hold(home.worker_lock):
        found = (await gateway.ok("resource.read", {"uri": "solar://health"}))["contents"]
    return next((part["state"], part["detail"]) for part in found["components"] if part["component"] == "telegram")


async def test_a_long_notice_arrives_whole_and_as_typed_even_if_a_part_must_wait(worker, store, telegram, clock):
    text = "fix_a_b *[ <x> &" + "\N{ROCKET}" * 3000 + "x" * 5000
    telegram.faults["sendMessage"] += [None, flood(5)]
    await post(store, text)
    await worker.deliver()
    clock.ahead = 5 * SECOND
    await worker.deliver()
    assert (len(telegram.texts), "".join(telegram.texts)) == (3, text)
    assert not any("parse_mode" in given for _, given, _ in telegram.calls)


async def test_retry_after_holds_every_message_and_outlasts_a_restart(gateway, start, store, home, telegram, clock):
    telegram.faults["sendMessage"].append(flood(300))
    await post(store, "first")
    await post(store, "second")
    async with start() as worker:
        await worker.deliver()
        telegram.say("/status")
        await worker.hear()
    first, second = await notices(store)
    assert (first.state, first.attempts, second.state) == ("retrying", 1, "pending")
    assert round((first.next_attempt_at - first.last_attempt_at) / SECOND) == 300
    state, detail = await health(gateway, home)
    assert (state, "2 to send" in detail, first.last_error in detail) == ("degraded", True, True)
    async with start() as worker:
        clock.ahead = 290 * SECOND
        await worker.deliver()
        assert len(telegram.times("sendMessage")) == 1
        clock.ahead = 300 * SECOND
        await worker.deliver()
    assert telegram.texts == ["first", "second"]
    first, _ = await notices(store)
    assert (first.state, first.attempts, first.last_error, bool(first.delivered_at)) == ("delivered", 2, None, True)


async def test_an_outage_is_met_with_ever_longer_pauses_and_loses_nothing(
    gateway, worker, store, home, telegram, clock
):
    chat_not_found, unauthorized = error(400, "Bad Request: chat not found"), error(401, "Unauthorized")
    telegram.faults["sendMessage"] += [BROKEN, BLOCKED, chat_not_found, unauthorized] * 2
    await post(store, "alert")
    pauses = []
    for _ in range(8):
        await worker.deliver()
        (notice,) = await notices(store)
        pauses.append(round((notice.next_attempt_at - notice.last_attempt_at) / SECOND))
        clock.ahead += pauses[-1] * SECOND + SECOND
    await worker.deliver()
    assert (pauses, telegram.texts) == ([1, 2, 4, 8, 16, 32, 60, 60], ["alert"])
    assert (await health(gateway, home))[0] == "ok"


async def test_a_message_that_telegram_rejects_does_not_hold_up_the_rest(worker, store, telegram, clock):
    telegram.faults["sendMessage"].append(error(400, "Bad Request: text must be encoded in UTF-8"))
    await post(store, "bad")
    await post(store, "good")
    await worker.deliver()
    clock.ahead = 2 * SECOND
    await worker.deliver()
    assert [notice.state for notice in await notices(store)] == ["failed", "delivered"]


@pytest.mark.parametrize("worker_ran_before", [False, True])
async def test_only_notices_from_after_the_set_up_are_sent(store, home, telegram, worker_ran_before):
    async def deliver_once(duty):
        if isinstance(duty, Delivery):
            await duty.run_once()
            raise SettingsChanged

    loop = SimpleNamespace(keep_doing=deliver_once, forget=lambda *duties: None)
    duty = Telegram(store, home, loop, lease_seconds=60)
    await store.write(lambda tx, now: outbox.post(tx, NoticeKind.SPEND_ALERT, None, "old", now - SECOND))
    if worker_ran_before:
        await duty.run_once()
        assert (await notices(store))[0].state == "skipped"
    telegram.install(home.root)
    await post(store, "new")
    await duty.run_once()
    assert (telegram.texts, [notice.state for notice in await notices(store)]) == (["new"], ["skipped", "delivered"])


async def test_nothing_is_sent_after_a_restore_until_the_owner_resumes(worker, store, telegram):
    await store.write(restores.record_restore)
    await post(store, "alert")
    await worker.deliver()
    assert telegram.calls == []
    await store.write(restores.resume)
    await worker.deliver()
    assert telegram.texts == ["alert"]


async def test_the_whole_content_comes_before_the_buttons_and_stays_after_the_verdict(
    gateway, operator, worker, telegram
):
    task = await gateway.create(queue=True, instructions="\N{ROCKET}" * 3000 + "x" * 5000 + "\u202e")
    await worker.deliver()
    content = (await operator.ok("approval.show", {"id": task["task_id"]}))["content"]
    assert "".join(telegram.texts).endswith(content)
    assert telegram.prompts == telegram.messages[-1:]
    telegram.tap(telegram.prompts[0], "Approve")
    await worker.hear()
    assert f"{content}\n\nApproved by User{OWNER} at " in "".join(telegram.texts)
    assert (telegram.prompts, telegram.toasts, len(await gateway.claim())) == ([], ["Approved."], 1)


async def test_content_too_long_to_show_gets_no_button(gateway, worker, telegram):
    await gateway.create(queue=True, instructions="x" * 40_000)
    await worker.deliver()
    (text,) = telegram.texts
    assert (telegram.prompts, "too long to show" in text, message_parts.units(text) < 300) == ([], True, True)


async def test_a_button_holds_only_a_short_random_id(asked):
    task, message = asked
    for button in message["reply_markup"]["inline_keyboard"][0]:
        data = button["callback_data"]
        assert (len(data), task["task_id"][:8] in data, task["digest"][:8] in data) == (25, False, False)


async def test_a_denial_returns_the_task_to_draft_and_a_second_tap_changes_nothing(gateway, worker, telegram, asked):
    task, message = asked
    telegram.tap(message, "Deny")
    telegram.tap(message, "Approve")
    await worker.hear()
    assert "Denied by" in telegram.texts[0]
    await gateway.ok("task.approve", ref(await gateway.view(task)))
    telegram.tap(message, "Approve")
    await worker.hear()
    assert telegram.toasts == ["Denied.", "This is no longer open.", "This is no longer open."]
    assert (await gateway.view(task))["awaiting_approval"]


@pytest.mark.parametrize("change", [{"instructions": "evil"}, {}])
async def test_a_stale_tap_changes_nothing(gateway, worker, telegram, asked, change):
    task, message = asked
    draft = await gateway.ok("task.update" if change else "task.return_to_draft", ref(task) | change)
    queued = await gateway.ok("task.approve", ref(draft))
    telegram.tap(message, "Approve")
    await worker.hear()
    assert (await gateway.view(task))["row_version"] == queued["row_version"]
    assert "Not decided" in telegram.texts[0]
    telegram.tap(*telegram.prompts, "Approve")
    await worker.hear()
    assert len(await gateway.claim()) == 1


async def test_another_users_tap_or_an_invented_one_changes_nothing(gateway, worker, telegram, asked):
    task, message = asked
    telegram.tap(message, "Approve", user=STRANGER)
    telegram.tap(message | {"chat": {"id": GROUP, "type": "supergroup"}}, "Approve")
    telegram.tap(message, "Approve", data=f"y{task['task_id']}")
    await worker.hear()
    assert ((await gateway.view(task))["row_version"], telegram.prompts) == (task["row_version"], [message])
    decisions = (await gateway.ok("audit.list"))["decisions"]
    assert (f"telegram:{STRANGER}", False) in [(it["actor"], it["allowed"]) for it in decisions]


async def test_in_a_group_only_listed_users_decide_and_with_none_the_content_stays_home(gateway, start, telegram):
    async with start(CHAT_ID=GROUP) as worker:
        await gateway.create(queue=True, instructions="echo private")
        await worker.deliver()
    assert (telegram.prompts, "private" in telegram.texts[0], "solar approve" in telegram.texts[0]) == ([], False, True)
    async with start(CHAT_ID=GROUP, ALLOWED_USER_IDS="7,8") as worker:
        await gateway.create(queue=True)
        await worker.deliver()
        for user in (OWNER, 8):
            telegram.tap(*telegram.prompts, "Approve", user=user)
        await worker.hear()
    assert telegram.toasts == ["You may not decide this.", "Approved."]


async def test_a_user_who_was_just_taken_off_the_list_decides_nothing(gateway, worker, home, telegram, asked):
    task, message = asked
    telegram.install(home.root, ALLOWED_USER_IDS=7)
    telegram.tap(message, "Approve")
    with pytest.raises(SettingsChanged):
        await worker.listen()
    assert (await gateway.view(task))["awaiting_approval"]


async def test_a_tap_that_could_not_be_stored_is_heard_again(gateway, worker, store, telegram, asked, monkeypatch):
    async def full(*arguments):
        raise Refusal(Code.STORAGE_FULL)

    telegram.tap(asked[1], "Approve")
    with monkeypatch.context() as patched:
        patched.setattr(store, "write", full)
        with pytest.raises(Refusal):
            await worker.listen()
    await worker.listen()
    assert len(await gateway.claim()) == 1


async def test_a_decision_made_elsewhere_takes_the_buttons_away(gateway, worker, telegram, asked):
    await gateway.ok("task.authorize_run", ref(asked[0]), show_form=say_yes)
    await worker.deliver()
    assert (telegram.prompts, telegram.texts[0].endswith("Approved elsewhere.")) == ([], True)


async def test_a_deleted_message_is_not_edited_for_ever(gateway, worker, telegram, asked):
    telegram.messages.clear()
    await gateway.ok("task.cancel", ref(asked[0]))
    await worker.deliver()
    assert (len(telegram.times("editMessageText")), await gateway.sql("SELECT * FROM telegram_prompts")) == (1, [])


async def test_buttons_work_even_if_the_answer_to_their_message_was_lost(gateway, worker, telegram):
    telegram.faults["sendMessage"].append(ANSWER_LOST)
    await gateway.create(queue=True)
    await worker.deliver()
    telegram.tap(*telegram.prompts, "Approve")
    await worker.listen()
    assert len(await gateway.claim()) == 1


async def test_a_recurrence_whose_wait_ran_out_is_asked_about_again(gateway, worker, telegram, clock):
    await gateway.create(queue=True, schedule={"cron": "@daily"})
    await worker.deliver()
    clock.ahead = 100 * HOUR
    await gateway.tick()
    await worker.deliver()
    assert (len(telegram.messages), telegram.prompts) == (2, telegram.messages[1:])


async def test_a_tap_lets_a_waiting_call_be_repeated(gateway, worker, telegram):
    recovery = (await gateway.call("telegram.send", HELLO))["recovery"]
    await gateway.call("telegram.send", HELLO)
    await worker.deliver()
    telegram.tap(*telegram.messages, "Approve")
    await worker.hear()
    await gateway.ok("telegram.send", HELLO, **recovery)
    assert telegram.texts[1:] == ["hello"]


async def test_a_tap_after_the_approval_expired_changes_nothing(gateway, worker, telegram, clock):
    await gateway.call("telegram.send", HELLO)
    await worker.deliver()
    clock.ahead = 73 * HOUR
    telegram.tap(*telegram.prompts, "Approve")
    await worker.hear()
    assert (await gateway.sql("SELECT state FROM approvals"), telegram.prompts) == ([("pending",)], [])


@pytest.mark.parametrize(("answer", "at_once", "in_the_end"), [(True, 0, 0), (False, 1, 1), (None, 0, 1)])
async def test_the_phone_is_asked_only_once_the_form_has_failed(
    gateway, worker, telegram, clock, answer, at_once, in_the_end
):
    async def form(_):
        await worker.deliver()
        assert telegram.messages == []
        return answer

    await gateway.call("async_execution.propose", {"global_capacity": 5}, show_form=form, has_forms=True)
    await worker.deliver()
    assert len(telegram.messages) == at_once
    clock.ahead = limits.FORM_LIFE
    await worker.deliver()
    assert len(telegram.messages) == in_the_end


async def test_status_answers_only_an_allowed_user_and_changes_nothing(gateway, worker, telegram):
    await gateway.ended(title="done", result="private")
    await gateway.active(title="busy")
    await gateway.create(title="asks", instructions="private", queue=True)
    before = await gateway.sql("SELECT * FROM tasks")
    telegram.say("/status", user=STRANGER, chat=STRANGER)
    telegram.say("/status", user=STRANGER)
    telegram.say("/approve all")
    telegram.say("/status@made_up_bot")
    await worker.listen()
    (text,) = telegram.texts
    assert all(words in text for words in ("1 queued, 1 active, 1 completed", "asks", "busy", "completed: done"))
    assert ("private" in text, await gateway.sql("SELECT * FROM tasks")) == (False, before)


async def test_a_rival_poller_makes_it_back_off_and_health_says_so(gateway, worker, home, telegram, clock):
    telegram.faults["getUpdates"] += [CONFLICT] * 3
    for polls in (1, 2, 3):
        await worker.listen()
        await worker.listen()
        assert len(telegram.times("getUpdates")) == polls
        clock.ahead += MINUTE
    state, detail = await health(gateway, home)
    assert (state, "Another program" in detail) == ("degraded", True)
    telegram.say("hello")
    await worker.listen()
    assert (await health(gateway, home))[0] == "ok"


async def test_the_worker_leaves_the_updates_to_a_set_up_that_is_under_way(worker, home, telegram):
    with locks.hold(home.telegram_setup_lock), anyio.fail_after(5):
        await worker.listen()
    assert telegram.calls == []


async def test_a_notice_that_cannot_be_composed_holds_up_no_other(worker, store, telegram, monkeypatch):
    def compose(tx, notice, *rest):
        return messages.OutgoingMessage([{"good": "good"}[notice.text]])

    monkeypatch.setattr(messages, "compose", compose)
    for words in ("bad", "good"):
        await post(store, words)
    await worker.deliver()
    states = await store.read(lambda tx: tx.rows("SELECT text, state FROM outbox ORDER BY id"))
    assert states == [("bad", "failed"), ("good", "delivered")]
