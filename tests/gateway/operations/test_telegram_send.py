import json
import logging
import socket
import traceback

import pytest

from gateway.calls.call import FormAnswer
from shared.base.clock import MINUTE
from shared.telegram import bot, settings
from shared.telegram.failures import TelegramFailure
from tests.support.bot_api import ANSWER_LOST, BLOCKED, BROKEN, GROUP, OWNER, SECRET, flood
from tests.support.in_process import say_yes
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

SEND = "telegram.send"
HELLO = {"chat_id": str(OWNER), "text": "hello"}


@pytest.fixture(autouse=True)
def secrets_file(telegram, home):
    return telegram.install(home.root, ALLOWED_CHAT_IDS=f"1, {GROUP}")


@pytest.fixture
async def granted(gateway, operator):
    approval_id = (await gateway.call(SEND, HELLO))["recovery"]["approval_id"]
    shown = await operator.ok("approval.show", {"id": approval_id})
    await operator.ok("approval.grant", {"id": approval_id, "digest": shown["digest"]})
    return {"approval_id": approval_id}


@pytest.mark.parametrize("text", ["fix_a_b *[ <x> &", "--help", "a+b=%20 \N{ROCKET}\n{token}", "\N{ROCKET}" * 2048])
async def test_a_text_arrives_as_it_was_typed(gateway, telegram, text):
    sent = await gateway.ok(SEND, HELLO | {"text": text}, show_form=say_yes)
    ((_, given, _),) = telegram.calls
    assert (given["text"], "parse_mode" in given) == (text, False)
    assert sent == {"sent": True, "chat_id": str(OWNER), "message_id": telegram.messages[0]["message_id"]}


async def test_the_form_shows_the_chat_the_format_and_the_whole_text(gateway, telegram):
    forms = []

    async def read(form):
        forms.append(form.content)
        return True

    await gateway.ok(SEND, {"chat_id": str(GROUP), "text": "x" * 4000 + "\u202e", "parse_mode": "HTML"}, show_form=read)
    assert all(fact in forms[0] for fact in (f"chat {GROUP}", "Format: HTML", "x" * 4000 + "<U+202E>"))
    assert telegram.calls[0][1]["parse_mode"] == "HTML"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (HELLO | {"chat_id": "5"}, "external_communication_refused"),
        (HELLO | {"chat_id": f"{OWNER}\n"}, "invalid_arguments"),
        ({"text": "hello"}, "invalid_arguments"),
        (HELLO | {"text": " \n"}, "invalid_arguments"),
        (HELLO | {"text": "\N{ROCKET}" * 2049}, "invalid_arguments"),
    ],
)
async def test_nobody_is_asked_about_a_message_that_could_not_be_sent(gateway, arguments, code):
    assert await gateway.refusal(SEND, arguments, show_form=say_yes) == code
    assert await gateway.sql("SELECT * FROM approvals") == []


async def test_the_token_and_the_chat_are_checked_before_the_approval_is_spent(gateway, telegram, home, granted):
    telegram.install(home.root).chmod(0o640)
    assert "chmod 600" in (await gateway.call(SEND, HELLO, **granted))["error"]["hint"]
    telegram.install(home.root, BOT_TOKEN=None)
    assert await gateway.refusal(SEND, HELLO, **granted) == "telegram_not_configured"
    telegram.install(home.root, CHAT_ID=GROUP)
    assert await gateway.refusal(SEND, HELLO, **granted) == "external_communication_refused"
    telegram.token = "123456:rotated"
    telegram.install(home.root)
    await gateway.ok(SEND, HELLO, **granted)
    assert telegram.texts == ["hello"]


async def test_an_approval_is_spent_once(gateway, telegram, granted):
    first = await gateway.call(SEND, HELLO, **granted)
    assert await gateway.refusal(SEND, HELLO, **granted) == "approval_consumed"
    assert await gateway.refusal(SEND, HELLO) == "approval_required"
    assert await gateway.ok(SEND, HELLO, **first["recovery"], **granted) == first["data"]
    assert telegram.texts == ["hello"]


