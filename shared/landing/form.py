"""The text that a person reads before work is landed or pushed.

It names the exact commit, and nothing that changes when the target branch merely moves on. An answer counts only while
the text is still the same.
"""

from shared.base import text
from shared.git import diffs
from shared.landing import conditions
from shared.landing.pull_requests import PushTarget
from shared.landing.work import BranchWork
from shared.tasks.notable_files import WEAKEN_A_CHECK, Concern, NotableFiles

_MOST_LISTED = 30
_LINE_CHARS = 160


def notable_in(work: BranchWork) -> NotableFiles:
    check = work.task.known_spec.check_command(sandboxed=work.task.sandboxed)
    return NotableFiles(check, work.git.config.get("core.hookspath"))


async def describe(work: BranchWork, push_to: PushTarget | None, *, squash: bool, anyway: bool) -> str:
    git = work.git
    report = work.lineage.own.report
    files = await diffs.changed_files(git, work.base, work.tip)
    size = await diffs.size(git, work.base, work.tip)
    if push_to is None:
        lines = [f"Land the work of task {work.task.id[:8]} on {work.onto}?", ""]
        others = [work.base]
    else:
        lines = [f"Push the work of task {work.task.id[:8]}, and open a pull request? A push runs your CI.", ""]
        lines += [f"Remote: {push_to.remote}, at {push_to.url}", f"Into: {push_to.base}"]
        # A push also sends any commits of the user's own that the remote lacks.
        others = [f"--remotes={push_to.remote}"]
    lines += [f"Title: {work.task.title}", f"Repository: {git.root}", f"Commit: {work.tip}, on {work.branch}"]
    if work.snapshot is not None:
        lines.append("It began from your uncommitted edits, so it lands as uncommitted changes to your files.")
    elif squash:
        lines.append("It lands as one commit.")
    lines.append(f"Verdict: {work.verdict or 'none'}")
    if report.check and work.verdict:
        lines.append(f"Check: {report.check.command}")
    if anyway:
        lines.append(f"{conditions.why_in_doubt(work) or ''} It lands anyway, and is not checked again.".lstrip())
    # The verdict's notes already name the files that could weaken its check.
    has_notes = work.verdict is not None and report.check is not None
    lines += report.verdict_notes if work.verdict else ()
    lines += notable_in(work).notes(files, [each for each in Concern if not (has_notes and each in WEAKEN_A_CHECK)])

    options = ("--format=%h %s", "--no-show-signature", "--abbrev=12", "-z")
    commits = await git.names("log", *options, work.tip, "--not", *others, "--")
    lines += ["", f"Commits ({len(commits)}):", *_listed(commits)]
    lines += [
        "",
        f"Files ({size.files}, {size.in_words()}):",
        *_listed([f"{file.status} {file.path}" for file in files]),
    ]
    return text.reveal_invisible(text.storable("\n".join(map(text.on_one_line, lines))))


def _listed(items: list[str]) -> list[str]:
    return [f"  {item[:_LINE_CHARS]}" for item in text.truncate_list(items, _MOST_LISTED)]
