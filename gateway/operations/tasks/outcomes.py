"""How each agent's code changes have turned out, and what they cost."""

from collections import defaultdict
from typing import Annotated

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import between
from shared.base.clock import DAY
from shared.base.money import usd
from shared.landing.work import StoredWork
from shared.store import Filter, Store, Tx
from shared.tasks import funding, rows
from shared.tasks.endings import Verdict
from shared.tasks.spec import RunProfile

MOST_TASKS = 2000


class ReadOutcomes(Arguments, frozen=True, kw_only=True):
    days: Annotated[int, between(1, 365, "Count the tasks that were created in this many days.")] = 7


class AgentOutcomes(Struct, kw_only=True):
    agent: str
    tasks: int
    passed: int
    # These were landed through Solar, or pushed as a pull request.
    landed: int
    cost_usd: float | None
    # This spreads the cost of all the agent's tasks, including those that never landed.
    cost_per_landed_usd: float | None


class Outcomes(Struct):
    agents: list[AgentOutcomes]
    truncated: bool


@declare.async_read("task.outcomes")
async def read_outcomes(store: Store, args: ReadOutcomes, call: Call) -> Outcomes:
    """For each provider and model, count its worktree tasks that passed and landed, with the cost of each landed one.

    It counts the latest 2,000 tasks that write and have a result.
    """
    return await store.read(_count, args.days, call)


def _count(tx: Tx, days: int, call: Call) -> Outcomes:
    where = Filter().add("created_at >= ? AND result_attempt IS NOT NULL", call.now - days * DAY)
    where.add_unindexed("workspace", call.visible_workspaces(tx)).add("profile = ?", RunProfile.SCOPED_WRITE)
    tasks = rows.TASKS.all(tx, f"{where} ORDER BY created_at DESC LIMIT ?", *where.parameters, MOST_TASKS + 1)
    by_agent: defaultdict[str, list[StoredWork]] = defaultdict(list)
    for task in tasks[:MOST_TASKS]:
        spec = task.known_spec
        if spec.worktree:
            by_agent[spec.provider_and_model].append(StoredWork.of(tx, task))
    return Outcomes([_of_agent(tx, agent, by_agent[agent]) for agent in sorted(by_agent)], len(tasks) > MOST_TASKS)


def _of_agent(tx: Tx, agent: str, works: list[StoredWork]) -> AgentOutcomes:
    cost = sum(funding.task_cost(tx, work.task) for work in works)
    landed = sum(bool(work.landings) for work in works)
    return AgentOutcomes(
        agent=agent,
        tasks=len(works),
        passed=sum(work.report.verdict is Verdict.PASSED for work in works),
        landed=landed,
        cost_usd=usd(cost),
        cost_per_landed_usd=usd(cost // landed) if landed else None,
    )
