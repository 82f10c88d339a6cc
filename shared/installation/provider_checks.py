"""The report that the worker gives `doctor` after starting each agent CLI in the way that a run would."""

from msgspec import Struct

from shared.base import text
from shared.installation.providers import AgentName


class AgentTrial(Struct, kw_only=True):
    """The result of starting one agent CLI."""

    version: str = ""
    # Whether the check got as far as starting the CLI in the sandbox.
    sandboxed: bool = False
    # What went wrong, in the sandbox or before it.
    failure: str | None = None
    # Why its runs cannot be sealed with this login, if they cannot.
    not_sealed: str | None = None
    # Whether a confined run would have a login. Only a call to the model could show that it is still accepted.
    has_login: bool = False
    login_help: str = ""


class Shortfall(Struct):
    """Something that a confined agent would lack, on this machine or in a repository."""

    what: str
    fix: str
    # Shell commands that carry out the fix, for the user to paste.
    commands: str | None = None

    def __post_init__(self) -> None:
        self.what = text.reveal_invisible(text.on_one_line(self.what))


class SandboxTrial(Struct, kw_only=True):
    """What the sandbox's probe found."""

    # The sandbox's name, with its version if it has one.
    name: str
    has_overlays: bool = False
    # Why no sandbox works.
    failure: Shortfall | None = None
    # These are set only where they can be had: overlays on Linux, and nesting if an installed agent also needs it.
    no_overlays: Shortfall | None = None
    no_nesting: Shortfall | None = None


class TrialReport(Struct):
    """The results of all the checks."""

    sandbox: SandboxTrial
    # The result for each agent that is installed.
    agents: dict[AgentName, AgentTrial]
    # This is None if no repository was checked.
    shortfalls: list[Shortfall] | None = None
