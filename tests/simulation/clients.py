"""What clients do: calls with ids of their own, which they repeat whether or not they heard an answer."""

import json
import re

from gateway.calls.call import Request
from shared.base import ids
from tests.simulation.invariants import require

_VERBS = ("approve", "update", "update", "cancel", "requeue", "requeue", "return_to_draft", "archive")
_MODEL = {"provider": "anthropic", "model": "m"}


class Clients:
    def __init__(self, world):
        self._world, self._chance, self._invariants = world, world.chance, world.invariants
        self._sent, self._reservations = [], []
        self.told_to_reconnect = set()

    def forwarded(self):
        """Something to do, given a gateway."""
        weights = {self._create: 5, self._authorize: 6, self._change: 4, self._repeat: 4, self._check: 2}
        weights |= {self._confirm: 2, self._propose: 1, self._page: 1, self._reply: 2}
        if self._world.repository:
            weights = {self._create_change: 1, self._authorize: 4, self._land: 4, self._reply: 1, self._repeat: 3}
        return self._chance.choices([*weights], weights.values())[0]

    async def _create(self, gateway):
        chance, fields = (
            self._chance,
            {"title": (operation_id := ids.ordered_id()), "queue": self._chance.random() < 0.9},
        )
        kind = chance.choice(["script", "work", "question"])
        fields |= {"instructions": self._text(kind), "provider": "shell" if kind == "script" else "claude"}
        fields |= {"ask": {}} if kind == "question" else {}
        fields |= chance.choice(
            [
                {},
                {},
                {"retries": 1},
                {"budget_usd": 4},
                {"budget_usd": 9},
                {"only_if": "true"},
                {"fallback": ["claude:other"]} if kind != "script" else {},
                {"schedule": {"cron": "*/5 * * * *", "scheduled_timezone": "UTC"}},
            ]
        )
        if chance.random() < 0.15 and (other := self._some_task()):
            fields["depends_on"] = [other["task_id"]]
        await self._send(gateway, "task.create", fields, operation_id)

    async def _create_change(self, gateway):
        fields = {"title": (operation_id := ids.ordered_id()), "instructions": self._text("change"), "queue": True}
        fields |= {"provider": "claude", "worktree": True, "budget_usd": 1}
        fields |= self._chance.choice([{}, {}, {}, {"rivals": ["claude", "claude:other"]}])
        await self._send(gateway, "task.create", fields, operation_id)

    async def _reply(self, gateway):
        if task := self._some_task("instructions NOT LIKE 'script%' AND id IN (SELECT task_id FROM runs)"):
            await self._send(gateway, "task.reply", task | {"text": self._text("reply")})

    async def _land(self, gateway):
        if task := self._some_task("attention = 'to_land'"):
            await self._send(gateway, "task.land", {"task_id": task["task_id"]})

    async def _authorize(self, gateway):
        if task := self._some_task("waiting_since IS NOT NULL"):
            await self._send(gateway, "task.authorize_run", task)

    async def _change(self, gateway):
        verb = self._chance.choice(_VERBS)
        if task := self._some_task({"requeue": "status = 'error'", "approve": "status = 'draft'"}.get(verb, "TRUE")):
            ((text,),) = self._invariants.sql("SELECT instructions FROM tasks WHERE id = ?", task["task_id"])
            more = {"update": {"instructions": self._text(text.partition("-")[0])}, "archive": {"reason": "r"}}
            await self._send(gateway, f"task.{verb}", task | more.get(verb, {}))

    async def _check(self, gateway):
        tokens, operation_id = self._chance.randrange(12_000_000), ids.ordered_id()
        planned = _MODEL | {
            "estimated_input_tokens": tokens,
            "estimated_output_tokens": 0,
            "tags": {"id": operation_id},
        }
        if (checked := await self._send(gateway, "budget_check", planned, operation_id)) and checked["allowed"]:
            self._reservations.append(checked["reservation_id"])

    async def _confirm(self, gateway):
        if self._reservations:
            held = self._chance.choice(self._reservations)
            used = {"input_tokens": self._chance.randrange(3_000_000), "call_id": held}
            ways = {
                "budget_confirm": used | {"reservation_id": held},
                "record_call": used | _MODEL,
                "budget_release": {"reservation_id": held},
            }
            await self._send(gateway, *self._chance.choice([*ways.items()]))

    async def _propose(self, gateway):
        """An effect outside the database."""
        await self._send(
            gateway,
            "async_execution.propose",
            {"global_capacity": 3, "exclusive_wait_seconds": next(self._world.serial)},
        )

    async def _repeat(self, gateway):
        if self._sent:
            operation, arguments, operation_id = self._chance.choice(self._sent[-6:])
            await self._call(gateway, operation, arguments, operation_id, recover_only=self._chance.random() < 0.3)

    async def _page(self, gateway):
        expected, cursor = {task_id for (task_id,) in self._invariants.sql("SELECT id FROM tasks")}, None
        while page := await self._call(gateway, "task.list", {"limit": 2, "cursor": cursor}, None):
            expected -= {task["task_id"] for task in page["tasks"]}
            if (cursor := page["next_cursor"]) is None:
                break
        require(not expected or gateway in self.told_to_reconnect, 5, "paging lost a task")

    async def _send(self, gateway, operation, arguments, operation_id=None):
        self._sent.append(call := (operation, arguments, operation_id or ids.ordered_id()))
        return await self._call(gateway, *call)

    async def _call(self, gateway, operation, arguments, operation_id, **more):
        request = Request(
            operation=operation, arguments=arguments, operation_id=operation_id, show_form=self._person, **more
        )
        envelope = (await gateway.call(request)).envelope
        self._invariants.on_reply(request, envelope)
        if self._world.repository:
            self._world.repository.on_reply(request, envelope)
        if envelope.error and envelope.error.code == "restart_required":
            self.told_to_reconnect.add(gateway)
        self._world.note(operation, envelope.error.code if envelope.error else "ok")
        return json.loads(bytes(envelope.data))

    async def _person(self, form):
        await self._world.turns.wait()
        if answer := self._chance.choice([True, True, True, True, False, None]):
            self._invariants.on_consent(re.findall(r"\w+-\d+\.|\d+ seconds|(?<=Commit: )\w+", form.content))
        return answer

    def _text(self, kind):
        return f"{kind}-{next(self._world.serial)}."

    def _some_task(self, condition="TRUE"):
        """As it is now. By the time that the call is made, it may have changed."""
        found = self._invariants.sql(f"SELECT id, row_version FROM tasks WHERE {condition} ORDER BY rowid DESC LIMIT 4")
        return (
            dict(zip(("task_id", "expected_row_version"), self._chance.choice(found), strict=True)) if found else None
        )
