"""`--api-url` against a server that is not Solar, and may be slow, broken or wrong."""

import gzip

import pytest

from shared.base import ids, limits
from shared.base.clock import to_datetime
from shared.spend.remote import credentials
from tests.support.solwyn_api import (
    ALLOWED,
    BUDGET,
    DENIED,
    INGESTED,
    KEY,
    PROJECT,
    drip_body,
    drip_headers,
    drop,
    oversend,
    reply,
)

pytestmark = pytest.mark.anyio

MODEL = {"provider": "openai", "model": "gpt-4o"}
CHECK = MODEL | {"estimated_input_tokens": 10}
CONFIRM = MODEL | {"reservation_id": "res_1", "input_tokens": 7, "tags": {"team": "wéb"}}
FAULTS = [
    (drip_headers, "operation_deadline"),
    (drip_body, "operation_deadline"),
    (drop, "api_error"),
    (oversend, "response_size_limit"),
    (reply(gzip.compress(b"{}"), content_encoding="gzip"), "response_encoding_unsupported"),
]
each_fault = pytest.mark.parametrize(
    ("fault", "code"), FAULTS, ids=["slow headers", "dripping body", "dropped", "oversent", "compressed"]
)


def page(number, cursor):
    event = {"id": number, "project_id": PROJECT, "account_id": "a", "scope": "project", "rule_key": "k"}
    event |= dict.fromkeys(("emitted_at", "event_type", "rule_type", "value_at_event", "threshold_at_event"))
    return reply({"events": [event | {"period_key": None, "delivery": None}], "next_cursor": cursor, "window": {}})


def batch(operation_id, *results, status="finished"):
    items = [
        {"index": index, "state": "completed" if result else "unknown", "result": result}
        for index, result in enumerate(results)
    ]
    expires_at = to_datetime(ids.minted_at(operation_id) + limits.OPERATION_ID_LIFE).isoformat()
    return reply({"operation_id": operation_id, "status": status, "expires_at": expires_at, "items": items})


async def test_a_guarded_call_is_three_requests_in_solwyns_own_form_on_one_connection(api, client):
    api.on("/budgets/check", reply(ALLOWED))
    api.on("/budgets/confirm", reply(status=204))
    api.on("/metadata/ingest", reply(INGESTED, 202))
    checked = await client.ok("budget_check", CHECK | {"estimated_output_tokens": 5, "image_count": 2})
    confirmed = await client.ok("budget_confirm", CONFIRM)
    check, confirm, ingest = (request.body for request in api.heard)
    opt_ins = {"price_hints_version": "1", "run_directive_version": "1"}
    assert check == CHECK | opt_ins | {"estimated_media": {"image_count": 2}}
    assert confirm == MODEL | {
        "reservation_id": checked["reservation_id"],
        "call_id": confirmed["call_id"],
        "token_details": {"input_tokens": 7, "output_tokens": 0},
    }
    assert (ingest[0]["call_id"], ingest[0]["tags"]) == (confirmed["call_id"], {"team": "wéb"})
    assert (confirmed["settlement"], confirmed["recorded"]["status"], api.connections) == ("confirmed", "ingested", 1)


@each_fault
async def test_a_confirmation_whose_reply_is_lost_keeps_its_ids_and_is_sent_again_as_it_was(
    api, client, hurry, fault, code
):
    hurry("budget_confirm")
    api.on("/budgets/confirm", fault, reply(status=204))
    api.on("/metadata/ingest", reply(INGESTED, 202))
    lost = await client.call("budget_confirm", CONFIRM)
    known = lost["recovery"]
    assert (lost["error"]["code"], known["reservation_id"], known["settlement"]) == (code, "res_1", "unknown")
    again = await client.ok("budget_confirm", CONFIRM, operation_id=known["operation_id"])
    assert again["call_id"] == known["call_id"] == api.heard[0].body["call_id"] == api.heard[1].body["call_id"]


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (drop, "recording_unknown"),
        (drip_body, "operation_deadline"),
        (reply({"ingested": 3, "rejected": []}, 202), "recording_unknown"),
        (reply({"detail": "no"}, 422), "recording_failed"),
        (reply({"detail": "no"}, 401), "recording_stopped"),
        (reply({"ingested": 0, "rejected": [{"index": 0, "code": "x", "message": "leak"}]}), "recording_rejected"),
        (reply(INGESTED | {"ingested": 0, "duplicates": [{"index": 0, "reason": "legacy_key"}]}), "recording_unknown"),
    ],
)
async def test_a_settlement_stands_when_its_record_fails_and_the_record_can_be_sent_alone(
    api, client, hurry, answer, code
):
    hurry("budget_confirm")
    api.on("/budgets/confirm", reply(status=204))
    api.on("/metadata/ingest", answer, reply(INGESTED, 202))
    envelope = await client.call("budget_confirm", CONFIRM)
    assert (envelope["error"]["code"], envelope["data"]["settlement"]) == (code, "confirmed")
    assert envelope["recovery"]["call_id"] == envelope["data"]["call_id"]
    assert "leak" not in str(envelope)
    await client.ok("budget_confirm", {"record_only": envelope["data"]["recording_retry"]})
    assert (api.paths().count("/budgets/confirm"), api.heard[-1].body) == (1, api.heard[-2].body)


