import random

import pytest
from msgspec.structs import replace

from shared.base.clock import HOUR, MINUTE
from shared.spend import holds
from shared.tasks import risk
from shared.tasks.endings import USAGE_LIMIT, Outcome
from shared.tasks.spec import AccessPolicy, Spec
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio

FALLBACK = ["codex", "claude:haiku"]


async def hit_limit(gateway, claim, hours):
    await gateway.finish(claim, Outcome.FAILED, code=USAGE_LIMIT, resets_at=gateway.clock() + hours * HOUR)


async def test_each_takes_over_at_once_and_the_task_waits_only_for_the_earliest_reset(gateway, clock):
    task, claim = await gateway.active(provider="claude", fallback=FALLBACK)
    holders = []
    for fallback, hours in ((None, 3), ("codex", 1), ("claude:haiku", 2)):
        claim = claim or (await gateway.due())[0]
        assert claim.fallback == fallback
        spender = (await gateway.store.read(holds.get, claim.run_id)).spender
        holders.append((spender.provider, spender.model))
        await hit_limit(gateway, claim, hours)
        claim = None
    assert holders == [("anthropic", None), ("openai", None), ("anthropic", "haiku")]
    assert (await gateway.due(), (await gateway.view(task, "status"))["blocked_by"]) == ([], "usage_limit")
    clock.ahead += HOUR + MINUTE
    await gateway.finish(*await gateway.due())
    ended = await gateway.view(task, "result")
    assert (ended["status"], ended["result"]["fallback"], ended["digest"]) == ("completed", "codex", task["digest"])
    assert await gateway.sql("SELECT provider FROM usage_limits ORDER BY 1") == [("claude",), ("claude:haiku",)]


async def test_no_run_goes_to_an_agent_that_is_at_its_limit(gateway, clock):
    dice = random.Random(2)
    await gateway.authorized(provider="claude", fallback=FALLBACK)
    resets = {}
    for _ in range(30):
        free = [each for each in (None, *FALLBACK) if resets.get(each, 0) < clock()]
        claims = await gateway.due()
        assert [claim.fallback for claim in claims] == free[:1]
        for claim in claims:
            hours = dice.randint(1, 3)
            resets[claim.fallback] = clock() + hours * HOUR
            await hit_limit(gateway, claim, hours)
        clock.ahead += dice.choice((0, 0, 37 * MINUTE))


async def test_the_riskiest_agent_decides_the_risk_and_the_seal(gateway):
    site = replace(gateway.site, machine=replace(gateway.site.machine, unsealed={"gemini": "A Google login."}))
    ask = Spec("claude", "/p", "normal", 1, access_policy=AccessPolicy("read"))
    specs = [replace(ask, fallback=(name,)) for name in ("codex", "gemini:flash", "agy")]
    specs += [replace(spec, only_if="true") for spec in specs[:2]]
    assessed = [risk.assess(spec, "/p", site) for spec in specs]
    assert [each.risk for each in assessed] == ["low", "low", "high", "low", "high"]
    assert [each.sealed for each in assessed] == [True, False, False, True, False]


async def test_consent_covers_no_fallback_that_came_later_or_lost_its_seal(gateway):
    edited = await gateway.ok("task.update", ref(await gateway.authorized(provider="claude")) | {"fallback": ["codex"]})
    assert (await gateway.ok("task.approve", ref(edited)))["awaiting_approval"]

    scopes = {"mode": "write", "scopes": [str(gateway.workspace)]}
    sealed = await gateway.authorized(provider="claude", fallback=["gemini"], access_policy=scopes)
    gateway.site = replace(gateway.site, machine=replace(gateway.site.machine, unsealed={"gemini": "A Google login."}))
    assert (await gateway.due(), (await gateway.view(sealed))["awaiting_approval"]) == ([], True)


@pytest.mark.parametrize("fallback", [["shell"], ["nobody"], ["claude"], ["codex", "codex"], ["codex:"], ["codex:-x"]])
async def test_a_fallback_must_be_another_agent_or_model(gateway, fallback):
    fields = {"title": "t", "instructions": "i", "provider": "claude", "fallback": fallback}
    assert not (await gateway.call("task.create", fields))["ok"]
    assert (await gateway.call("task.create", fields | {"fallback": ["codex:a:b"]}))["ok"]
