"""Deleting `SOLAR_HOME`. The user chooses that folder, so it may hold more than Solar's own files."""

from fnmatch import fnmatch

from gateway.setup.service.inspection import restart_marker
from shared.base import files
from shared.base.errors import Code, Refusal
from shared.installation.home import Home


def refuse_if_shared_with_others(home: Home) -> None:
    own = (
        *(home.machine_file, home.secrets.parent, home.bells, home.locks, home.runs, home.backups, home.worktrees),
        *(home.snapshots, home.hooks.parent, home.action_skills.parent, home.index, home.rehearsals),
        restart_marker(home),
    )
    # SQLite, editors and interrupted writes leave files whose names contain these.
    with_variants = (home.database, home.config, home.worker_log, home.worker_report)
    patterns = [*(path.name for path in own), *(f"*{path.name}*" for path in with_variants), ".DS_Store"]
    names = sorted(path.name for path in home.root.iterdir())
    others = [name for name in names if not any(fnmatch(name, pattern) for pattern in patterns)]
    if others:
        listed = ", ".join(others[:5])
        hint = f"{home.root} also holds what is not Solar's, such as {listed}. Move that out, or omit --delete-data."
        raise Refusal(Code.UNINSTALL_REFUSED, hint)
    if names and not home.locks.is_dir() and not home.config.exists():
        raise Refusal(Code.UNINSTALL_REFUSED, f"Solar has never used {home.root}. Check SOLAR_HOME.")


def delete(home: Home) -> bool:
    """Delete the folder, and return whether its contents are gone. A mount point itself cannot be removed."""
    files.remove_tree(home.root)
    return not home.root.exists() or not any(home.root.iterdir())
