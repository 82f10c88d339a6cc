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
    """Add the mounts and links to the plan, and write the tools' settings into the private home. It blocks."""
    workplace = plan.workplace
    config = plan.site.config
    checkouts = [str(copy.root / copy.top) for copy in workplace.copies]
    protected = [plan.confinement.solar_home, workplace.task.workspace, workplace.spec.folder, *checkouts]
    search_path = plan.variables.get("PATH", os.defpath)

    # The owner chose these: the agent's CLI, and the paths in the configuration.
    chosen = Installs(search_path, protected)
    chosen.add_command(plan.program)
    configured_paths = (*config.sandbox_paths, *config.provider(workplace.spec.provider).sandbox_paths)
    for path in (*configured_paths, *environment.certificate_paths(plan.variables)):
        chosen.add_path(os.path.expanduser(path))  # noqa: PTH111 (it never raises)

    # Solar finds these by itself: the user's tools, and the programs that borrowed dependencies start.
    discovered = Installs(search_path, protected)
    if workplace.spec.profile is not RunProfile.TEXT_REVIEW:
        tools.add_to(discovered)
    for copy in workplace.copies:
        for program in copy.programs:
            discovered.add_program(program)

    def is_outside(path: str) -> bool:
        return not any(paths.is_within(path, checkout) for checkout in checkouts)

    # Nothing may bring the user's own sources, or what was built from them, back into a copy.
    readable = {path for path in discovered.readable if is_outside(path)}
    readable |= {path for path in chosen.readable if _may_mount(plan, path)}
    hidden = [Mount(path, MountAccess.HIDDEN) for path in (plan.confinement.solar_home, *checkouts)]
    prefixes = {prefix for prefix in tools.prefixes(discovered) if is_outside(str(prefix))}
    plan.mounts = [*tools.hidden_settings(prefixes), *map(Mount, sorted(readable)), *hidden, *plan.mounts]
    plan.links |= {link: target for link, target in (discovered.links | chosen.links).items() if is_outside(link)}
    for copy in workplace.copies:
        if copy.access is MountAccess.WRITE:
            for prefix in (Path("/usr/local"), *sorted(prefixes)):
                _hide_installed_copy(plan, copy, prefix)

    user_home = discovered.home
    if workplace.spec.profile not in READER_PROFILES or workplace.setup_command:
        plan.mounts += tools.cache_mounts(
            user_home, workplace.scratch.layers if plan.confinement.has_overlays else None
        )
    for name, content in (tools.settings_files(user_home) | tools.shell_profiles(search_path)).items():
        (workplace.scratch.home / name).parent.mkdir(parents=True, exist_ok=True)
        (workplace.scratch.home / name).write_text(content)
    if not SANDBOX.remaps:
        _link_into_home(plan, user_home)


def _hide_installed_copy(plan: LaunchPlan, copy: Copy, prefix: Path) -> None:
    installed = installed_sources.find(prefix, copy.root)
    if installed:
        plan.mounts += [Mount(str(prefix / name), MountAccess.HIDDEN) for name in installed]
        note = installed_sources.note_for_agent(prefix)
        copy.notes.append(note)
        plan.workplace.context.append(note)


def _may_mount(plan: LaunchPlan, path: str) -> bool:
    """Inside a checkout, only a folder that the copy lacks may be mounted, such as the agent CLI's own install."""
    for copy in plan.workplace.copies:
        if copy.holds(path):
            return Path(path).is_dir() and not os.path.lexists(copy.tree / copy.relative(path))
    return True


def _link_into_home(plan: LaunchPlan, user_home: Path) -> None:
    """Link the user's tool folders into a private home that is at another path, so that the tools find them."""
    readable = (Path(mount.path) for mount in plan.mounts if mount.access is MountAccess.READ)
    in_home = [str(path) for path in readable if path.parent.is_relative_to(user_home)]
    for path in map(Path, paths.outermost(in_home)):
        relative = path.relative_to(user_home)
        link = plan.workplace.scratch.home / relative
        # Solar writes files in the CLI's own folders, and must not do so through a link.
        if not os.path.lexists(link) and relative.parts[0] not in plan.provider.home_names:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
