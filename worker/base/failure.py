"""Why a run did not complete."""

import logging
from collections.abc import Awaitable

from shared.base.errors import Refusal
from shared.git.commands import GitError
from shared.tasks.endings import Outcome

log = logging.getLogger(__name__)


class Failure(Exception):
    def __init__(self, code: str, message: str, outcome: Outcome = Outcome.FAILED) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.outcome = outcome


class NotNow(Failure):
    """The run cannot begin yet. A queued task goes back in line with these changes; `solar run` just fails."""

    def __init__(self, code: str, message: str, **changes: object) -> None:
        super().__init__(code, message)
        self.changes = changes


async def caught(work: Awaitable[Failure | None]) -> Failure | None:
    """Do a part of a run, and turn whatever it raises into the run's failure. The worker itself goes on."""
    try:
        return await work
    except Exception as raised:
        match error := innermost(raised):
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


def innermost(error: BaseException) -> BaseException:
    """A task group wraps even a lone exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
