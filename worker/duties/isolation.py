"""Running a rule that goes through many tasks, so that one faulty task does not hold up the others."""

import logging
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from shared.base.clock import Instant
from shared.store import Store, Tx
from shared.tasks.queueing import faults

log = logging.getLogger(__name__)

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


async def write_around_faults(store: Store, rule: Callable[[Tx, *Ts, Instant], T], *arguments: *Ts) -> T:
    """Run a rule as `store.write` does. If a task makes the rule raise, set that task aside and try again."""
    while True:
        try:
            return await store.write(rule, *arguments)
        except Exception as error:
            task_id = faults.blamed_for(error)
            if task_id is None or not await store.write(faults.set_aside, task_id):
                raise
            log.exception("Task %s is set aside, because the worker failed on it.", task_id[:8])
