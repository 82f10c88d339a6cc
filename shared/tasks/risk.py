"""What a run may do, what holds it to that, and so whether it needs a person."""

from msgspec import Struct

from shared.tasks.model import Risk, Spec


class Assessment(Struct, frozen=True):
    risk: Risk
    may: str
    enforced_by: str


_SCRIPT = Assessment("high", "do anything that you can do in a shell", "nothing")
_UNCONFINED_AGENT = Assessment(
    "high",
    "edit files and run commands, without prompts, under your own CLI settings",
    "only the agent CLI's own sandbox",
)


def assess(spec: Spec) -> Assessment:
    """A run is low risk only if the operating system confines it to reading."""
    return _SCRIPT if spec.provider == "shell" else _UNCONFINED_AGENT
