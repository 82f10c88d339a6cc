import os
import random
from pathlib import Path

import anyio
import pytest

from gateway.actions import history
from shared.base.clock import DAY, HOUR, MINUTE
from shared.records import restores
from tests.support.actions import register, write_mandate
from tests.support.in_process import say_yes
from tests.support.installation import is_alive

pytestmark = pytest.mark.anyio

RUN = "action.run"
SYNC, STATUS = ({"skill": "mirror", "action": action} for action in ("sync", "status"))


@pytest.fixture(autouse=True)
def mandate(gateway, home):
    register(home.root)
    return write_mandate(gateway.workspace)


def ran(gateway):
    return path.read_text().split() if (path := gateway.workspace / "ran").exists() else []


async def denial(gateway, arguments=SYNC):
    error = (await gateway.call(RUN, arguments))["error"]
    assert error["code"] == "mandate_denied"
    return error["hint"]


async def read(gateway, name):
    return (await gateway.ok("resource.read", {"uri": f"solar://{name}"}))["contents"]


async def test_an_action_runs_once_in_the_workspace_and_the_gate_says_why(gateway, clock):
    key = clock.operation_id()
    for _ in range(2):
        result = await gateway.ok(RUN, SYNC | {"mandate": "nightly"}, operation_id=key)
        assert result == {"exit_code": 0, "stdout": "out\n", "stderr": "err\n", "truncated": False}
    await denial(gateway, SYNC | {"action": "purge"})
    assert ran(gateway) == ["sync"]
    decisions = [(it["allowed"], it["decision"], it["outcome"]) for it in (await read(gateway, "gate"))["decisions"]]
    assert decisions == [
        (False, "refused", "mandate_denied"),
        (True, "replayed", "ok"),
        (True, "mandate_ok", "ok"),
        (True, "mandate_ok", "started"),
    ]


async def test_the_command_meets_no_shell_no_input_and_none_of_the_gateways_keys(gateway, home, monkeypatch):
    monkeypatch.setenv("MADE_UP_KEY", "hush")
    register(home.root, command=["printf", "%s|", "$HOME; *", "a b"])
    assert (await gateway.ok(RUN, SYNC))["stdout"] == "$HOME; *|a b|sync|"
    register(home.root, 'cat; echo "[$MADE_UP_KEY]"')
    assert (await gateway.ok(RUN, SYNC))["stdout"] == "[]\n"


async def test_a_long_output_keeps_its_end(gateway, home):
    register(home.root, r"head -c 3000000 /dev/zero; printf '\377end'")
    result = await gateway.ok(RUN, SYNC)
    assert (len(result["stdout"]), result["stdout"][-4:], result["truncated"]) == (2000, "\ufffdend", True)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"skill": "other"}, "skill_not_registered"),
        ({"action": "other"}, "action_not_allowed"),
        ({"mandate": "other"}, "mandate_mismatch"),
        ({"action": "sync; id"}, "invalid_arguments"),
        ({"action": "--force"}, "invalid_arguments"),
        ({"args": ["--force"]}, "invalid_arguments"),
    ],
)
async def test_a_caller_chooses_only_among_what_is_registered(gateway, changes, code):
    assert (await gateway.refusal(RUN, SYNC | changes), ran(gateway)) == (code, [])


async def test_a_skill_needs_a_mandate_in_the_callers_workspace(gateway, stranger, home):
    assert "No file in sun/delegations" in await denial(stranger)
    write_mandate(stranger.workspace)
    register(home.root, workspace=str(gateway.workspace))
    assert await stranger.refusal(RUN, SYNC) == "skill_not_registered"
    await gateway.ok(RUN, SYNC)
    register(home.root, mandate=None)
    assert "registers no mandate" in await denial(gateway)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mode": "Paused"}, "it is paused"),
        ({"mode": "revoked"}, "it is revoked"),
        ({"revoked_at": "2021-01-01"}, "it is revoked"),
        ({"mode": "enabled"}, "mode must be one of"),
        ({"valid_from": "2098-01-01"}, "not valid before 2098-01-01"),
        ({"expires_at": "2021-01-01"}, "expired after 2021-01-01"),
        ({"expires_at": "01/02/2099"}, "expires_at must be a date"),
        ({"expires_at": ...}, "expires_at"),
        ({"owner": ...}, "owner"),
        ({"stop_conditions": None}, "stop_conditions must not be empty"),
        ({"limits": "daily"}, "limits must have keys"),
        ({"allowed_actions": ["Status"]}, "allows only: Status"),
        ({"allowed_actions": "status"}, "allowed_actions"),
        ({"mode": "shadow", "shadow_safe_actions": ["check"]}, "allows only: nothing"),
        ({"limits": {"frequency": "now and then"}}, "limits.frequency must be"),
        ({"limits": {"max_items_per_day": "1,000"}}, "max_items_per_day must be"),
        ({"limits": {"max_items_per_day": 0}}, "max_items_per_day is 0"),
        ({"limits": {"max_item_per_day": 1}}, "max_item_per_day"),
        ({"max_items_per_day": 1}, "unknown field `max_items_per_day`"),
    ],
)
async def test_a_mandate_that_is_not_live_refuses_even_status_and_names_the_cause(gateway, changes, cause):
    write_mandate(gateway.workspace, **changes)
    assert cause in await denial(gateway, STATUS)
    assert ran(gateway) == []


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace(b"owner: ops", b"owner: [ops"), "not valid YAML at line"),
        (lambda text: text.replace(b"  limits:", b"  mode: paused\n  limits:"), "the key mode twice"),
        (lambda text: text.replace(b"ops", b"Jos\xe9"), "save it as UTF-8"),
        (lambda text: text + b"#" * 70_000, "at most 64 KiB"),
        (lambda text: b"[" * 900, "nested too deeply"),
        (lambda text: b"", "the key delegation"),
    ],
)
async def test_an_unreadable_mandate_refuses_and_names_the_cause(gateway, mandate, spoil, cause):
    mandate.write_bytes(spoil(mandate.read_bytes()))
    assert cause in await denial(gateway)
    mandate.rename(mandate.with_name("other.yml"))
    assert cause in await denial(gateway)
    assert cause in (await read(gateway, "delegations"))["mandates"][0]["problem"]


