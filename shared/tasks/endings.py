"""What is known of a run that has ended."""

from enum import StrEnum

from msgspec import Struct

from shared.base.clock import Instant
from shared.git.diffs import DiffSize
from shared.spend.usage import Tokens

USAGE_LIMIT = "provider_usage_limit"
BUDGET_EXCEEDED = "budget_exceeded"
# The code of a run that was skipped because its `only_if` said so, or because its review had no new commit.
NOTHING_TO_DO = "nothing_to_do"


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    # The run was interrupted, and nobody knows how far it got.
    UNKNOWN = "unknown"
    # The run was later than its grace period allows, or had nothing to do, so its agent or script never started.
    SKIPPED = "skipped"


class Verdict(StrEnum):
    """What Solar itself found of a run's work, whatever the agent said of it."""

    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"
    INCOMPLETE = "incomplete"
    NO_CHANGES = "no_changes"
    QUESTION = "question"


class CostBasis(StrEnum):
    """How a run's cost was estimated.

    The cost is always an estimate: no provider tells an agent's CLI what it bills, and a subscription is not billed by
    the call at all.
    """

    LIST_PRICE = "estimate_at_list_price"
    # The CLI left no record of its usage, so the run was charged the rest of its hold.
    REST_OF_HOLD = "estimate_rest_of_hold"
    # Some of the run's calls had no price, and are not in the figure.
    UNPRICED = "estimate_without_unpriced_calls"


class ModelCall(Struct, frozen=True):
    """What one of a run's calls used. The id has to be unique only within the run."""

    id: str
    model: str
    tokens: Tokens
    service_tier: str | None = None
    # The record sums several calls, so its token count says nothing about the length of any one prompt.
    is_total: bool = False
    # Only the proxy knows the next three. A transcript lists only the calls that succeeded, and does not time them.
    latency_ms: float = 0
    has_failed: bool = False
    # The fees for a call's web searches are a record of their own, which has this count and no tokens.
    searches: int = 0


class ModelUsage(Struct, frozen=True):
    """The tokens that a run used on one model. Each token is counted in exactly one field."""

    model: str | None
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int


class BranchChanges(Struct, frozen=True):
    """What a run left on its worktree's branch."""

    # The branch is None if the run changed nothing.
    branch: str | None
    path: str
    base: str
    commit: str
    diff_summary: str
    from_ref: str | None = None
    # This is None if git could not count the changes.
    size: DiffSize | None = None


class CheckEnding(Struct, frozen=True):
    """How one run of a task's check ended."""

    command: str
    # The exit status of the check, or of `setup` if that failed first.
    status: int
    # The end of its output.
    output: str
    commit: str
    setup_failed: bool = False
    # How often the agent had been sent back to mend its work before this run of the check.
    fix_rounds_used: int = 0

    @property
    def has_passed(self) -> bool:
        return self.status == 0

    @property
    def could_not_start(self) -> bool:
        """Whether the shell could not find a command, or could not execute it."""
        return self.status in (126, 127)

    def in_words(self) -> str:
        step = "The setup before the check" if self.setup_failed else "The check"
        if self.has_passed:
            return "The check passed."
        return f"{step} {'could not start' if self.could_not_start else 'failed'}, with status {self.status}."


class CheckSurroundings(Struct, frozen=True):
    """How a check was run. The check before a landing is run in the same way, whichever process starts it."""

    sandboxed: bool
    search_path: str


class Writes(Struct, frozen=True):
    """What became of the changes that a run with write scopes made in its copy."""

    applied_files: int
    kept_files: int
    # The folder that holds the files that were not applied, each under its full path.
    kept_in: str | None
    summary: str


class RunReport(Struct, omit_defaults=True):
    """What is known about a run that has ended, apart from its result."""

    exit_code: int | None = None
    error_code: str | None = None
    error: str | None = None
    truncated: bool = False
    # The ledger fills in the next four fields.
    cap_nanodollars: int | None = None
    cost_nanodollars: int | None = None
    cost_basis: CostBasis | None = None
    usage: list[ModelUsage] = []
    denied_tool_calls: list[str] = []
    # The entries for `hosts` that would have allowed the connections which the proxy refused.
    refused_hosts: list[str] = []
    # Why a sandboxed run was not sealed, if it was not.
    not_sealed: str | None = None
    worktree: BranchChanges | None = None
    writes: Writes | None = None
    # A run that was stopped, or that failed in another way, has no verdict.
    verdict: Verdict | None = None
    # The reason for the verdict, and whatever makes it worth less than it seems.
    verdict_notes: list[str] = []
    check: CheckEnding | None = None
    checked_in: CheckSurroundings | None = None
    question: str | None = None
    # The rival whose work a comparison has found best.
    recommended_task_id: str | None = None
    # When a usage limit ends, if the provider said.
    resets_at: Instant | None = None
    # The fallback that had the run in place of the task's own provider. The claim stores this, before all the rest.
    fallback: str | None = None
    # The user's commit at which a worktree, a review or a task with `only_if` stood.
    start_commit: str | None = None
    # The commit that a review's diff began at.
    review_base: str | None = None
    # If earlier occurrences were still unread or unlanded when this one ended, the attempt of the first of them.
    first_passed_over: int | None = None


class Checkpoint(Struct, frozen=True):
    """How far a run got. A checkpoint is only evidence, and gives no authority to run again."""

    conversation_id: str | None = None
    progress: str | None = None


class Ending(Struct, frozen=True):
    """Everything that a runner hands to the store when a run ends."""

    outcome: Outcome
    report: RunReport
    result: str = ""
    checkpoint: Checkpoint | None = None
    # Every call that the agent made, or None if that is not known.
    calls: list[ModelCall] | None = None
