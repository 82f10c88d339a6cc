"""What is known of a run that has ended."""

from enum import StrEnum

from msgspec import Struct

from shared.clock import Instant

USAGE_LIMIT = "provider_usage_limit"


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    # Interrupted, with nobody to say how far it got.
    UNKNOWN = "unknown"
    # Its time had passed by more than its grace, so it was never started.
    SKIPPED = "skipped"


class Usage(Struct, frozen=True):
    """Tokens of one model, each counted in exactly one bucket."""

    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int


class Changes(Struct, frozen=True):
    """What a run left on its worktree's branch."""

    branch: str
    path: str
    base: str
    commit: str
    diff_summary: str


class Report(Struct, omit_defaults=True):
    """What is known about a run that has ended, beside its result."""

    exit_code: int | None = None
    error_code: str | None = None
    error: str | None = None
    truncated: bool = False
    # As the agent's CLI reckons it, at list price.
    cost_nanodollars: int | None = None
    usage: list[Usage] = []
    denied_tool_calls: list[str] = []
    worktree: Changes | None = None
    # When a usage limit ends, if the provider said.
    resets_at: Instant | None = None


class Checkpoint(Struct, frozen=True):
    """How far a run got. It is evidence, and no authority to run again."""

    conversation_id: str | None = None
    progress: str | None = None


class Ending(Struct, frozen=True):
    outcome: Outcome
    report: Report
    result: str = ""
    checkpoint: Checkpoint | None = None