async def test_a_mandate_is_found_by_its_name_however_it_was_saved_but_only_if_it_is_alone(gateway, mandate):
    text = mandate.read_text().replace("'2099-12-31'", "2099-12-31  # inclusive") + "  revoked_at: null\n"
    mandate.with_name("renamed.yml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "Both nightly.yaml and renamed.yml" in await denial(gateway)
    mandate.unlink()
    await gateway.ok(RUN, SYNC)


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"mirror": {},}', "trailing comma"), ('{"mirror": {"actions": [], "command": "sh x"}}', "skill mirror")],
)
async def test_a_broken_list_of_skills_is_named(gateway, home, content, cause):
    home.action_skills.write_text(content)
    assert cause in (await gateway.call(RUN, SYNC))["error"]["hint"]
    assert cause in (await read(gateway, "delegations"))["problems"][0]


@pytest.mark.parametrize("mode", ["shadow", ...])
async def test_shadow_allows_only_harmless_actions_and_a_mandate_cannot_add_to_them(gateway, mode):
    write_mandate(gateway.workspace, mode=mode, shadow_safe_actions=["status", "sync"])
    await gateway.ok(RUN, STATUS)
    assert "in shadow mode it allows only: status." in await denial(gateway)


async def test_both_dates_are_whole_days_in_utc(gateway, clock):
    write_mandate(gateway.workspace, valid_from="2090-03-01", expires_at="2090-03-02")
    for moment, is_live in (
        ("02-28T23:59", False),
        ("03-01T00:00", True),
        ("03-02T23:59", True),
        ("03-03T00:00", False),
    ):
        clock.set(f"2090-{moment}:01Z")
        assert (await gateway.call(RUN, SYNC))["ok"] is is_live


@pytest.mark.parametrize(
    ("frequency", "period"), [("every 6 hours", 6 * HOUR), ("Cada 2 días", 2 * DAY), ("daily", DAY)]
)
async def test_the_frequency_binds_whatever_the_caller_says(gateway, clock, frequency, period):
    write_mandate(gateway.workspace, limits={"frequency": frequency})
    await gateway.ok(RUN, SYNC)
    clock.ahead = period - MINUTE
    assert "the next run at" in await denial(gateway, SYNC | {"automated": False})
    clock.ahead = period
    await gateway.ok(RUN, SYNC)


async def test_calls_that_arrive_together_get_exactly_the_days_volume(gateway, clock):
    clock.set("2090-03-01T23:00:00Z")
    write_mandate(gateway.workspace, limits={"max_items_per_day": 5})
    async with anyio.create_task_group() as tasks:
        for _ in range(12):
            tasks.start_soon(gateway.call, RUN, SYNC)
    (standing,) = (await read(gateway, "delegations"))["mandates"]
    assert (len(ran(gateway)), standing["runs_today"], standing["live"]) == (5, 5, False)
    clock.ahead += HOUR
    await gateway.ok(RUN, SYNC)


async def test_a_non_zero_exit_is_an_error_whose_output_is_kept(gateway, clock):
    (gateway.workspace / "broken").touch()
    key = clock.operation_id()
    first, again = [(await gateway.call(RUN, SYNC, operation_id=key))["error"] for _ in range(2)]
    assert (first["code"], first, ran(gateway)) == ("action_failed", again, ["sync"])
    assert first["hint"].startswith("It exited with status 3.")
    assert Path(first["hint"].split()[-1]).read_text() == "out\nerr\n"


