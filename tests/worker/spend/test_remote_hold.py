"""The worker's side of a run on a remote ledger, against a server that is not Solar, and one that goes away."""

import pytest

from shared.spend import holds
from shared.spend.usage import Tokens
from shared.tasks.endings import ModelCall
from shared.tasks.runs import metering
from tests.support.solwyn_api import ALLOWED, DENIED, INGESTED, PROJECT, drop, reply
from worker.base.failure import CannotStartYet
from worker.base.stop_switch import StopSwitch
from worker.duties.charges import Charges
from worker.spend import remote_hold
from worker.spend.remote_hold import RemoteHold

pytestmark = pytest.mark.anyio


@pytest.fixture
async def run(client, store, home, monkeypatch):
    monkeypatch.delenv("SOLAR_API_URL", raising=False)
    await client.authorized(provider="claude")
    ((task, claim),) = await client.claim()
    hold = RemoteHold(store, home, task, claim.run_id, task.spec.ledger)
    yield hold, claim
    await hold.close(has_begun=False)


@pytest.mark.parametrize("answer", [reply(DENIED), reply(ALLOWED | {"remaining_budget": 0.05}), drop, reply({})])
async def test_without_a_yes_from_solwyn_the_task_goes_back_in_line(api, run, answer):
    api.on("/budgets/check", answer)
    with pytest.raises(CannotStartYet):
        await run[0].reserve()


async def test_solwyn_sets_the_cap_at_the_start_and_is_sent_each_call_until_it_takes_it(
    api, run, client, store, home, clock
):
    hold, claim = run
    api.on("/budgets/check", reply(ALLOWED))
    api.on("/metadata/ingest", drop, reply(INGESTED, 202))
    await hold.reserve()
    assert (await store.read(metering.get_allowance, claim.run_id)).cap == 9 * 10**9
    calls = [ModelCall("1", "claude-sonnet-4-5", Tokens(input_tokens=1000))]
    await store.write(metering.charge, claim.run_id, calls, False)
    duty = Charges(store, home)
    while due := await duty.run_once():
        clock.ahead += due - clock()
    first, second = (request.body for request in api.heard if request.path == "/metadata/ingest")
    assert (first, first[0]["agent_run_id"], first[0]["input_tokens"]) == (second, claim.run_id, 1000)


async def test_a_run_stops_before_a_hold_that_cannot_be_renewed_lapses(api, run, monkeypatch):
    monkeypatch.setattr(remote_hold, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(holds, "LIFE", 300_000)
    api.on("/solar/ledger.hold_run", reply({"project_id": PROJECT, "cap": 10**9}, solar_additions=1), drop)
    await run[0].reserve()
    await run[0].keep_renewed(stop_switch := StopSwitch())
    assert stop_switch.reason.code == "ledger_unreachable"
