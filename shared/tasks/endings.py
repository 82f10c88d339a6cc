"""What is known of a run that has ended."""

from enum import StrEnum

from msgspec import Struct

from shared.base.clock import Instant
from shared.spend.usage import Tokens

USAGE_LIMIT = "provider_usage_limit"
BUDGET_EXCEEDED = "budget_exceeded"


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    # Interrupted, with nobody to say how far it got.
    UNKNOWN = "unknown"
    # Its time had passed by more than its grace, so it was never started.
    SKIPPED = "skipped"


class CostBasis(StrEnum):
    """No provider tells an agent's CLI what it bills, and a subscription is not billed by the call at all."""

    LIST_PRICE = "estimate_at_list_price"
    # The CLI left no account of its usage.
    REST_OF_HOLD = "estimate_rest_of_hold"
    # Some of its calls had no price, and are not in the figure.
    UNPRICED = "estimate_without_unpriced_calls"


class ModelCall(Struct, frozen=True):
    """What one of a run's calls used. Its id need only differ from those of the run's other calls."""

    id: str
    model: str
    tokens: Tokens
    service_tier: str | None = None
    # It stands for several calls, so its size says nothing of how long any one prompt was.
    is_total: bool = False


class ModelUsage(Struct, frozen=True):
    """Tokens of one model, each counted in exactly one bucket."""

    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int


class BranchChanges(Struct, frozen=True):
    """What a run left on its worktree's branch."""

    # None if it changed nothing.
    branch: str | None
    path: str
    base: str
    commit: str
    diff_summary: str
    from_ref: str | None = None


class Writes(Struct, frozen=True):
    """What became of the changes that a run with write scopes made in its copy."""

    applied_files: int
    kept_files: int
    # The folder that holds those that were not applied, each under its whole path.
    kept_in: str | None
    summary: str


class RunReport(Struct, omit_defaults=True):
    """What is known about a run that has ended, beside its result."""

    exit_code: int | None = None
    error_code: str | None = None
    error: str | None = None
    truncated: bool = False
    # The ledger fills in these four.
    cap_nanodollars: int | None = None
    cost_nanodollars: int | None = None
    cost_basis: CostBasis | None = None
    usage: list[ModelUsage] = []
    denied_tool_calls: list[str] = []
    worktree: BranchChanges | None = None
    writes: Writes | None = None
    # When a usage limit ends, if the provider said.
    resets_at: Instant | None = None


class Checkpoint(Struct, frozen=True):
    """How far a run got. It is evidence, and no authority to run again."""

    conversation_id: str | None = None
    progress: str | None = None


class Ending(Struct, frozen=True):
    outcome: Outcome
    report: RunReport
    result: str = ""
    checkpoint: Checkpoint | None = None
    # Every call that the agent made, or None if that is not known.
    calls: list[ModelCall] | None = None
