"""What to tell a person about an uninstall. The caller prints it, and makes it safe for a terminal."""

import textwrap

from gateway.setup.clients import wording as client_wording
from gateway.setup.service import wording as service_wording
from gateway.setup.uninstall.steps import Uninstalled
from shared.base import text


def describe(result: Uninstalled) -> str:
    parts = (_removals(result), _unlanded_work(result), _data(result), result.obstacle and f"{result.obstacle}\n")
    return "\n".join(filter(None, parts))


def _removals(result: Uninstalled) -> str:
    message = service_wording.describe_uninstall(result.service) if result.service.steps else ""
    if result.dry_run and "stop" in result.service.steps:
        message += "Any run that is under way would be stopped with it.\n"
    if result.clients:
        message += client_wording.describe_changes(result.clients, dry_run=result.dry_run, with_diffs=False)
    copies = "1 task's copy" if result.copies_removed == 1 else f"{result.copies_removed:,} tasks' copies"
    if result.copies_removed and result.dry_run:
        message += (
            f"Would remove {copies}. Any edit in a copy is put on a branch first, and a copy stays if that "
            "fails. Files that git ignores, or that a task's result lists as left out, go with the copy.\n"
        )
    elif result.copies_removed:
        message += f"Removed {copies}.\n"
    return message or "There is no service, client entry or copy to remove.\n"


def _unlanded_work(result: Uninstalled) -> str:
    lines = []
    if result.unlanded_branches:
        lines.append("This work has not landed. It stays on its branch, for `git merge` or `git branch -D`:")
    repository = None
    for work in result.unlanded_branches:
        if work.repository != repository:
            repository = work.repository
            lines.append(f"  {repository}")
        lines.append(f"    {work.branch}  {text.on_one_line(work.title)}")
    if result.kept_folders:
        lines.append("These folders stay, because they may hold the only copy of some work:")
    for folder in result.kept_folders:
        lines += [f"  {folder.path}", textwrap.indent(folder.reason, "    ")]
    if result.store_problem:
        lines.append(f"Unlanded work could not be listed. Look for branches named solar/*. {result.store_problem}")
    return "".join(f"{line}\n" for line in lines)


def _data(result: Uninstalled) -> str:
    contents = "tasks, results, spend records, settings, secrets and backups"
    if result.has_shared_database:
        contents = "logs, settings and secrets"
    message = ""
    if result.data == "deleted":
        verb = "Would delete" if result.dry_run else "Deleted"
        message = f"{verb} {result.home}, with its {contents}.\n"
    elif result.data == "kept":
        message = f"Your {contents} stay in {result.home}. "
        if result.kept_folders:
            message += "Save what you need from the folders above and remove them. Then add --delete-data.\n"
        elif result.store_problem:
            message += "Remove it by hand if you no longer need it.\n"
        else:
            message += "To delete them too, add --delete-data.\n"
    if result.has_shared_database:
        message += "The PostgreSQL database stays as it is.\n"
    if not result.dry_run:
        message += "To remove the program itself, use what installed it, such as `uv tool uninstall solar-gateway`.\n"
    return message
