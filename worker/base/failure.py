"""Why a run did not complete."""

import logging
from collections.abc import Awaitable

from shared.base.errors import Refusal
from shared.git.commands import GitError
from shared.tasks.endings import NOTHING_TO_DO, Outcome

log = logging.getLogger(__name__)


class Failure(Exception):
    """The reason why a run did not complete. A step of the run may either raise it or return it."""

    def __init__(self, code: str, message: str, outcome: Outcome = Outcome.FAILED) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.outcome = outcome


class CannotStartYet(Failure):
    """The run cannot begin yet.

    A queued task goes back to the queue, and `changes` are applied to its row. Under `solar run`, the run just fails.
    """

    def __init__(self, code: str, message: str, **changes: object) -> None:
        super().__init__(code, message)
        self.changes = changes


class NothingToDo(Failure):
    """The run is not needed, so it ends as skipped before its agent or script starts."""

    def __init__(self, reason: str) -> None:
        super().__init__(NOTHING_TO_DO, reason, Outcome.SKIPPED)


async def catch_failure(work: Awaitable[Failure | None]) -> Failure | None:
    """Await one step of a run, and return its failure. An exception becomes a failure too, so the worker goes on."""
    try:
        return await work
    except Exception as raised:
        error = unwrap_group(raised)
        match error:
            case Failure():
                return error
            case Refusal():
                return Failure(str(error.code), error.hint)
            case GitError():
                return Failure("git_failed", str(error))
            case OSError():
                return Failure("system_error", str(error))
        log.exception("A run failed unexpectedly.")
        return Failure("executor_failed", "The worker failed; its log has details.", Outcome.UNKNOWN)


def unwrap_group(error: BaseException) -> BaseException:
    """Return the first exception inside any exception groups. A task group wraps even a lone exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
