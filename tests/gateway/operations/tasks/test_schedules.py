from datetime import datetime
from functools import partial
from zoneinfo import ZoneInfo

import msgspec
import pytest

from shared.base.clock import DAY, HOUR, MINUTE, SECOND, from_datetime, to_datetime
from shared.installation.config import Config
from shared.tasks.endings import Outcome
from tests.shared.tasks.test_schedule import ZONES
from tests.support.in_process import say_yes
from tests.support.raw_client import ref
from tests.support.repositories import commit

pytestmark = pytest.mark.anyio

DAILY = {"cron": "0 9 * * *", "scheduled_timezone": "UTC"}


@pytest.fixture(autouse=True)
def _a_monday_morning(clock):
    clock.set("2030-01-07T08:00Z")


def coming(task, key="utc"):
    return [occurrence[key] for occurrence in task["schedule"]["next_occurrences"]]


async def test_both_spellings_give_the_same_occurrences(gateway):
    zone = {"scheduled_timezone": "Europe/Madrid", "starts_at": "2030-03-28T00:00:00Z"}
    by_time = {"scheduled_time": "9:30", "scheduled_weekdays": [5, 1], "recurring": True}
    one, other = [
        await gateway.ok("task.schedule", ref(await gateway.create()) | zone | fields)
        for fields in (by_time, {"cron": "30 9 * * mon,fri"})
    ]
    assert one["schedule"]["next_occurrences"] == other["schedule"]["next_occurrences"]
    assert coming(one)[:2] == ["2030-03-29T08:30:00Z", "2030-04-01T07:30:00Z"]
    assert coming(one, "local")[1:] == [f"2030-04-{day}T09:30:00+02:00" for day in ("01", "05", "08")]
    assert (one["status"], one["schedule"]["recurring_min_interval"]) == ("draft", 3 * 86_400 - 7200)


async def test_fields_that_are_left_out_keep_their_value_and_clear_removes_them_all(gateway):
    task = await gateway.authorized(schedule=DAILY | {"recurring_max_runs": 2})
    task = await gateway.ok("task.schedule", ref(task) | {"scheduled_time": "10:00"})
    assert (task["status"], task["approval_withdrawn"]) == ("draft", True)
    assert coming(task) == ["2030-01-07T10:00:00Z", "2030-01-08T10:00:00Z"]
    assert await gateway.refusal("task.schedule", ref(task) | {"scheduled_time": "10:00"}) == "no_changes"
    task = await gateway.ok("task.schedule", ref(task) | {"run_at": "2030-02-01T12:00:00+01:00"})
    assert (coming(task), task["schedule"]["recurring"]) == (["2030-02-01T11:00:00Z"], False)
    task = await gateway.ok("task.schedule", ref(task) | {"clear": True})
    assert (task["schedule"], task["digest"]) == (None, (await gateway.create())["digest"])


@pytest.mark.parametrize(
    "fields",
    [
        {"scheduled_time": "09:00"},
        {"scheduled_weekdays": [1], "scheduled_timezone": "UTC"},
        {"scheduled_timezone": "UTC"},
        *({"cron": "@daily", "scheduled_timezone": zone} for zone in ("Mars/Olympus", "Europe", "localtime", "../x")),
        *({"cron": cron} for cron in ("61 * * * *", "* * * *", "0 * * * * *", "0 0 30 2 *", "@reboot", "² * * * *")),
        {"cron": "*/0 * * * *"},
        {"cron": "0 0 */30 2 1#5"},
        {"scheduled_time": "09:00", "scheduled_timezone": "UTC", "recurring": True, "recurring_min_interval": 79_201},
        DAILY | {"recurring": False},
        DAILY | {"scheduled_time": "09:00"},
        DAILY | {"clear": True},
        {"run_at": "2031-01-01T00:00:00Z", "recurring": True},
        {"run_at": "9999-12-31T23:59:59-12:00"},
        {"run_at": "2031-01-01T00:00:00Z", "recurring_max_runs": 3},
    ],
    ids=str,
)
async def test_a_schedule_that_makes_no_sense_is_refused_and_changes_nothing(gateway, fields):
    task = await gateway.create()
    assert await gateway.refusal("task.schedule", ref(task) | fields) == "schedule_invalid"
    assert (await gateway.view(task))["row_version"] == 1


