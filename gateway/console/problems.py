"""The errors that the console shows in place of the page that was asked for."""

from http import HTTPStatus

from msgspec import Struct

from gateway.calls.envelope import Error
from shared.base.errors import Code, Exit


class Problem(Struct, frozen=True):
    status: HTTPStatus
    heading: str
    # Text between backticks is shown as a command.
    advice: str

    @staticmethod
    def from_error(operation: str, error: Error) -> "Problem":
        code = error.refusal.code
        if operation.startswith("approval.") and code in _NOT_WAITING_CODES:
            return _NOT_WAITING
        status = _STATUSES.get(code.exit_status, HTTPStatus.CONFLICT)
        default = Problem(status, error.message.removesuffix("."), error.hint.removeprefix("arguments."))
        return _REWORDED.get(code, default)


NO_SUCH_PAGE = Problem(HTTPStatus.NOT_FOUND, "There is no such page", "Check the address, or choose a page above.")
WRONG_HOST = Problem(HTTPStatus.FORBIDDEN, "This is not the console's address", "Use the link as it was printed.")
WRONG_ORIGIN = Problem(
    HTTPStatus.FORBIDDEN,
    "This request came from another site",
    "Nothing was read or changed. To open the console, paste its link into the address bar.",
)
SIGNED_OUT = Problem(
    HTTPStatus.UNAUTHORIZED,
    "This browser is not signed in",
    "A sign-in link works once. Run `solar console` in a terminal for a new one.",
)
READ_ONLY = Problem(
    HTTPStatus.FORBIDDEN, "This console is read-only", "To change something, run `solar console` in a terminal."
)
WORK_CHANGED = Problem(
    HTTPStatus.CONFLICT,
    "The work has changed",
    "Its branch moved after the page showed it, so nothing was done. Look at it again, then decide.",
)
EMPTY_REPLY = Problem(HTTPStatus.BAD_REQUEST, "There is nothing to send", "Write something first.")
NO_SUCH_LINE = Problem(HTTPStatus.BAD_REQUEST, "The comment names no line", "Choose a line by its number in the diff.")
NOT_A_NUMBER = Problem(HTTPStatus.BAD_REQUEST, "The address has a mistake", "A count in it is not a whole number.")
SLOW_LEDGER = Problem(HTTPStatus.GATEWAY_TIMEOUT, "The ledger is not answering", "This page keeps asking.")
INCOMPLETE_LEDGER_REPLY = Problem(
    HTTPStatus.BAD_GATEWAY,
    "The ledger's answer lacks what this page shows",
    "`solar costs` and `solar budget` print it as it is.",
)

_NOT_WAITING = Problem(
    HTTPStatus.GONE, "This no longer waits for you", "It was decided, withdrawn or has expired. Nothing was changed."
)
_NOT_WAITING_CODES = (Code.NOTHING_PENDING, Code.TASK_AUTHORIZATION_NOT_REQUIRED, Code.TASK_STATE_REFUSED)
# The standard messages for these codes are written for a program, so the console rewords them for a person.
_REWORDED = {
    Code.TASK_CHANGED: Problem(
        HTTPStatus.CONFLICT,
        "The task has changed",
        "It changed after the page showed it, so nothing was done. Look at it again, then decide.",
    ),
    Code.RUN_NOT_FOUND: Problem(HTTPStatus.NOT_FOUND, "The task has no such run", "Its page lists those that it has."),
}
_STATUSES = {
    Exit.USAGE: HTTPStatus.BAD_REQUEST,
    Exit.DENIED: HTTPStatus.FORBIDDEN,
    Exit.NOT_FOUND: HTTPStatus.NOT_FOUND,
}


class PageRefused(Exception):
    """A call that a page depends on has failed, so the problem is shown in place of the page."""

    def __init__(self, problem: Problem, code: Code | None = None, approval_id: str | None = None) -> None:
        self.problem = problem
        # If an operation refused, these are its code and any approval that it waits for.
        self.code = code
        self.approval_id = approval_id