async def test_a_denial_is_an_answer_even_if_it_cannot_be_recorded(api, client):
    api.on("/budgets/check", reply(DENIED))
    api.on("/metadata/ingest", drop)
    denied = await client.ok("budget_check", CHECK)
    assert (denied["allowed"], denied["recorded"]["status"]) == (False, "unknown")
    assert (api.heard[1].body[0]["status"], api.heard[1].body[0]["call_id"]) == ("budget_denied", denied["call_id"])
    assert (await client.ok("budget_check", CHECK | {"no_record": True}))["recorded"]["status"] == "not_recorded"
    assert api.paths().count("/metadata/ingest") == 1


@pytest.mark.parametrize("body", [b"[", {}, [ALLOWED], ALLOWED | {"allowed": "yes"}, ALLOWED | {"allowed": False}])
async def test_a_decision_that_makes_no_sense_allows_nothing(api, client, body):
    api.on("/budgets/check", reply(body))
    assert await client.refusal("budget_check", CHECK) == "invalid_budget_check_response"


async def test_an_id_has_one_effect_on_a_server_that_keeps_no_journal(api, client):
    api.on("/budgets/check", reply(ALLOWED))
    key = ids.ordered_id()
    assert await client.refusal("budget_check", operation_id=key, recover_only=True) == "operation_not_found"
    first = await client.ok("budget_check", CHECK, operation_id=key)
    assert await client.ok("budget_check", CHECK, operation_id=key) == first
    assert await client.ok("budget_check", operation_id=key, recover_only=True) == first
    assert await client.refusal("budget_check", CHECK | {"model": "o3"}, operation_id=key) == "operation_conflict"
    assert api.paths().count("/budgets/check") == 1


async def test_a_record_whose_reply_is_lost_has_the_same_call_id_under_the_same_operation_id(api, client):
    api.on("/metadata/ingest", drop, reply(INGESTED, 202))
    lost = await client.call("record_call", MODEL)
    again = await client.ok("record_call", MODEL, operation_id=lost["recovery"]["operation_id"])
    assert [lost["recovery"]["call_id"]] == again["call_ids"] == [api.heard[0].body[0]["call_id"]]


async def test_a_batch_whose_reply_is_lost_is_recovered_without_a_second_submission(api, client):
    key = ids.ordered_id()
    api.on("/budgets/check/batches", drop)
    api.on(f"/budgets/check/batches/{key}", batch(key, ALLOWED, DENIED))
    lost = await client.call("budget_check_batch", {"checks": [CHECK, CHECK]}, operation_id=key)
    assert (lost["error"]["code"], lost["recovery"], api.heard[0].body["operation_id"]) == (
        "api_error",
        {"operation_id": key},
        key,
    )
    found = await client.call("budget_check_batch", operation_id=key, recover_only=True)
    assert (found["data"]["mode"], found["recovery"]["items"][0]["reservation_id"]) == ("recover", "res_1")
    assert len(api.heard) == 2


async def test_a_batch_that_was_cut_short_keeps_its_holds_and_its_denials_can_be_recorded_later(api, client):
    key = ids.ordered_id()
    for path in ("/budgets/check/batches", f"/budgets/check/batches/{key}"):
        api.on(path, batch(key, ALLOWED, DENIED, None, status="interrupted"))
    api.on("/metadata/ingest", drop, reply(INGESTED, 202))
    cut = await client.call("budget_check_batch", {"checks": [CHECK] * 3}, operation_id=key)
    assert (cut["error"]["code"], cut["recovery"]["items"][0]["reservation_id"]) == ("batch_check_failed", "res_1")
    retry = {"record_only": [cut["data"]["items"][1]["recording_retry"]]}
    assert (await client.ok("budget_check_batch", retry, operation_id=key))["recordings"][0]["status"] == "ingested"