async def test_a_run_never_starts_early_even_if_the_clock_goes_back_after_its_release(gateway, clock):
    task = await gateway.authorized(schedule={"run_at": "2030-01-07T09:00:00Z"})
    clock.set("2030-01-07T08:59:50Z")
    assert await gateway.due() == []
    assert (await gateway.view(task, "status"))["blocked_by"] == "outside_schedule"
    clock.set("2030-01-07T09:00:01Z")
    await gateway.tick()
    clock.set("2030-01-07T08:30Z")
    assert await gateway.claim() == []
    clock.set("2030-01-07T09:00Z")
    await gateway.finish(*await gateway.due())
    assert (await gateway.view(task))["status"] == "completed"


async def test_a_clock_that_is_set_back_repeats_nothing(gateway, clock):
    await gateway.authorized(schedule=DAILY)
    clock.set("2030-01-07T09:00Z")
    await gateway.finish(*await gateway.due())
    for moment in ("2030-01-06T09:00Z", "2030-01-07T08:59Z", "2030-01-07T09:00Z"):
        clock.set(moment)
        assert await gateway.due() == []


async def test_three_days_of_sleep_give_one_catch_up_run_and_the_misses_are_recorded(gateway, clock):
    task = await gateway.authorized(schedule=DAILY)
    clock.set("2030-01-10T08:00Z")
    await gateway.finish(*await gateway.due())
    assert await gateway.due() == []
    (note,) = await gateway.notes(task, "skipped")
    assert note.startswith("Skipped 2 occurrences, from 2030-01-07 09:00:00+00:00")
    assert (await gateway.view(task))["next_run_at"] == "2030-01-10T09:00:00Z"


@pytest.mark.parametrize("policy", [{"grace_seconds": 7200}, {"missed": "skip"}], ids=str)
async def test_waking_42_hours_late_skips_the_run_and_keeps_the_next(gateway, clock, policy):
    task = await gateway.authorized(schedule=DAILY | {"cron": "0 9 * * mon"} | policy)
    clock.set("2030-01-09T03:00Z")
    assert await gateway.due() == []
    (note,) = await gateway.notes(task, "skipped")
    assert "151,200 s late" in note
    clock.set("2030-01-14T09:01Z")
    assert len(await gateway.due()) == 1


async def test_a_one_off_beyond_its_grace_ends_with_the_reason_and_a_requeue_runs_it(gateway, clock):
    task = await gateway.authorized(schedule={"run_at": "2030-01-07T09:00:00Z", "grace_seconds": 60})
    clock.set("2030-01-07T10:00Z")
    assert await gateway.due() == []
    ended = await gateway.ok("task.wait", {"task_id": task["task_id"]})
    assert (ended["status"], ended["result"]["outcome"]) == ("error", "skipped")
    await gateway.ok("task.requeue", ref(ended))
    assert len(await gateway.due()) == 1


async def test_a_long_run_is_not_overlapped_and_then_lets_others_go_first(gateway, clock):
    await gateway.authorized(schedule=DAILY | {"cron": "* * * * *"})
    clock.ahead += MINUTE
    (first,) = await gateway.due()
    other = await gateway.authorized(instructions="other")
    clock.ahead += 10 * MINUTE
    assert await gateway.due() == []
    await gateway.finish(first)
    ((claimed, _),) = await gateway.claim()
    assert claimed.id == other["task_id"]


async def test_the_form_says_how_much_one_consent_covers_and_an_edit_ends_it(gateway, operator, clock):
    task = await gateway.create(queue=True, retries=2, schedule=DAILY | {"cron": "*/30 9-17 * * *"})
    content = (await operator.ok("approval.show", {"id": task["task_id"]}))["content"]
    assert "at most 18 a day" in content
    assert "Retries: 2" in content
    await gateway.ok("task.authorize_run", ref(task), show_form=say_yes)
    for _ in range(3):
        clock.ahead += DAY
        await gateway.finish(*await gateway.due())
    task = await gateway.ok("task.update", ref(await gateway.view(task)) | {"instructions": "false"})
    assert (await gateway.ok("task.approve", ref(task)))["awaiting_approval"]
    assert (await gateway.view(task))["recurring_run_count"] == 3


