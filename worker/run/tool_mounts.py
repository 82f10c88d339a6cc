"""What a sandboxed run is shown beside its copies: its agent's CLI, the user's tools, and what the owner has added."""

import os
from pathlib import Path

from shared.base import paths
from shared.tasks.spec import READER_PROFILES, RunProfile
from worker.copies import installed_sources
from worker.copies.copy import Copy
from worker.run import environment
from worker.run.plan import LaunchPlan
from worker.sandbox import SANDBOX, Mount, MountAccess, tools
from worker.sandbox.installs import Installs


def add(plan: LaunchPlan) -> None:
    """It blocks."""
    workplace, config = plan.workplace, plan.site.config
    checkouts = [str(copy.root / copy.top) for copy in workplace.copies]
    protected = [plan.host.solar_home, workplace.task.workspace, workplace.spec.folder, *checkouts]
    search_path = plan.variables.get("PATH", os.defpath)

    chosen = Installs(search_path, protected)
    chosen.add_command(plan.program)
    owners = (*config.sandbox_paths, *config.provider(workplace.spec.provider).sandbox_paths)
    for path in (*owners, *environment.certificate_paths(plan.variables)):
        chosen.add_path(os.path.expanduser(path))  # noqa: PTH111 (it never raises)

    found = Installs(search_path, protected)
    if workplace.spec.profile is not RunProfile.TEXT_REVIEW:
        tools.add_to(found)
    for program in (program for copy in workplace.copies for program in copy.programs):
        found.add_program(program)

    def is_outside(path: str) -> bool:
        return not any(paths.is_within(path, checkout) for checkout in checkouts)

    # Nothing may bring the user's own sources, or what was built from them, back into a copy.
    readable = {*filter(is_outside, found.readable), *(path for path in chosen.readable if _copies_lack(plan, path))}
    hidden = [Mount(path, MountAccess.HIDDEN) for path in (plan.host.solar_home, *checkouts)]
    prefixes = {prefix for prefix in tools.prefixes(found) if is_outside(str(prefix))}
    plan.mounts = [*tools.hidden_settings(prefixes), *map(Mount, sorted(readable)), *hidden, *plan.mounts]
    plan.links |= {link: target for link, target in (found.links | chosen.links).items() if is_outside(link)}
    for copy in (copy for copy in workplace.copies if copy.access is MountAccess.WRITE):
        for prefix in (Path("/usr/local"), *sorted(prefixes)):
            _hide_installed_copy(plan, copy, prefix)
    if workplace.spec.profile not in READER_PROFILES or workplace.setup_command:
        plan.mounts += tools.caches(found.home, workplace.scratch.layers if plan.host.has_overlays else None)
    for name, content in (tools.settings_files(found.home) | tools.profiles(search_path)).items():
        (workplace.scratch.home / name).parent.mkdir(parents=True, exist_ok=True)
        (workplace.scratch.home / name).write_text(content)
    if not SANDBOX.remaps:
        _link_into_home(plan, found.home)


def _hide_installed_copy(plan: LaunchPlan, copy: Copy, prefix: Path) -> None:
    if installed := installed_sources.within(prefix, copy.root):
        plan.mounts += [Mount(str(prefix / name), MountAccess.HIDDEN) for name in installed]
        copy.notes.append(installed_sources.note(prefix))
        plan.workplace.context.append(installed_sources.note(prefix))


def _copies_lack(plan: LaunchPlan, path: str) -> bool:
    """Inside a checkout, only a folder that its copy does not have can be added, such as an agent's own install."""
    for copy in plan.workplace.copies:
        if copy.holds(path):
            return Path(path).is_dir() and not os.path.lexists(copy.tree / copy.relative(path))
    return True


def _link_into_home(plan: LaunchPlan, user_home: Path) -> None:
    """The private home is at another path, where a tool would not find its own folders."""
    shown = (Path(mount.path) for mount in plan.mounts if mount.access is MountAccess.READ)
    for path in map(Path, paths.outermost(str(path) for path in shown if path.parent.is_relative_to(user_home))):
        link = plan.workplace.scratch.home / path.relative_to(user_home)
        # Solar writes under the CLI's own names, and must not do so through a link.
        if not os.path.lexists(link) and path.relative_to(user_home).parts[0] not in plan.provider.home_names:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
