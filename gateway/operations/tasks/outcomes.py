"""How each agent's code changes have turned out, and what they cost."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from gateway.operations.fields import between
from shared.base.clock import DAY
from shared.base.money import usd
from shared.landing.work import StoredWork
from shared.store import Filter, Store, Tx
from shared.tasks import rows
from shared.tasks.endings import Outcome, Verdict
from shared.tasks.model import Task
from shared.tasks.runs.runs import RUNS, Run
from shared.tasks.spec import RunProfile

MOST_TASKS = 2000
_MOST_RUNS_OF_A_TASK = 400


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


class _Try(NamedTuple):
    agent: str
    has_passed: bool
    has_landed: bool
    cost_nanodollars: int


@declare.async_read("task.outcomes")
async def read_outcomes(store: Store, args: ReadOutcomes, call: Call) -> Outcomes:
    """For each provider and model, count its worktree tasks that passed and landed, with the cost of each landed one.

    It counts the latest 2,000 tasks that write and have a result. Each run of a recurring task counts as one.
    """
    return await store.read(_count, args.days, call)


def _count(tx: Tx, days: int, call: Call) -> Outcomes:
    where = Filter().add("created_at >= ? AND result_attempt IS NOT NULL", call.now - days * DAY)
    where.add_unindexed("workspace", call.visible_workspaces(tx)).add("profile = ?", RunProfile.SCOPED_WRITE)
    tasks = rows.TASKS.all(tx, f"{where} ORDER BY created_at DESC LIMIT ?", *where.parameters, MOST_TASKS + 1)
    by_agent: defaultdict[str, list[_Try]] = defaultdict(list)
    for task in tasks[:MOST_TASKS]:
        for one_try in _tries_at(tx, task) if task.known_spec.worktree else ():
            by_agent[one_try.agent].append(one_try)
    return Outcomes([_of_agent(agent, by_agent[agent]) for agent in sorted(by_agent)], len(tasks) > MOST_TASKS)


def _tries_at(tx: Tx, task: Task) -> Iterator[_Try]:
    """Yield one try for each agent that had a run, and in a recurring task one for each run."""
    spec = task.known_spec
    work = StoredWork.of(tx, task)
    clauses = "WHERE task_id = ? AND outcome != ? ORDER BY attempt DESC LIMIT ?"
    groups: defaultdict[tuple[str, int], list[Run]] = defaultdict(list)
    for run in RUNS.all(tx, clauses, task.id, Outcome.SKIPPED, _MOST_RUNS_OF_A_TASK):
        groups[run.fallback or spec.provider_and_model, run.attempt if spec.recurrence else 0].append(run)
    landed_tips = {landing.tip for landing in work.landings}
    for (agent, _), group in groups.items():
        cost = sum(run.known_report.cost_nanodollars or 0 for run in group)
        if spec.recurrence:
            report = group[0].known_report
            has_landed = bool(report.worktree and report.worktree.branch and report.worktree.commit in landed_tips)
            yield _Try(agent, report.verdict is Verdict.PASSED, has_landed, cost)
        else:
            # The work goes to the credit of the agent that finished it.
            is_last = work.run in group
            yield _Try(agent, is_last and work.report.verdict is Verdict.PASSED, is_last and bool(landed_tips), cost)


def _of_agent(agent: str, tries: list[_Try]) -> AgentOutcomes:
    cost = sum(each.cost_nanodollars for each in tries)
    landed = sum(each.has_landed for each in tries)
    return AgentOutcomes(
        agent=agent,
        tasks=len(tries),
        passed=sum(each.has_passed for each in tries),
        landed=landed,
        cost_usd=usd(cost),
        cost_per_landed_usd=usd(cost // landed) if landed else None,
    )
