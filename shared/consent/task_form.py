"""The text that a person reads before allowing a task to run."""

import shlex
from collections.abc import Iterator
from typing import TypeAlias

from shared.base import money
from shared.base.text import length_in_lines, on_one_line, reveal_invisible
from shared.installation.providers import SHELL
from shared.tasks import hosts
from shared.tasks.model import Task
from shared.tasks.schedule import Schedule
from shared.tasks.spec import READER_PROFILES, Review, Reviewer, RunProfile, Spec

# A label and its value. A fact whose value is empty, zero or None is left out of the form.
_Fact: TypeAlias = tuple[str, object]

_PERMISSIONS = {
    RunProfile.ASK: "read its folder and scopes",
    RunProfile.REPOSITORY_REVIEW: "read a private copy of one commit",
    RunProfile.TEXT_REVIEW: "read the text below",
    RunProfile.SCOPED_WRITE: "edit files and run commands, without prompts",
    RunProfile.UNRESTRICTED: "edit files and run commands, without prompts, under your own CLI settings",
}


def describe(task: Task) -> str:
    """Return the whole form, with nothing cut or hidden. Free text comes after the facts, so it cannot fake one."""
    subject = "A reply to this task" if task.spec.replies else "This task"
    return _form(task, subject, _describe_runs_covered(task))


def describe_extra_run(task: Task) -> str:
    return _form(task, "An extra run of this task", "one run now, beyond its schedule and its cost for a day")


def _form(task: Task, subject: str, runs_covered: str | None) -> str:
    review = task.spec.review or Review()
    lines = [f"{subject} waits for your consent. It is {task.risk} risk. {task.risk_reason}", ""]
    lines += [on_one_line(f"{label}: {value}") for label, value in _facts(task, review, runs_covered) if value]
    for heading, body in _free_texts(task, review):
        lines += ["", f"{heading} ({length_in_lines(body)}):", body]
    # A long text can push the facts off the screen and imitate them, so the last line states the risk again.
    total = sum(line.count("\n") + 1 for line in lines)
    agents = on_one_line(" and ".join(task.spec.rivals) or " or ".join(task.spec.agent_choices))
    summary = f"That was {total} lines, about a {task.risk}-risk task for {agents}. {task.risk_reason}"
    lines += ["", summary]
    return reveal_invisible("\n".join(lines))


def _facts(task: Task, review: Review, runs_covered: str | None) -> Iterator[_Fact]:
    spec = task.spec
    yield "Title", task.title
    yield "Rivals, each on a branch of its own", ", ".join(spec.rivals)
    yield "Provider that compares their work" if spec.rivals else "Provider", spec.provider
    for entry in spec.acp_agents:
        yield f"{entry.name} is the program", shlex.join(entry.command)
        yield f"{entry.name} calls an API of the kind", entry.api
    yield "Model", spec.model
    yield "At a usage limit these take over, in order, each in a run of its own", ", ".join(spec.fallback)
    yield "Runs on", f"any machine with the label {spec.worker}" if spec.worker else task.machine
    yield "Folder", spec.folder
    yield "Workspace", task.workspace
    yield from _access_facts(task)
    yield "Commit", review.commit
    yield "Each run reviews what is new on" if spec.recurrence else "It was the tip of", review.branch
    yield "It is uncommitted work on", review.snapshot_of
    yield "Diff from", review.base
    if spec.schedule:
        yield "Schedule", spec.schedule.in_words()
        yield "A missed run", _describe_missed_run(spec.schedule)
    yield "Your consent covers", runs_covered
    yield "Cost", _describe_cost_cap(task)
    for name in spec.unmetered_agents:
        yield f"Solar cannot follow what {name} spends", "so that cap cannot stop it, and may be charged in full"
    if spec.ledger:
        yield "Project", spec.ledger.project
        yield "Charged to", spec.ledger.url
    else:
        yield "Project", spec.project_id
    yield "Retries", spec.retries
    for dependency in spec.depends_on:
        yield "Waits for, and reads the result of, task", dependency.task_id
    if spec.continues:
        yield "Continues the conversation of task", spec.continues.task_id
        yield "From its run", spec.continues.attempt
    yield "Tells you when it has", ", ".join(occasion for occasion in spec.notify_when if occasion != "delivery")
    if "delivery" in spec.notify_when:
        yield "Sends you", "a message that it writes itself"
    yield "Time limit", f"{spec.timeout_seconds} s"
    yield "Priority", spec.priority
    yield from spec.brief().items()
    yield from _review_facts(review)


def _access_facts(task: Task) -> Iterator[_Fact]:
    spec = task.spec
    if spec.provider == SHELL:
        yield "It may", "do anything that you can do in a shell"
        yield "Enforced by", "nothing"
    else:
        at_work = spec.for_rival(spec.rivals[0]) if spec.rivals else spec
        yield "It may", _PERMISSIONS[at_work.profile]
        yield "Enforced by", _describe_enforcement(at_work, task.sandboxed)
        yield from _reach_facts(task)
    if spec.worktree:
        yield from _worktree_facts(task)
    if spec.repository:
        yield "Also sees", f"what is committed in all of {spec.repository}, with its history"
    for path in spec.uncopied:
        yield "Too large to copy, so no secret in it can be hidden, and a scope in it is written at once", path
    mode = spec.access_policy.mode if spec.access_policy else None
    for path in spec.scopes:
        yield f"Scope to {mode}", path
    yield "Resources", ", ".join(spec.resources)


