"""The words that a person reads before allowing a task to run."""

from shared.base import money
from shared.base.text import length_in_lines, on_one_line, visible
from shared.installation.providers import SHELL
from shared.tasks.model import Task
from shared.tasks.schedule import Schedule
from shared.tasks.spec import READER_PROFILES, Review, Reviewer, RunProfile, Spec

_MAY = {
    RunProfile.ASK: "read its folder and scopes",
    RunProfile.REPOSITORY_REVIEW: "read a private copy of one commit",
    RunProfile.TEXT_REVIEW: "read the text below",
    RunProfile.SCOPED_WRITE: "edit files and run commands, without prompts",
    RunProfile.UNRESTRICTED: "edit files and run commands, without prompts, under your own CLI settings",
}


def describe(task: Task) -> str:
    """The whole content, with nothing cut and nothing hidden. Free text comes last, so it can fake no fact."""
    spec, review = task.spec, task.spec.review or Review()
    is_script = spec.provider == SHELL
    facts = [
        ("Title", task.title),
        ("Provider", spec.provider),
        ("Model", spec.model),
        ("Runs on", f"any machine with the label {spec.worker}" if spec.worker else task.machine),
        ("Folder", spec.folder),
        ("Workspace", task.workspace),
        ("It may", "do anything that you can do in a shell" if is_script else _MAY[spec.profile]),
        ("Enforced by", "nothing" if is_script else _enforcement(spec, task.sandboxed)),
        *_worktree(task),
        ("Also sees", spec.repository and f"what is committed in all of {spec.repository}, with its history"),
        *(
            ("Too large to copy, so no secret in it can be hidden, and a scope in it is written at once", path)
            for path in spec.uncopied
        ),
        *((f"Scope to {spec.access_policy and spec.access_policy.mode}", path) for path in spec.scopes),
        ("Resources", ", ".join(spec.resources)),
        ("Commit", review.commit),
        ("It is uncommitted work on", review.snapshot_of),
        ("Diff from", review.base),
        ("Schedule", spec.schedule and spec.schedule.in_words()),
        ("A missed run", spec.schedule and _if_missed(spec.schedule)),
        ("Your consent covers", _runs_covered(spec)),
        ("Cost", _most_cost(task)),
        ("Project", spec.ledger.project if spec.ledger else spec.project_id),
        ("Charged to", spec.ledger and spec.ledger.url),
        ("Retries", spec.retries),
        *(("Waits for, and reads the result of, task", other.task_id) for other in spec.depends_on),
        ("Continues the conversation of task", spec.continues and spec.continues.task_id),
        ("From its run", spec.continues and spec.continues.attempt),
        ("Tells you when it has", ", ".join(occasion for occasion in spec.notify_when if occasion != "delivery")),
        ("Sends you", "a message that it writes itself" if "delivery" in spec.notify_when else None),
        ("Time limit", f"{spec.timeout_seconds} s"),
        ("Priority", spec.priority),
        *spec.brief().items(),
        *(("Rule", rule) for rule in review.rules),
        *(("Reviewer", _reviewer(one)) for one in review.reviewers),
        *((f"Rule for {one.key}", rule) for one in review.reviewers for rule in one.rules),
    ]
    setup = spec.setup_command(sandboxed=task.sandboxed)
    texts = [
        *(
            [("Setup command" if spec.setup else "Setup command, from the repository's .solar.toml", setup)]
            if setup
            else ()
        ),
        *((f"Evidence from {item.source_path}", item.content) for item in review.evidence),
        *((f"Instructions for {one.key}", one.instructions) for one in review.reviewers),
        ("Shell script" if is_script else "Instructions", task.instructions),
    ]
    lines = [f"This task waits for your consent. It is {task.risk} risk. {task.risk_reason}", ""]
    lines += [on_one_line(f"{name}: {value}") for name, value in facts if value]
    for name, body in texts:
        lines += ["", f"{name} ({length_in_lines(body)}):", body]
    # A long text can push the facts off the screen and imitate them, but it cannot have the last word.
    total = sum(line.count("\n") + 1 for line in lines)
    lines += ["", f"That was {total} lines, about a {task.risk}-risk task for {spec.provider}. {task.risk_reason}"]
    return visible("\n".join(lines))


def _worktree(task: Task) -> list[tuple[str, object]]:
    spec = task.spec
    if not spec.worktree:
        return []
    from_repository = spec.from_repository(sandboxed=task.sandboxed)
    uncommitted = "nothing is uncommitted"
    if spec.uncommitted is not None:
        uncommitted = f"the snapshot {spec.uncommitted.snapshot}, on {spec.uncommitted.parent}"
    return [
        ("Worktree", f"a new one, on a branch whose name begins solar/{task.id}"),
        ("Starts from", spec.from_ref or "whatever is checked out when it runs"),
        ("With your uncommitted work", spec.include_uncommitted and uncommitted),
        *(("Borrows the ignored path", path) for path in from_repository.borrow),
        *(("Is given the untracked file, which may hold secrets", path) for path in from_repository.included),
    ]


def _reviewer(reviewer: Reviewer) -> str:
    return f"{reviewer.key}, by {' '.join(filter(None, (reviewer.provider, reviewer.model)))}: {reviewer.title}"


def _if_missed(schedule: Schedule) -> str:
    words = "is skipped" if schedule.missed == "skip" else "is made up once"
    return words if schedule.grace_seconds is None else f"{words}; its grace is {schedule.grace_seconds:,} s"


def _runs_covered(spec: Spec) -> str | None:
    if (schedule := spec.recurrence) is None:
        return None
    in_all = f", until {schedule.recurring_max_runs} have completed" if schedule.recurring_max_runs else ""
    return f"every run until the task is edited: at most {schedule.most_per_day()} a day{in_all}"


def _most_cost(task: Task) -> str | None:
    if (cap := task.cap_nanodollars) is None:
        return None
    spec = task.spec
    words = f"{'the batch' if spec.reviewers else 'each run'} is stopped at {money.in_words(cap)}, at list prices"
    if spec.recurrence:
        words += f"; at most {money.in_words(cap * (spec.retries + 1) * spec.recurrence.most_per_day())} a day"
    return words


def _enforcement(spec: Spec, sandboxed: bool) -> str:
    if spec.profile in READER_PROFILES:
        return (
            "the CLI's restrictions and the OS sandbox"
            if sandboxed
            else "only the CLI's restrictions, with no OS sandbox"
        )
    if sandboxed:
        return f"the OS sandbox: writes land only in its {'worktree' if spec.worktree else 'scopes'}"
    unkept = "; what it declares is NOT enforced" if spec.profile is RunProfile.SCOPED_WRITE else ""
    return f"only the agent CLI's own sandbox{unkept}"