async def test_an_unauthorized_occurrence_is_skipped_when_its_wait_ends(gateway, clock):
    task = await gateway.create(queue=True, schedule=DAILY | {"cron": "0 9 20 * *"})
    assert task["waiting_expires_at"] == "2030-01-23T09:00:00Z"
    clock.set("2030-01-23T09:00Z")
    assert await gateway.due() == []
    task = await gateway.view(task)
    assert (task["status"], task["waiting_expires_at"]) == ("queued", "2030-02-23T09:00:00Z")
    assert "Nobody gave consent" in (await gateway.notes(task, "skipped"))[0]
    await gateway.ok("task.authorize_run", ref(task), show_form=say_yes)
    assert await gateway.due() == []
    clock.set("2030-02-20T09:00Z")
    assert len(await gateway.due()) == 1


async def test_three_failures_in_a_row_stop_a_recurrence_and_a_requeue_starts_it_again(gateway, clock):
    task = await gateway.authorized(schedule=DAILY)
    statuses = []
    for outcome in "failed", "failed", "completed", "failed", "timeout", "failed":
        clock.ahead += DAY
        await gateway.finish(*await gateway.due(), Outcome(outcome))
        statuses.append((await gateway.view(task))["status"])
    assert statuses == ["queued"] * 5 + ["error"]
    assert (await gateway.view(task, "error", attempt=1))["errors"][0]["error_code"] == "broke"
    task = await gateway.ok("task.requeue", ref(await gateway.view(task)))
    assert (task["awaiting_approval"], task["next_run_at"]) == (False, "2030-01-13T09:00:00Z")


async def test_after_an_unknown_outcome_the_next_occurrence_needs_new_consent(gateway, clock):
    task = await gateway.authorized(schedule=DAILY)
    clock.ahead += 2 * HOUR
    await gateway.finish(*await gateway.due(), Outcome.UNKNOWN)
    assert await gateway.due() == []
    task = await gateway.view(task)
    assert task["awaiting_approval"]
    await gateway.ok("task.authorize_run", ref(task), show_form=say_yes)
    assert await gateway.due() == []


async def test_an_interval_starts_at_once_does_not_drift_and_is_archived_at_its_cap(gateway, clock):
    task = await gateway.authorized(
        schedule={"recurring": True, "recurring_min_interval": 3600, "recurring_max_runs": 2}
    )
    (claim,) = await gateway.due()
    clock.ahead += 10 * MINUTE
    await gateway.finish(claim)
    assert (await gateway.view(task))["next_run_at"].startswith("2030-01-07T09:00:0")
    clock.ahead += HOUR
    await gateway.finish(*await gateway.due(), result="second")
    ended = await gateway.ok("task.wait", {"task_id": task["task_id"]})
    assert (ended["status"], ended["result"]["text"]) == ("archived", "second")


async def test_a_cancel_that_comes_as_the_run_ends_still_stops_the_recurrence(gateway, clock):
    task = await gateway.authorized(schedule=DAILY)
    clock.ahead += DAY
    (claim,) = await gateway.due()
    await gateway.ok("task.cancel", ref(await gateway.view(task)))
    await gateway.finish(claim)
    assert (await gateway.view(task))["status"] == "cancelled"


async def test_a_wait_returns_when_the_current_occurrence_ends(gateway, clock):
    async def end(claim, text, *progress):
        await gateway.finish(claim, result=text)

    task = await gateway.authorized(schedule=DAILY)
    waiting = {"task_id": task["task_id"]}
    for text in ("one", "two"):
        clock.ahead += DAY
        (claim,) = await gateway.due()
        end_once_awaited = partial(end, claim, text)
        waited = await gateway.ok("task.wait", waiting, progress=end_once_awaited)
        assert (waited["waited"], waited["status"], waited["result"]["text"]) == (True, "queued", text)
    assert (await gateway.ok("task.wait", waiting | {"after_attempt": 1}))["result"]["text"] == "two"
    assert (await gateway.ok("task.wait", waiting | {"timeout_seconds": 1}))["result"] is None
    assert (await gateway.view(task, "result"))["result"]["text"] == "two"


