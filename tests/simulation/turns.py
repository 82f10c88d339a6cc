"""One transaction at a time, in an order that a seed chooses. An actor can be killed on either side of any of them."""

import asyncio

from gateway.pipeline import trace


class Turns:
    def __init__(self, chance):
        self._chance = chance
        self._waiting = {}
        self._yielded = asyncio.Event()
        self._failure = None
        # The process that each actor is a part of.
        self.actors = {}

    def start(self, process, work):
        async def context():
            await self.wait()
            await work()

        actor = asyncio.create_task(context())
        actor.add_done_callback(self._ended)
        self.actors[actor] = process

    async def wait(self):
        self._waiting[asyncio.current_task()] = turn = asyncio.get_running_loop().create_future()
        self._yielded.set()
        await turn

    async def step(self, process=None):
        """Let one actor, of that process or of any, go on to its next wait."""
        await self.settle()
        if actors := [actor for actor, its in self.actors.items() if process in (None, its)]:
            self._waiting.pop(self._chance.choice(actors)).set_result(None)
            await self.settle()

    async def kill(self, process=None):
        await self.settle()
        for actor in [actor for actor, its in self.actors.items() if process in (None, its)]:
            del self._waiting[actor]
            actor.cancel()
            await self.settle()

    async def settle(self):
        while len(self._waiting) < len(self.actors):
            self._yielded.clear()
            await self._yielded.wait()
        if failure := self._failure:
            self._failure = None
            raise failure

    def _ended(self, actor):
        del self.actors[actor]
        self._failure = self._failure or (None if actor.cancelled() else actor.exception())
        self._yielded.set()


class TakingTurns:
    """The real store, with a turn before each transaction and another between a commit and its answer."""

    def __init__(self, store, turns):
        self._store, self._turns = store, turns
        self.commits = 0

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def write(self, rule, *arguments):
        if (
            rule is trace._insert_entries
        ):  # The audit of refusals waits by the real clock, and is no part of any invariant.
            return None
        await self._turns.wait()
        result = await self._store.write(rule, *arguments)
        self.commits += 1
        await self._turns.wait()
        return result

    async def read(self, query, *arguments):
        await self._turns.wait()
        return await self._store.read_inline(query, *arguments)

    read_inline = read