@pytest.mark.parametrize(
    ("fault", "code"),
    [*FAULTS, (page(2, "one"), "invalid_alerts_response"), (page(2, "c" * 4097), "cursor_size_limit")],
)
async def test_an_error_on_a_later_page_keeps_the_earlier_pages_and_the_first_unread_cursor(
    api, client, hurry, fault, code
):
    hurry("list_alert_events")
    api.on("~/alert-events", page(0, "one"), page(1, "two"), fault)
    envelope = await client.call("list_alert_events", {"all_pages": True})
    assert (envelope["error"]["code"], envelope["recovery"]) == (code, {"cursor": "two"})
    assert [event["id"] for event in envelope["data"]["events"]] == [0, 1]


async def test_a_call_reads_ten_pages_at_most(api, client):
    api.on("~/alert-events", *(page(number, f"c{number + 1}") for number in range(12)))
    envelope = await client.call("list_alert_events", {"all_pages": True})
    assert (envelope["error"]["code"], envelope["recovery"], len(api.heard)) == ("page_limit", {"cursor": "c10"}, 10)


@pytest.mark.parametrize(
    ("status", "detail", "code"),
    [
        (403, {"code": "upgrade_required", "message": "leak"}, "upgrade_required"),
        (400, {"code": "leak"}, "api_error"),
        (400, {"code": "task_changed"}, "api_error"),
        (400, {"code": ["leak"]}, "api_error"),
        (401, "leak", "authentication_failed"),
        (403, "leak", "forbidden"),
        (503, "leak", "service_busy"),
        (302, "leak", "api_error"),
    ],
)
async def test_only_listed_codes_and_none_of_a_servers_words_are_passed_on(api, client, status, detail, code):
    api.on("~/budget", reply({"detail": detail}, status, location="/elsewhere"))
    envelope = await client.call("budget_status")
    assert (envelope["error"]["code"], envelope["error"]["status_code"], len(api.heard)) == (code, status, 1)
    assert "leak" not in str(envelope)


@pytest.mark.parametrize(
    ("operation", "arguments", "path", "requests"),
    [
        ("budget_status", {}, "~/budget", (2, 2)),
        ("record_call", MODEL, "/metadata/ingest", (2, 2)),
        ("budget_check", CHECK, "/budgets/check", (2, 1)),
        ("budget_confirm", CONFIRM, "/budgets/confirm", (1, 1)),
        ("budget_check_batch", {"checks": [CHECK]}, "/budgets/check/batches", (1, 1)),
    ],
)
async def test_a_request_is_sent_once_more_only_where_that_is_safe(api, client, operation, arguments, path, requests):
    for status, expected in zip((429, 503), requests, strict=True):
        api.heard.clear()
        api.on(path, reply({}, status, retry_after=0))
        await client.refusal(operation, arguments)
        assert len(api.heard) == expected


async def test_filters_travel_under_solwyns_names_and_text_stays_text(api, client):
    arguments = {"tag": ["a&b=c=d #"], "model_fallback": False, "agent_run": "run_" + "0" * 32}
    await client.call("get_costs", arguments | {"from_": "2027-01-01T00:00:00Z", "to": "2027-01-02T00:00:00+01:00"})
    assert api.heard[0].query == {
        "from": "2027-01-01T00:00:00Z",
        "to": "2027-01-02T00:00:00+01:00",
        "group_by": "model",
        "tag.a&b": "c=d #",
        "is_model_fallback": "false",
        "agent_run_id": "run_" + "0" * 32,
    }


async def test_a_reply_about_another_project_is_refused(api, client):
    api.on("~/budget", reply(BUDGET | {"project_id": "proj_other"}))
    assert await client.refusal("budget_status") == "invalid_budget_status_response"


async def test_what_only_solar_serve_has_is_named_as_such(api, client):
    assert await client.refusal("budget_release", {"reservation_id": "res_1"}) == "not_offered"


async def test_a_login_that_has_expired_is_renewed_once_and_stored(api, connect, home):
    credentials.store(home, api.url, "login", "old:renewal")
    api.on("/projects", reply({}, 401), reply([]))
    api.on("/auth/refresh", reply({"access_token": "new", "refresh_token": "next"}))
    async with connect(api.url) as client:
        assert await client.ok("list_projects") == {"projects": []}
    assert [request.headers.get("authorization") for request in api.heard] == ["Bearer old", None, "Bearer new"]
    assert credentials.stored(home, api.url).secret == "new:next"


async def test_whoami_with_a_key_asks_no_server_and_shows_no_secret(api, client):
    identity = await client.ok("get_whoami")
    assert (identity["auth_source"], api.heard, KEY in str(identity)) == ("environment", [], False)
