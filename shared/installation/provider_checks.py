"""What the worker reports to `doctor`, having tried each agent CLI as a run would start it."""

from msgspec import Struct

from shared.base import text
from shared.installation.providers import AgentName


class Trial(Struct, kw_only=True):
    version: str = ""
    # Whether it got as far as the sandbox, and what went wrong there or before.
    sandboxed: bool = False
    failure: str | None = None
    # A login is there for a confined run. Only a call to the model could show that it is still accepted.
    has_login: bool = False
    login_help: str = ""


class Shortfall(Struct):
    """Something that a confined agent would lack in a repository."""

    what: str
    fix: str

    def __post_init__(self) -> None:
        self.what = text.visible(text.on_one_line(self.what))


class Trials(Struct):
    sandbox_problem: str | None
    has_overlays: bool
    # Those that are installed.
    agents: dict[AgentName, Trial]
    # None if no repository was looked at.
    shortfalls: list[Shortfall] | None = None
