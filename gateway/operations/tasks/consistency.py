"""Refusing a spec whose settings contradict each other, or that its machine could not run."""

import msgspec

from gateway.calls.arguments import invalid
from gateway.operations.fields import ModelName
from shared.base import paths
from shared.base.errors import Code, Refusal
from shared.installation.providers import SHELL, AgentName
from shared.store import Tx
from shared.tasks import rows
from shared.tasks.runs import runs
from shared.tasks.spec import RunProfile, Spec


def check_settings(spec: Spec, *, is_ask: bool) -> None:
    """Refuse settings that contradict each other."""
    is_reader = is_ask or spec.review is not None
    if spec.provider == SHELL and spec.model is not None:
        raise invalid("arguments.model", "only for an agent. Leave it out, or null, with provider shell.")
    if spec.provider == SHELL and is_reader:
        raise Refusal(Code.REVIEW_INPUT_INVALID, "provider: an ask or a review needs an agent, not shell.")
    if spec.profile is RunProfile.UNRESTRICTED and (spec.hosts or spec.web_search):
        name = "hosts" if spec.hosts else "web_search"
        raise invalid(f"arguments.{name}", "only for a confined agent: an ask, a review, a worktree or write scopes.")
    if not spec.worktree and (spec.check or spec.fix_rounds is not None):
        name = "check" if spec.check else "fix_rounds"
        raise invalid(f"arguments.{name}", "only with a worktree, since a check runs on a commit.")
    if "delivery" in spec.notify_when and ("completed" in spec.notify_when or spec.review):
        raise invalid("arguments.notify_when", "delivery goes neither with completed nor with a review.")
    _check_fallback(spec)
    _check_rivals(spec)
    if spec.only_if and spec.reviewers:
        raise invalid("arguments.only_if", "not for a batch, whose reviewers start before its own run does.")
    if spec.recurrence and spec.review and (spec.review.branch is None or spec.reviewers):
        hint = "A review recurs only if its commit is given as a branch, and it is no batch and no working_tree."
        raise Refusal(Code.SCHEDULE_INVALID, hint)
    if spec.recurrence and spec.include_uncommitted:
        raise Refusal(Code.SCHEDULE_INVALID, "include_uncommitted: a snapshot is of one moment, so it cannot recur.")
    problem = _access_problem(spec, is_reader=is_reader)
    if problem:
        raise Refusal(Code.ACCESS_POLICY_INVALID, f"access_policy: {problem}")


def _check_fallback(spec: Spec) -> None:
    if spec.fallback and spec.provider == SHELL:
        raise invalid("arguments.fallback", "only for an agent. Leave it out, or null, with provider shell.")
    taken = {spec.provider, f"{spec.provider}:{spec.model}"}
    for position, fallback in enumerate(spec.fallback):
        path = f"arguments.fallback[{position}]"
        _check_agent(fallback, path)
        if fallback in taken:
            raise invalid(path, "another agent or model than the task's own and the earlier fallbacks.")
        taken.add(fallback)


def _check_rivals(spec: Spec) -> None:
    if not spec.rivals:
        return
    if len(spec.rivals) == 1:
        raise invalid("arguments.rivals", "at least two. For one agent, use provider.")
    for position, rival in enumerate(spec.rivals):
        _check_agent(rival, f"arguments.rivals[{position}]")
    if not spec.worktree or spec.provider == SHELL:
        raise invalid("arguments.rivals", "only with a worktree, and with an agent as provider to compare them.")
    if spec.recurrence or spec.continues or spec.worker or spec.fallback or spec.only_if:
        raise invalid("arguments.rivals", "not with a recurrence, continues_task_id, worker, fallback or only_if.")


def _check_agent(agent: str, path: str) -> None:
    provider, colon, model = agent.partition(":")
    try:
        msgspec.convert(provider, AgentName)
        if colon:
            msgspec.convert(model, ModelName)
    except msgspec.ValidationError:
        raise invalid(path, "an agent such as codex, or an agent and a model such as claude:haiku.") from None


def _access_problem(spec: Spec, *, is_reader: bool) -> str | None:
    mode = spec.access_policy.mode if spec.access_policy else None
    if is_reader and mode == "write":
        return "an ask or a review only reads."
    if spec.worktree and (is_reader or mode == "read"):
        return "a worktree is for a task that writes."
    if mode == "write" and not spec.scopes and not spec.worktree:
        return "write needs at least one scope."
    if spec.worktree and not all(paths.is_within(scope, spec.folder) for scope in spec.scopes):
        return "a worktree's scopes lie in its folder."
    if is_reader and spec.scopes:
        evidence_paths = [item.source_path for item in spec.review.evidence] if spec.review else []
        for path in evidence_paths or [spec.folder]:
            if not any(paths.is_within(path, scope) for scope in spec.scopes):
                return "the scopes must cover what is read."
    return None


def check_machine(tx: Tx, spec: Spec, machine: str) -> None:
    """Refuse a task that could run on a machine which lacks its snapshot or its conversation."""
    if spec.worker and not tx.machine:
        raise invalid("arguments.worker", "only with a shared database; see SOLAR_DATABASE_URL.")
    may_run_elsewhere = spec.worker or machine != tx.machine
    if spec.review and spec.review.snapshot_of and may_run_elsewhere:
        raise Refusal(Code.REVIEW_INPUT_INVALID, "working_tree: a snapshot stays on its machine. Review a commit.")
    if spec.include_uncommitted and may_run_elsewhere:
        raise invalid("arguments.include_uncommitted", "only for this machine, where the snapshot stays.")
    if spec.continues and not spec.worker:
        continued_task = rows.get(tx, spec.continues.task_id)
        continued_run = runs.continued_run(tx, spec.continues)
        conversation_machine = continued_run.machine if continued_run else continued_task.runs_on
        if conversation_machine != machine:
            raise Refusal(Code.CONTINUATION_INVALID, "continues_task_id: that conversation is on another machine.")
