"""The facts about a machine that a task's risk depends on. A worker publishes those of its own machine."""

import sys
from functools import cache
from pathlib import Path
from typing import Literal, TypeAlias

from msgspec import Struct

from shared.installation.home import Home

SandboxName: TypeAlias = Literal["bubblewrap", "seatbelt"]
PLATFORM_SANDBOX: SandboxName = "seatbelt" if sys.platform == "darwin" else "bubblewrap"

_GEMINI_POLICIES = (
    "/Library/Application Support/GeminiCli/policies" if sys.platform == "darwin" else "/etc/gemini-cli/policies"
)


class Machine(Struct, frozen=True):
    user_home: str
    solar_home: str
    sandbox: SandboxName = PLATFORM_SANDBOX
    # Why the sandbox failed its probe, and what to do about it. It is None if the sandbox works.
    sandbox_problem: str | None = None
    # The agent CLIs on the worker's PATH, which may differ from a gateway's. A newer worker may list agents that this
    # version does not know.
    agents: tuple[str, ...] = ()
    # Whether an administrator has installed Gemini policies. They outrank the ones that Solar writes.
    has_gemini_policies: bool = False
    # For each installed agent whose login keeps its runs from being sealed, this says why.
    unsealed: dict[str, str] = {}
    labels: tuple[str, ...] = ()


@cache
def assumed_machine(home: Home) -> Machine:
    """Return what a risk forecast assumes until a worker has published the facts: this user, and a working sandbox."""
    return Machine(str(Path.home().resolve()), str(home.root), has_gemini_policies=has_gemini_policies())


def has_gemini_policies() -> bool:
    return any(Path(_GEMINI_POLICIES).glob("*.toml"))
