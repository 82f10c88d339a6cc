"""What a sandboxed run is shown beside its copies: its agent's CLI, the user's tools, and what the owner has added."""

import os
from pathlib import Path

from shared import paths
from shared.tasks.spec import READER_PROFILES, Profile
from worker.copies import stale
from worker.copies.copy import Copy
from worker.run import environment
from worker.run.plan import Plan
from worker.sandbox import SANDBOX, Access, Mount, tools
from worker.sandbox.installs import Installs


def add(plan: Plan) -> None:
    """It blocks."""
    stage, config = plan.stage, plan.site.config
    checkouts = [str(copy.root / copy.top) for copy in stage.copies]
    protected = [plan.host.solar_home, stage.task.workspace, stage.spec.folder, *checkouts]
    search_path = plan.variables.get("PATH", os.defpath)

    chosen = Installs(search_path, protected)
    chosen.add_command(plan.program)
    owners = (*config.sandbox_paths, *config.provider(stage.spec.provider).sandbox_paths)
    for path in (*owners, *environment.certificate_paths(plan.variables)):
        chosen.add_path(os.path.expanduser(path))  # noqa: PTH111 (it never raises)

    found = Installs(search_path, protected)
    if stage.spec.profile is not Profile.TEXT_REVIEW:
        tools.add_to(found)
    for program in (program for copy in stage.copies for program in copy.programs):
        found.add_program(program)

    def is_outside(path: str) -> bool:
        return not any(paths.is_within(path, checkout) for checkout in checkouts)

    # Nothing may bring the user's own sources, or what was built from them, back into a copy.
    readable = {*filter(is_outside, found.readable), *(path for path in chosen.readable if _copies_lack(plan, path))}
    hidden = [Mount(path, Access.HIDDEN) for path in (plan.host.solar_home, *checkouts)]
    prefixes = {prefix for prefix in tools.prefixes(found) if is_outside(str(prefix))}
    plan.mounts = [*tools.hidden_settings(prefixes), *map(Mount, sorted(readable)), *hidden, *plan.mounts]
    plan.links |= {link: target for link, target in (found.links | chosen.links).items() if is_outside(link)}
    for copy in (copy for copy in stage.copies if copy.access is Access.WRITE):
        for prefix in (Path("/usr/local"), *sorted(prefixes)):
            _hide_installed_copy(plan, copy, prefix)
    if stage.spec.profile not in READER_PROFILES or stage.setup_command:
        plan.mounts += tools.caches(found.home, stage.scratch.layers if plan.host.has_overlays else None)
    for name, content in (tools.settings_files(found.home) | tools.profiles(search_path)).items():
        (stage.scratch.home / name).parent.mkdir(parents=True, exist_ok=True)
        (stage.scratch.home / name).write_text(content)
    if not SANDBOX.remaps:
        _link_into_home(plan, found.home)


def _hide_installed_copy(plan: Plan, copy: Copy, prefix: Path) -> None:
    if installed := stale.within(prefix, copy.root):
        plan.mounts += [Mount(str(prefix / name), Access.HIDDEN) for name in installed]
        copy.notes.append(stale.note(prefix))
        plan.stage.context.append(stale.note(prefix))


def _copies_lack(plan: Plan, path: str) -> bool:
    """Inside a checkout, only a folder that its copy does not have can be added, such as an agent's own install."""
    for copy in plan.stage.copies:
        if copy.holds(path):
            return Path(path).is_dir() and not os.path.lexists(copy.tree / copy.relative(path))
    return True


def _link_into_home(plan: Plan, user_home: Path) -> None:
    """The private home is at another path, where a tool would not find its own folders."""
    shown = (Path(mount.path) for mount in plan.mounts if mount.access is Access.READ)
    for path in map(Path, paths.outermost(str(path) for path in shown if path.parent.is_relative_to(user_home))):
        link = plan.stage.scratch.home / path.relative_to(user_home)
        # Solar writes under the CLI's own names, and must not do so through a link.
        if not os.path.lexists(link) and path.relative_to(user_home).parts[0] not in plan.provider.home_names:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