def _reach_facts(task: Task) -> Iterator[_Fact]:
    """Say what an agent can reach on the network, and which credentials it holds."""
    spec = task.spec
    allowed = spec.allowed_hosts(sandboxed=task.sandboxed)
    if not task.sandboxed or hosts.ANY in allowed:
        yield "It can reach", "any host, and any port on this machine"
    elif task.sealed:
        yield (
            "It can reach",
            "its model and the hosts below, and nothing else" if allowed else "its model, and nothing else",
        )
    else:
        yield "It can reach", "more than its model, because it is not sealed"
    yield "Hosts" if spec.hosts else "Hosts, from the repository's .solar.toml", ", ".join(allowed)
    if spec.web_search:
        yield (
            "Web search",
            "allowed, and charged. A search, or a page that its vendor opens, can carry what it has read.",
        )
    if task.sealed:
        yield "It holds", "no API key or refresh token. It has a subscription's access token, if you use one."
    elif task.sandboxed and hosts.ANY in allowed:
        yield "It holds", "no API key, if Solar's proxy can read its model's API. It may have an access token."
    else:
        yield "It holds", "whatever its CLI needs to log in, which may be an API key"


def _worktree_facts(task: Task) -> Iterator[_Fact]:
    spec = task.spec
    which = "the one with its work so far" if spec.replies else "a new one"
    yield "Worktree", f"{which}, on a branch whose name begins solar/{'' if spec.rivals else task.id}"
    yield "Repository", spec.git_folder
    if spec.check_command(sandboxed=task.sandboxed) and spec.provider != SHELL:
        rounds = spec.allowed_fix_rounds(sandboxed=task.sandboxed)
        yield "If its check fails", f"the agent may try again, {rounds} times at most" if rounds else "the task fails"
    yield "Starts from", spec.from_ref or "whatever is checked out when it runs"
    if spec.include_uncommitted:
        uncommitted = "nothing is uncommitted"
        if spec.uncommitted is not None:
            uncommitted = f"the snapshot {spec.uncommitted.snapshot}, on {spec.uncommitted.parent}"
        yield "With your uncommitted work", uncommitted
    repository_settings = spec.from_repository(sandboxed=task.sandboxed)
    for path in repository_settings.borrow:
        yield "Borrows the ignored path", path
    for path in repository_settings.included:
        yield "Is given the untracked file, which may hold secrets", path


def _review_facts(review: Review) -> Iterator[_Fact]:
    for rule in review.rules:
        yield "Rule", rule
    for reviewer in review.reviewers:
        yield "Reviewer", _describe_reviewer(reviewer)
    for reviewer in review.reviewers:
        for rule in reviewer.rules:
            yield f"Rule for {reviewer.key}", rule


def _free_texts(task: Task, review: Review) -> Iterator[tuple[str, str]]:
    """Yield the heading and body of each text that may span many lines."""
    spec = task.spec
    if spec.only_if:
        yield "Command that runs first, and may skip the run", spec.only_if
    setup = spec.setup_command(sandboxed=task.sandboxed)
    if setup:
        heading = "Setup command" if spec.setup else "Setup command, from the repository's .solar.toml"
        yield heading, setup
    check = spec.check_command(sandboxed=task.sandboxed)
    if check:
        yield "Check command" if spec.check else "Check command, from the repository's .solar.toml", check
    for evidence in review.evidence:
        yield f"Evidence from {evidence.source_path}", evidence.content
    for reviewer in review.reviewers:
        yield f"Instructions for {reviewer.key}", reviewer.instructions
    heading = "Shell script" if spec.provider == SHELL else "Instructions"
    yield heading, task.instructions
    for reply in spec.replies:
        yield "Reply, with which the agent goes on", reply


def _describe_reviewer(reviewer: Reviewer) -> str:
    agent = " ".join(name for name in (reviewer.provider, reviewer.model) if name)
    return f"{reviewer.key}, by {agent}: {reviewer.title}"


def _describe_missed_run(schedule: Schedule) -> str:
    description = "is skipped" if schedule.missed == "skip" else "is made up once"
    return (
        description if schedule.grace_seconds is None else f"{description}; its grace is {schedule.grace_seconds:,} s"
    )


def _describe_runs_covered(task: Task) -> str | None:
    schedule = task.spec.recurrence
    if schedule is None:
        return None
    in_all = f", until {schedule.recurring_max_runs} have completed" if schedule.recurring_max_runs else ""
    extra_runs = task.is_extra + task.extra_follows
    extra = f", and {extra_runs} more that task.run_now has asked for" if extra_runs else ""
    return f"every run until the task is edited: at most {schedule.most_per_day()} a day{in_all}{extra}"


def _describe_cost_cap(task: Task) -> str | None:
    cap = task.cap_nanodollars
    if cap is None:
        return None
    spec = task.spec
    subject = "the batch" if spec.has_subtasks else "each run"
    description = f"{subject} is stopped at {money.in_words(cap)}, at list prices"
    if spec.has_subtasks:
        description += ", and a requeue starts that afresh"
    if spec.recurrence:
        daily_cap = cap * (spec.retries + 1) * len(spec.agent_choices) * spec.recurrence.most_per_day()
        description += f"; at most {money.in_words(daily_cap)} a day"
    return description


def _describe_enforcement(spec: Spec, sandboxed: bool) -> str:
    if spec.profile in READER_PROFILES:
        if sandboxed:
            return "the CLI's restrictions and the OS sandbox"
        return "only the CLI's restrictions, with no OS sandbox"
    if sandboxed:
        writable = "worktree" if spec.worktree else "scopes"
        return f"the OS sandbox: writes land only in its {writable}"
    warning = "; what it declares is NOT enforced" if spec.profile is RunProfile.SCOPED_WRITE else ""
    return f"only the agent CLI's own sandbox{warning}"