@pytest.mark.only_on("sqlite")
async def test_a_simulated_year_in_five_zones_fires_each_occurrence_exactly_once(gateway, clock):
    gateway.site = msgspec.structs.replace(gateway.site, config=Config(approval_wait_hours=0))
    clock.set("2030-12-30T00:00Z")
    zones = {}
    # In each zone, a time that its changes skip or repeat.
    for zone, time in zip(ZONES, ("02:30", "01:45", "00:00", "00:30", "23:59"), strict=True):
        start = datetime(2031, 1, 1, tzinfo=ZoneInfo(zone)).isoformat()
        schedule = {"scheduled_time": time, "scheduled_timezone": zone, "recurring": True, "starts_at": start}
        task = await gateway.authorized(schedule=schedule | {"recurring_max_runs": 365})
        zones[task["task_id"]] = ZoneInfo(zone), time
    fired = {task_id: [] for task_id in zones}
    while due := await gateway.tick():
        clock.ahead += max(0, due - clock())
        await gateway.tick()
        while claimed := await gateway.claim():
            for task, claim in claimed:
                fired[task.id].append(to_datetime(clock()).astimezone(zones[task.id][0]))
                await gateway.finish(claim)
    for task_id, moments in fired.items():
        assert [moment.timetuple().tm_yday for moment in moments] == list(range(1, 366))
        off_time = [moment for moment in moments if f"{moment:%H:%M}" != zones[task_id][1]]
        # Only a time that does not exist is moved, and then to the moment at which the clocks jump.
        for moment in off_time:
            just_before = to_datetime(from_datetime(moment) - 30 * SECOND).astimezone(moment.tzinfo)
            assert just_before.utcoffset() < moment.utcoffset()
    assert await gateway.sql("SELECT COUNT(*) FROM task_events WHERE event = 'skipped'") == [(0,)]


async def test_a_revision_repeats_no_occurrence_and_never_runs_beside_its_source(gateway):
    gateway.clock.set("2030-01-10T12:00:00Z")
    daily = {"cron": "0 9 * * *", "scheduled_timezone": "UTC", "starts_at": "2030-01-01T00:00:00Z"}
    source = await gateway.authorized(schedule=daily)
    await gateway.finish(*await gateway.due())
    source = await gateway.ok("task.return_to_draft", ref(await gateway.view(source)))
    revision = await gateway.authorized(revises_task_id=source["task_id"])
    assert (await gateway.due(), revision["next_run_at"]) == ([], "2030-01-11T09:00:00Z")
    assert await gateway.refusal("task.approve", ref(source)) == "task_state_refused"


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("0 9 * * Mon-Sun", "0 9 * * *"),
        ("0 9 ? * SAT-SUN", "0 9 * * 6,0"),
        ("0 9 15 * ?", "0 9 15 * *"),
        ("0 9 * * tue,5-0", "0 9 * * 2,5,6,0"),
        ("0 9 * * Sun-Sun", "0 9 * * 0"),
    ],
)
async def test_cron_takes_a_range_that_ends_on_sunday_and_a_question_mark_for_a_day(gateway, written, plain):
    first, second = [await gateway.create(schedule=DAILY | {"cron": cron}) for cron in (written, plain)]
    assert coming(first) == coming(second)


@pytest.mark.parametrize(
    ("cron", "advice"),
    [
        ("0 9 * * Fri-Mon", "Fri-Sun,Mon"),
        ("0 22-6 * * *", "22-23,0-6"),
        ("0 0 9 ? * MON", "no seconds"),
        ("*/90 * * * *", "recurring_min_interval"),
    ],
)
async def test_a_refused_cron_says_what_to_write(gateway, cron, advice):
    refused = await gateway.call(
        "task.create", {"title": "t", "instructions": "i", "provider": "shell"} | {"schedule": {"cron": cron}}
    )
    assert advice in refused["error"]["hint"]


async def test_only_a_review_of_a_branch_can_recur(gateway):
    tip = commit(gateway.workspace)
    fields = {"title": "t", "instructions": "i", "provider": "claude", "schedule": DAILY}
    batch = {"reviews": [{"key": "k", "title": "t", "instructions": "i", "provider": "claude"}]}
    for target in ({"review": {"commit": tip}}, {"review": {"working_tree": True}}, {"review_batch": batch}):
        assert await gateway.refusal("task.create", fields | target) == "schedule_invalid"
    review = await gateway.create(provider="claude", review={})
    assert len(coming(await gateway.ok("task.schedule", ref(review) | DAILY))) == 4
