"""The text that a person reads before work is landed or pushed.

It names the exact commit, and nothing that changes when the target branch merely moves on. An answer counts only while
the text is still the same.
"""

from shared.base import text
from shared.git import diffs
from shared.git.diffs import ChangedFile
from shared.landing import conditions
from shared.landing.pull_requests import PushTarget
from shared.landing.work import BranchWork
from shared.tasks.notable_files import NotableFiles

_MOST_LISTED = 30
_LINE_CHARS = 160


def notable_in(work: BranchWork) -> NotableFiles:
    check = work.task.known_spec.check_command(sandboxed=work.task.sandboxed)
    return NotableFiles(check, work.git.config.get("core.hookspath"))


def notes_on(work: BranchWork, files: list[ChangedFile]) -> list[str]:
    """Return the notes of the work's verdict, and those on its files, with none twice."""
    of_verdict = work.lineage.own.report.verdict_notes if work.verdict else []
    return list(dict.fromkeys([*of_verdict, *notable_in(work).notes(files)]))


async def describe(work: BranchWork, push_to: PushTarget | None, *, squash: bool, anyway: bool) -> str:
    git = work.git
    report = work.lineage.own.report
    base = work.base
    if push_to is not None:
        base = await git.find("merge-base", work.tip, f"refs/remotes/{push_to.remote}/{push_to.base}") or base
    files = await diffs.changed_files(git, base, work.tip)
    size = await diffs.size(git, base, work.tip)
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
    elif squash or (work.has_other_history and push_to is None):
        lines.append("It lands as one commit.")
    if work.task.is_rival and push_to is None:
        lines.append("Its rivals are then discarded, and any that still runs is stopped.")
    lines.append(f"Verdict: {work.verdict or 'none'}")
    if report.check and work.verdict:
        lines.append(f"Check: {report.check.command}")
    if anyway:
        lines.append(f"{conditions.why_in_doubt(work) or ''} It lands anyway, and is not checked again.".lstrip())
    lines += notes_on(work, files)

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
