"""The real pipeline on a real database, in this process, with a clock that a test can move."""

from datetime import datetime

import msgspec

from gateway.calls.call import Request, Role
from shared.base import clock, ids
from shared.installation.config import Config
from shared.installation.machine import Machine
from shared.records.workers import RunSite
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.queueing import admission, timers
from shared.tasks.runs import runs
from tests.support.raw_client import ref

ROLES = {"mcp": Role.CLIENT, "cli": Role.OPERATOR}


class Clock:
    def __init__(self):
        self.ahead = 0

    def __call__(self):
        return clock.now() + self.ahead

    def set(self, moment):
        self.ahead = clock.from_datetime(datetime.fromisoformat(moment)) - clock.now()

    def operation_id(self, offset=0):
        """An id as a caller would mint it, by this clock."""
        milliseconds = f"{(self() + offset) // 1000:012x}"
        return f"{milliseconds[:8]}-{milliseconds[8:]}{ids.ordered_id()[13:]}"


async def say_yes(form):
    return True


class Gateway:
    def __init__(self, pipeline, store, clock, workspace):
        self.pipeline = pipeline
        self.store = store
        self.clock = clock
        self.workspace = workspace
        self.site = RunSite(Machine("/home/user", "/data/solar"), Config())

    async def call(self, operation, arguments=None, **beside):
        # A caller with a moved clock mints ids by that clock.
        if self.clock.ahead and "approval_id" not in beside:
            beside.setdefault("operation_id", self.clock.operation_id())
        reply = await self.pipeline.call(Request(operation=operation, arguments=arguments or {}, **beside))
        return msgspec.json.decode(msgspec.json.encode(reply.envelope))

    async def ok(self, operation, arguments=None, **beside):
        envelope = await self.call(operation, arguments, **beside)
        assert envelope["ok"], envelope
        return envelope["data"]

    async def refusal(self, operation, arguments=None, **beside):
        envelope = await self.call(operation, arguments, **beside)
        assert not envelope["ok"], envelope
        return envelope["error"]["code"]

    async def create(self, **fields):
        return await self.ok("task.create", {"title": "t", "instructions": "true", "provider": "shell"} | fields)

    async def authorized(self, **fields):
        return await self.ok("task.authorize_run", ref(await self.create(queue=True, **fields)), show_form=say_yes)

    async def view(self, task, view="detail", **arguments):
        return await self.ok("task.get", {"task_id": task["task_id"], "view": view, **arguments})

    async def claim(self):
        return await self.store.write(admission.claim, "owner", self.site)

    async def tick(self):
        """Do what the worker does by the clock. Returns when more is due."""
        await self.store.write(timers.fire, self.site)
        return await self.store.read(timers.next_due, self.site.config)

    async def active(self, **fields):
        task = await self.authorized(**fields)
        ((_, claim),) = await self.claim()
        return await self.view(task), claim

    async def due(self):
        """The claims of one pass of the worker."""
        await self.tick()
        return [claim for _, claim in await self.claim()]

    async def finish(self, claim, outcome=Outcome.COMPLETED, result="", code="broke", **facts):
        report = RunReport() if outcome is Outcome.COMPLETED else RunReport(error_code=code, error="It broke.", **facts)
        await self.store.write(runs.finish, claim, Ending(outcome, report, result))

    async def ended(self, outcome=Outcome.COMPLETED, result="", **fields):
        task, claim = await self.active(**fields)
        await self.finish(claim, outcome, result)
        return await self.view(task)

    async def notes(self, task, event):
        return [found["note"] for found in (await self.view(task, "history"))["events"] if found["event"] == event]

    async def sql(self, statement, *parameters):
        return await self.store.read(lambda tx: tx.rows(statement, *parameters))
