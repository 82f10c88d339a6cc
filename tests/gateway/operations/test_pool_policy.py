import json

import anyio
import msgspec
import pytest

from gateway.operations import registry
from tests.support.in_process import say_yes

pytestmark = pytest.mark.anyio

PROPOSE, APPLY = "async_execution.propose", "async_execution.apply"
FIVE = {"global_capacity": 5}


async def propose(gateway, arguments=FIVE, **beside):
    proposed = await gateway.ok(PROPOSE, arguments, **{"show_form": say_yes} | beside)
    return {name: proposed[name] for name in ("revision", "proposal_digest")}


async def test_a_policy_changes_only_when_its_proposal_is_applied(gateway):
    proposal = await propose(gateway, FIVE | {"provider_limits": [{"provider": "Codex", "limit": 2}]})
    assert (await gateway.ok("async_execution.get"))["global_capacity"] == 3
    assert await gateway.refusal(APPLY, proposal) == "approval_required"
    assert (await gateway.ok(APPLY, proposal, show_form=say_yes))["applied"]
    assert await gateway.refusal(APPLY, proposal, show_form=say_yes) == "proposal_changed"
    applied = await gateway.ok(APPLY, await propose(gateway, {"global_capacity": 1}), show_form=say_yes)
    assert (applied["revision"], applied["global_capacity"], applied["provider_capacity"]) == (2, 1, {"codex": 2})


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ({"global_capacity": 2}, {"global_capacity": 2}),
        ({"provider_limits": []}, {"provider_capacity": {}}),
        ({"exclusive_wait_seconds": 9}, {"exclusive_wait_seconds": 9}),
        ({"enabled_reader_profiles": []}, {"enabled_reader_profiles": []}),
    ],
)
async def test_a_proposal_keeps_every_field_that_it_leaves_out(gateway, change, changed):
    unusual = FIVE | {
        "provider_limits": [{"provider": "codex", "limit": 2}],
        "exclusive_wait_seconds": 7,
        "enabled_reader_profiles": ["ask_readonly_v1"],
    }
    before = await gateway.ok(APPLY, await propose(gateway, unusual), show_form=say_yes)
    after = await gateway.ok(APPLY, await propose(gateway, change), show_form=say_yes)
    assert after == before | changed | {"revision": 2}


async def test_only_the_exact_proposal_is_applied(gateway, home):
    assert await gateway.refusal(APPLY, {"revision": 1, "proposal_digest": "0" * 64}) == "proposal_missing"
    proposal = await propose(gateway)
    written = json.loads(home.policy_proposal.read_text())

    async def tamper_then_agree(form):
        home.policy_proposal.write_text(json.dumps(written | {"global_capacity": 4}))
        return True

    assert await gateway.refusal(APPLY, proposal, show_form=tamper_then_agree) == "proposal_changed"
    home.policy_proposal.write_text(json.dumps(written | {"global_capacity": 65}))
    assert await gateway.refusal(APPLY, proposal, show_form=say_yes) == "policy_invalid"
    assert (await gateway.ok("async_execution.get"))["revision"] == 0


async def test_the_operator_can_approve_a_call_that_is_then_repeated_once(gateway, operator, home):
    recovery = (await gateway.call(PROPOSE, FIVE))["recovery"]
    shown = await operator.ok("approval.show", {"id": recovery["approval_id"]})
    assert "Runs at once: 5" in shown["content"]
    await operator.ok("approval.grant", {"id": shown["id"], "digest": shown["digest"]})
    assert not home.policy_proposal.exists()
    first = await gateway.ok(PROPOSE, FIVE, approval_id=recovery["approval_id"])
    assert await gateway.refusal(PROPOSE, FIVE, approval_id=recovery["approval_id"]) == "approval_consumed"
    home.policy_proposal.unlink()
    assert await gateway.ok(PROPOSE, FIVE, **recovery) == first
    assert not home.policy_proposal.exists()


async def test_an_outside_effect_is_in_progress_then_unknown_and_never_repeated(gateway, clock, monkeypatch):
    begun, times = anyio.Event(), []

    async def hang(store, plan, call):
        times.append(plan)
        begun.set()
        await anyio.sleep_forever()

    monkeypatch.setitem(
        registry._OPERATIONS, PROPOSE, msgspec.structs.replace(registry._OPERATIONS[PROPOSE], carry_out=hang)
    )
    key = clock.operation_id()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: propose(gateway, operation_id=key))
        await begun.wait()
        assert await gateway.refusal(PROPOSE, FIVE, operation_id=key, show_form=say_yes) == "operation_in_progress"
        tasks.cancel_scope.cancel()
    assert await gateway.refusal(PROPOSE, FIVE, operation_id=key, show_form=say_yes) == "outcome_unknown"
    assert await gateway.refusal(PROPOSE, operation_id=key, recover_only=True) == "outcome_unknown"
    assert len(times) == 1


async def test_an_outside_effect_that_failed_is_remembered_as_failed(gateway, home, clock):
    (home.root / "async-tasks").write_text("in the way")
    key = clock.operation_id()
    assert await gateway.refusal(PROPOSE, FIVE, operation_id=key, show_form=say_yes) == "state_unavailable"
    (home.root / "async-tasks").unlink()
    assert await gateway.refusal(PROPOSE, FIVE, operation_id=key, show_form=say_yes) == "state_unavailable"


def test_the_command_shows_the_shape_of_a_limit_and_asks_for_a_terminal(solar):
    shape = '[{"provider": "claude", "limit": 2}]'
    assert shape in " ".join(solar.cli("pool", "--help").stdout.split())
    assert shape in solar.cli("pool", "--provider-limits", '{"claude": 1}').stderr
    refused = solar.cli("pool", "--global-capacity", "4")
    assert (refused.returncode, "Type this command in a terminal." in refused.stderr) == (4, True)
    assert solar.data("approve")["pending"] == []
    assert solar.at_terminal("pool", "--provider-limits", shape, answer="y")[0] == 0
    assert solar.data("pool")["provider_capacity"] == {"claude": 2}
