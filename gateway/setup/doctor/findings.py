"""What a check is given, and what it answers."""

from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from gateway.calls.call import Caller, Request
from gateway.pipeline.pipeline import Pipeline
from shared.base import text
from shared.installation.config import Config
from shared.installation.home import Home
from shared.store import Store

T = TypeVar("T")


class Finding(Struct, frozen=True):
    check: str
    # A warning means that Solar works but could do more. A problem means that something that was set up does not work.
    state: Literal["ok", "warning", "problem"]
    detail: str
    fix: str | None = None
    # Shell commands that carry out the fix, for the user to paste.
    commands: str | None = None
    # The step of a rehearsal that failed.
    step: str | None = None


def ok(check: str, detail: str) -> Finding:
    return Finding(check, "ok", text.storable(detail))


def warning(check: str, detail: str, fix: str, commands: str | None = None) -> Finding:
    return Finding(check, "warning", text.storable(detail), text.storable(fix), commands)


def problem(check: str, detail: str, fix: str) -> Finding:
    return Finding(check, "problem", text.storable(detail), text.storable(fix))


class CheckFailed(Exception):
    """A check could not be carried out. It is reported as a problem."""

    def __init__(self, detail: str, fix: str) -> None:
        super().__init__(detail)
        self.detail = detail
        self.fix = fix


class Installation(Struct, frozen=True):
    """What a check examines. A Refusal that a check raises becomes a problem, with its hint as the fix."""

    home: Home
    caller: Caller
    config: Config
    store: Store
    pipeline: Pipeline
    # A rehearsal sends no login anywhere, so no check beside it may have one refreshed.
    leaves_logins_alone: bool

    async def read(self, operation: str, result: type[T], /, **arguments: object) -> T:
        """Call a read operation through the pipeline, and return its result or raise its refusal."""
        envelope = (await self.pipeline.call(Request(operation=operation, arguments=arguments))).envelope
        if envelope.error:
            raise envelope.error.refusal
        return msgspec.json.decode(envelope.data, type=result)
