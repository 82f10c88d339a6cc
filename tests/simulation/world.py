"""One seed's history: the clock, the ids, the actors and the faults."""

import itertools
import json
import random
import sqlite3
import tempfile
import uuid
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

from gateway.calls.call import Caller, Request, Role
from gateway.operations import pool
from gateway.pipeline.pipeline import Pipeline
from shared.base import ids
from shared.base.clock import DAY, HOUR, MINUTE, SECOND
from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.records import workers
from shared.store import open_store
from tests.simulation.clients import Clients
from tests.simulation.invariants import LIMIT_USD, Invariants
from tests.simulation.repository import Repository
from tests.simulation.turns import TakingTurns, Turns
from tests.simulation.upgrades import upgrade
from tests.simulation.workers import Workers

STEPS = 300

_GATEWAYS = 3
_MOST_ACTORS = 4
_JUMPS = (MINUTE, 6 * MINUTE, 6 * MINUTE, 2 * HOUR, DAY, 4 * DAY, 500 * DAY, -MINUTE, -10 * MINUTE)
_WRONG_BY = 400 * DAY
_START = 1_800_000_000 * SECOND


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.serial = itertools.count(1)
        self.turns = Turns(self.chance)
        self.history = []
        # One history in four is mostly of code changes. Those take real git commands, and so much longer.
        self.has_repository = seed % 4 == 3
        self.repository = None
        self._now = _START + self.chance.randrange(DAY)
        # Apart, so that a change to how many ids a rule takes does not change which history a seed stands for.
        self._entropy = random.Random(seed)

    @property
    def home(self):
        return self._home

    def note(self, *what):
        self.history.append(what)

    def clock(self):
        return self._now

    async def run(self):
        failure = None
        with (
            tempfile.TemporaryDirectory() as folder,
            patch.multiple(ids, uuid4=self._uuid4, uuid7=self._uuid7),
            patch.object(pool.files, "replace", self._write_proposal),
            patch("shared.base.clock.now", self.clock),
        ):
            self._home, self._folder = Home(Path(folder, "solar")), folder
            async with AsyncExitStack() as stack:
                if self.has_repository:
                    self.repository = Repository(self, folder)
                    stack.enter_context(self.repository.patches())
                store = await stack.enter_async_context(open_store(self._home, self.clock))
                await self._set_up(Pipeline(self._home, store, Caller(Role.OPERATOR, "cli", folder)))
                witness = stack.enter_context(closing(sqlite3.connect(self._home.database)))
                self.invariants = Invariants(witness, self.clock)
                self.store = TakingTurns(store, self.turns)
                self.site = workers.RunSite(assumed_machine(self._home), Config())
                try:
                    await self._live(Clients(self), Workers(self), stack)
                except Exception as error:
                    failure = error  # Raised from here, it would come out wrapped in a group.
                await self.turns.kill()
        if failure:
            raise failure
        return self.history

    async def _set_up(self, owner):
        for operation, arguments in (
            ("budget.set", {"limit_usd": LIMIT_USD, "period": "daily"}),
            ("prices.set", {"provider": "anthropic", "model": "m", "input": 1, "output": 1}),
        ):
            assert (await owner.call(Request(operation=operation, arguments=arguments))).envelope.ok

    async def _live(self, clients, workers, stack):
        chance, turns = self.chance, self.turns
        gateways = [self._new_gateway() for _ in range(_GATEWAYS)]
        upgrade_step = chance.randrange(STEPS // 4, 3 * STEPS // 4)
        wrong_clock_step = chance.randrange(2 * STEPS)
        for step in range(STEPS * 4 if self.repository else STEPS):
            self._now += chance.randrange(SECOND)
            roll = chance.random()
            if step == upgrade_step:
                await self._upgrade(stack)
            elif step == wrong_clock_step:
                await self._start_under_a_wrong_clock(workers)
            elif roll < 0.02 and (not self.repository or self._is_landing() or chance.random() < 0.2):
                if self.repository and self._is_landing():
                    self.note("landing", "cut short")
                await turns.kill(lost := chance.choice(gateways))
                gateways[gateways.index(lost)] = self._new_gateway()
            elif roll < 0.045 and self.repository and chance.random() < 0.8:
                pass  # A change takes many steps to land, so faults are rarer until then.
            elif roll < 0.03:
                lost = workers.replace()
                if chance.random() < 0.7:
                    await turns.kill(lost)
            elif roll < 0.045:
                self._now += (jump := chance.choice(_JUMPS))
                self.note("clock", "jumped over a year" if jump > 365 * DAY else "jumped")
            elif roll < 0.11 and (owner := chance.choice(workers.alive)) not in turns.actors.values():
                turns.start(owner, partial(workers.work, owner))
            elif roll < 0.5 and len(turns.actors) < _MOST_ACTORS:
                turns.start(gateway := chance.choice(gateways), partial(clients.forwarded(), gateway))
            await turns.step()
            self.invariants.check()
            if self.repository:
                self.repository.judge(self.invariants)
            gateways = [self._new_gateway() if one in clients.told_to_reconnect else one for one in gateways]

    def _is_landing(self):
        return bool(
            self.invariants.sql(
                "SELECT 1 FROM journal WHERE owner IS NOT NULL AND data_json IS NULL AND refusal_code IS NULL"
            )
        )

    def _new_gateway(self):
        """Like any process that starts, it is of the version that is installed now."""
        gateway = Pipeline(self._home, self.store, Caller(Role.CLIENT, "mcp", self._folder))
        gateway._is_nested = False  # These runs have no processes to descend from.
        return gateway

    async def _upgrade(self, stack):
        is_additive = self.chance.random() < 0.5
        await self.turns.settle()
        store = await upgrade(self, self._home, stack, is_additive=is_additive)
        if not is_additive:
            self.invariants.shut_out(self.store)
        self.store = TakingTurns(store, self.turns)
        self.note("upgrade", "additive" if is_additive else "shuts out")

    async def _start_under_a_wrong_clock(self, workers):
        """One worker makes one pass while the clock is far ahead. Then the clock is put right."""
        await self.turns.settle()
        self._now += _WRONG_BY
        workers.replace()
        owner = workers.alive[-1]
        self.turns.start(owner, partial(workers.work, owner, keeps_house=True))
        while owner in self.turns.actors.values():
            await self.turns.step(owner)
            self.invariants.check()
        self._now -= _WRONG_BY
        self.note("clock", "was wrong")

    def _write_proposal(self, path, content):
        self.invariants.effects.append(f"{json.loads(content)['exclusive_wait_seconds']} seconds")

    def _uuid4(self):
        return uuid.UUID(int=self._entropy.getrandbits(128), version=4)

    def _uuid7(self):
        return uuid.UUID(
            f"{self._now // 1000:012x}7{self._entropy.getrandbits(12):03x}8{self._entropy.getrandbits(60):015x}"
        )