async def test_an_approval_serves_no_other_word_chat_format_operation_or_workspace(
    gateway, stranger, telegram, granted
):
    for caller, operation, arguments in (
        (gateway, SEND, HELLO | {"text": "hello!"}),
        (gateway, SEND, HELLO | {"chat_id": str(GROUP)}),
        (gateway, SEND, HELLO | {"parse_mode": "HTML"}),
        (gateway, "async_execution.propose", {"global_capacity": 5}),
        (gateway, "task.authorize_run", ref(await gateway.create(queue=True))),
        (stranger, SEND, HELLO),
    ):
        assert await caller.refusal(operation, arguments, **granted) == "approval_scope_mismatch"
    assert await stranger.refusal(SEND, HELLO) == "approval_required"
    assert telegram.calls == []


async def test_a_granted_approval_expires(gateway, telegram, granted, clock):
    clock.ahead = 16 * MINUTE
    assert await gateway.refusal(SEND, HELLO, **granted) == "approval_expired"
    assert telegram.calls == []


async def test_no_argument_or_invented_state_makes_an_approval(gateway, telegram):
    recovery = (await gateway.call(SEND, HELLO))["recovery"]
    for extra in ({"approved": True}, {"approve": True}, {"approval_id": recovery["approval_id"]}):
        assert await gateway.refusal(SEND, HELLO | extra) == "invalid_arguments"
    for state in (*recovery.values(), "", json.dumps({"approved": True})):
        assert await gateway.refusal(SEND, HELLO, answer=FormAnswer(state, True)) == "approval_unknown"
    assert await gateway.refusal(SEND, HELLO, **recovery) == "approval_pending"
    assert telegram.calls == []


@pytest.mark.parametrize(
    ("fault", "code", "arrived"),
    [
        (ANSWER_LOST, "outcome_unknown", ["hello"]),
        (BROKEN, "outcome_unknown", []),
        ((200, '{"ok": true}'), "outcome_unknown", []),
        (BLOCKED, "telegram_failed", []),
        (flood(7), "telegram_failed", []),
    ],
)
async def test_a_send_is_tried_once_whatever_becomes_of_it(gateway, telegram, clock, fault, code, arrived):
    telegram.faults["sendMessage"].append(fault)
    key = clock.operation_id()
    for _ in range(2):
        assert await gateway.refusal(SEND, HELLO, operation_id=key, show_form=say_yes) == code
    assert await gateway.refusal(SEND, operation_id=key, recover_only=True) == code
    assert (len(telegram.calls), telegram.texts) == (1, arrived)


async def test_bad_markup_is_named_as_the_cause(gateway):
    envelope = await gateway.call(SEND, HELLO | {"text": "a *b", "parse_mode": "Markdown"}, show_form=say_yes)
    assert "not valid in this parse_mode" in envelope["error"]["hint"]


@pytest.mark.parametrize("failure", ["none", "a 500", "a refused connection", "a wrong token", "a bad proxy"])
async def test_the_token_is_in_no_log_row_reply_or_traceback(gateway, telegram, home, caplog, monkeypatch, failure):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if failure == "a 500":
            telegram.faults["sendMessage"] += [BROKEN, BROKEN]
        elif failure == "a refused connection":
            telegram.install(home.root, API_URL=f"http://127.0.0.1:{deaf.getsockname()[1]}")
        elif failure == "a wrong token":
            telegram.token = "1:other"
        elif failure == "a bad proxy":
            monkeypatch.setenv("no_proxy", "")
            monkeypatch.setenv("all_proxy", "nonsense://127.0.0.1")
        envelope = await gateway.call(SEND, HELLO, show_form=say_yes)
        seen = [json.dumps(envelope), repr(settings.load(home))]
        try:
            async with bot.connect(settings.load(home)) as direct:
                await direct.send(str(OWNER), "hello")
        except TelegramFailure as trouble:
            seen += traceback.format_exception(trouble)
    expected = {"none": None, "a 500": "outcome_unknown"}.get(failure, "telegram_failed")
    assert (envelope["error"] and envelope["error"]["code"]) == expected
    await gateway.pipeline.audit.flush()
    seen += [caplog.text, *(path.read_bytes().decode("latin-1") for path in home.root.glob("state.sqlite*"))]
    assert SECRET not in "".join(seen)
