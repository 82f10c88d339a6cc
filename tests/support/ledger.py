"""The ledger in this process, with amounts in place of token counts."""

import msgspec

from shared.base import ids
from shared.base.clock import to_datetime
from shared.spend import charges, projects
from shared.spend.usage import Receipt

CHEAP = {"provider": "acme", "model": "cheap"}
DEAR = {"provider": "zenith", "model": "dear"}


def tokens_for(usd):
    """Of input to `cheap`."""
    return round(usd * 1_000_000)


def planned(usd, **more):
    return CHEAP | {"estimated_input_tokens": tokens_for(usd), "estimated_output_tokens": 0} | more


def receipt(timestamp, input_tokens, output_tokens=0, **more):
    facts = {"call_id": ids.random_id(), "sdk_instance_id": "app", "status": "success", "is_model_fallback": False}
    used = {"timestamp": timestamp, "input_tokens": input_tokens, "output_tokens": output_tokens, "latency_ms": 0}
    return CHEAP | facts | used | more


def record_many(tx, count, facts, now):
    """The first call has no input tokens, and each has one more than the last."""
    for number in range(count):
        made = msgspec.convert(receipt(to_datetime(now), number, **facts), Receipt)
        charges.record(tx, projects.get(tx, None), made, now)


class Ledger:
    def __init__(self, gateway, operator, clock):
        self.ok, self.call, self.refusal, self.sql = gateway.ok, gateway.call, gateway.refusal, gateway.sql
        self.owner = operator
        self.clock = clock

    async def limit(self, usd, **more):
        return await self.owner.ok("budget.set", {"limit_usd": usd} | more)

    async def rule(self, type, **fields):
        return (await self.owner.ok("budget.rule.add", {"condition": {"type": type} | fields}))["rule_key"]

    async def change(self, rule_key, action, **more):
        return await self.owner.ok("budget.rule.change", {"rule_key": rule_key, "action": action} | more)

    async def check(self, usd, **more):
        return await self.ok("budget_check", planned(usd, **more))

    async def confirm(self, checked, usd, **more):
        used = {"reservation_id": checked["reservation_id"], "input_tokens": tokens_for(usd)}
        return await self.ok("budget_confirm", used | more)

    async def spend(self, usd, **more):
        return await self.ok("record_call", CHEAP | {"input_tokens": tokens_for(usd)} | more)

    async def made(self, *facts, **more):
        """Report a call that was made at a given time."""
        return await self.ok("budget_confirm", {"record_only": receipt(*facts, **more)})

    async def made_many(self, count, **facts):
        await self.owner.store.write(record_many, count, facts)

    async def spent_and_held(self):
        status = await self.ok("budget_status")
        return status["spent_usd"], status["held_usd"]

    async def fired(self, **filters):
        events = (await self.ok("list_alert_events", filters))["events"]
        return [event for event in events if event["event_type"] == "fired"]