async def test_three_failures_in_a_row_stop_a_mandate_until_the_operator_resumes_it(gateway, operator):
    write_mandate(operator.workspace)
    (broken := operator.workspace / "broken").touch()
    assert await operator.refusal("mandate.resume", {"name": "nightly"}, show_form=say_yes) == "mandate_not_stopped"
    assert [await operator.refusal(RUN, SYNC) for _ in range(3)] == ["action_failed"] * 3
    broken.unlink()
    write_mandate(operator.workspace, objective="Edited.")
    assert "3 runs in a row failed" in await denial(operator, STATUS)
    assert await gateway.sql("SELECT kind FROM outbox") == [("mandate_stopped",)]
    assert await gateway.refusal("mandate.resume", {"name": "nightly"}, show_form=say_yes) == "unknown_operation"
    await operator.ok("mandate.resume", {"name": "nightly"}, show_form=say_yes)
    await operator.ok(RUN, SYNC)


async def test_a_look_uses_up_no_turn_of_another_action(gateway):
    write_mandate(gateway.workspace, limits={"frequency": "daily"})
    for _ in range(2):
        for action in STATUS, SYNC:
            await gateway.call(RUN, action)
    assert ran(gateway) == ["status", "sync"]


async def test_a_look_makes_up_for_no_failure_and_a_files_name_resumes_its_mandate(operator, home):
    write_mandate(operator.workspace, "other.yaml", limits=None)
    (operator.workspace / "sun/delegations/nightly.yaml").unlink(missing_ok=True)
    register(home.root, '[ "$1" = status ]')
    for _ in range(3):
        await operator.ok(RUN, STATUS)
        assert await operator.refusal(RUN, SYNC) == "action_failed"
    assert "3 runs in a row failed" in await denial(operator)
    await operator.ok("mandate.resume", {"name": "other"}, show_form=say_yes)
    await operator.ok(RUN, STATUS)


async def test_another_folder_cannot_bring_its_own_mandate_for_a_skill_that_has_run(gateway, stranger, home):
    await gateway.ok(RUN, SYNC)
    write_mandate(stranger.workspace)
    assert "first ran in another workspace" in await denial(stranger)
    assert "first ran in another workspace" in (await read(stranger, "delegations"))["problems"][0]
    register(home.root, workspace=[str(gateway.workspace), str(stranger.workspace)])
    await stranger.ok(RUN, SYNC)


@pytest.mark.parametrize("seed", range(3))
async def test_random_histories_run_exactly_what_the_limits_allow(gateway, clock, seed):
    dice, started, failures = random.Random(seed), [], 0
    clock.set("2090-03-01T00:10:00Z")
    write_mandate(gateway.workspace, limits={"frequency": "every 90 minutes", "max_items_per_day": 4})
    hour, broken = 0, gateway.workspace / "broken"
    for _ in range(30):
        hour += (step := dice.choice((0, 1, 2, 5)))
        clock.ahead += step * HOUR
        fails = dice.random() < 0.4
        broken.touch() if fails else broken.unlink(missing_ok=True)
        today = [at for at in started if at // 24 == hour // 24]
        if failures < 3 and len(today) < 4 and (not started or hour - started[-1] >= 2):
            started.append(hour)
            failures = failures + 1 if fails else 0
        await gateway.call(RUN, SYNC)
        assert len(ran(gateway)) == len(started)


@pytest.mark.parametrize("how", ["cancelled", "out of time"])
@pytest.mark.full
async def test_a_run_that_is_cut_short_leaves_no_process_and_counts_as_failed(gateway, home, clock, monkeypatch, how):
    os.mkfifo(pids := gateway.workspace / "pids")
    register(home.root, "trap '' INT; setsid sleep 60 & away=$!; sleep 60 & echo $$ $! $away >pids; wait")
    monkeypatch.setattr(history, "RUN_SECONDS", 60 if how == "cancelled" else 1)
    key = clock.operation_id()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: gateway.call(RUN, SYNC, operation_id=key))
        started = (await anyio.to_thread.run_sync(pids.read_text)).split()
        if how == "cancelled":
            tasks.cancel_scope.cancel()
    assert [is_alive(pid) for pid in started] == [False] * 3
    code = await gateway.refusal(RUN, SYNC, operation_id=key)
    assert code == ("outcome_unknown" if how == "cancelled" else "operation_deadline")
    clock.ahead = 2 * MINUTE
    assert (await read(gateway, "delegations"))["mandates"][0]["failures_in_a_row"] == 1


async def test_nothing_runs_while_a_restore_has_left_the_counts_in_doubt(gateway, store, clock):
    await store.write(restores.record_restore)
    clock.ahead = MINUTE
    assert "restored backup" in await denial(gateway)
