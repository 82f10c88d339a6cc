"""How a task's diff looks on a terminal. Standard output has only the patch, so that it can be piped."""

import sys

import click

from gateway.cli import options, render
from gateway.operations.tasks.diff import DiffView
from shared.base import ids, text
from shared.tasks.endings import Verdict
from shared.tasks.summary import land_command

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def show_patches(page: DiffView) -> None:
    patch = "".join(file.patch or "" for file in page.files)
    if not sys.stdout.isatty():
        sys.stdout.buffer.write(patch.encode())
        sys.stdout.buffer.flush()
        return
    # On a terminal nothing may hide: not a colour code, not a carriage return, and not a change of direction.
    lines = text.reveal_invisible(patch.replace("\r\n", "\n")).splitlines(keepends=True)
    styled = (click.style(line, fg=_COLOURS.get(line[0]), bold=line.startswith("diff ")) for line in lines)
    click.echo("".join(styled if options.wants_color() else lines), nl=False)


def show_stat(page: DiffView) -> None:
    for file in page.files:
        counts = "binary" if file.insertions is None else f"+{file.insertions} -{file.deletions}"
        name = f"{file.old_path} => {file.path}" if file.old_path else file.path
        concern = f"  ({file.concern})" if file.concern else ""
        render.line(text.reveal_invisible(text.on_one_line(f"{file.status:<9}{counts:<14}{name}{concern}")))


def show_summary(first_page: DiffView) -> None:
    """Print, on standard error, what a person should know once they have read the diff."""
    size = first_page.size
    files = "1 file" if size.files == 1 else f"{size.files:,} files"
    lines = [f"{files}, {size.in_words()}. Verdict: {first_page.verdict or 'none'}." if size.files else "No changes."]
    lines += first_page.notes
    if size.files and first_page.branch is None:
        lines.append("Its branch is gone. This is what its last run left.")
    elif size.files and first_page.verdict in (Verdict.PASSED, Verdict.UNCHECKED):
        target = f" on {first_page.onto}" if first_page.onto and not ids.is_git_object_id(first_page.onto) else ""
        lines.append(f"To land it{target}: {land_command(first_page.task_id, first_page.onto)}")
    render.line("\n".join(lines), to_stderr=True)
