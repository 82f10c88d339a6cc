"""Borrowing a project's installed dependencies, so that its tests run in a copy with no set-up.

Only known kinds are borrowed, and never what was built from the user's sources: tests that ran against stale build
output, bytecode or an installed copy of the project would pass whatever the agent wrote.
"""

import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import files, limits, paths
from shared.git.commands import Git
from worker.copies import installed_sources
from worker.copies.copy import Copy
from worker.sandbox import Mount, MountAccess

# A project may keep its own sources under these names too, so they count only where git ignores them.
_IF_IGNORED = re.compile(
    r"(^|/)(vendor|vendor/bundle|deps|Pods|renv/library|\.yarn|\.yarn/(cache|unplugged)|\.pnp\.(cjs|loader\.mjs))$"
)
# What an editable install of a Python project leaves among its sources, and cannot be imported without.
_OF_AN_EDITABLE_INSTALL = re.compile(r"(^|/)(_version\.py|[^/]+\.egg-info)$")
# Bundlers, test runners and the TypeScript compiler keep what they made of the sources here.
_BUILD_CACHES = frozenset({".cache", ".tmp", ".vite", ".vite-temp", ".vitest"})
_TOOL_SETTINGS = frozenset({"pip.conf", ".condarc", "config.toml"})
_CACHE_NAMES = _BUILD_CACHES | {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
# Pnpm rewrites this before it runs a script in a new checkout.
_PNPM_STATE = re.compile(r"\.pnpm-workspace-state")
UV_ADVICE = "UV_NO_SYNC is set, so `uv run` and `uv add` install nothing. Run `uv sync` after changing dependencies."


def is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))


def is_dependency(folder: Path) -> bool:
    return folder.name in paths.PACKAGE_FOLDERS or is_environment(folder)


def is_cache(path: str) -> bool:
    return not _CACHE_NAMES.isdisjoint(path.split("/"))


async def find(git: Git) -> list[str]:
    """The untracked paths of a checkout that are worth borrowing."""
    untracked = [path.rstrip("/") for path in await git.names("ls-files", "-z", "--others", "--directory")]
    found = [path for path in untracked if not is_cache(path) and is_dependency(git.root / path)]
    doubtful = [path for path in untracked if _IF_IGNORED.search(path) or _OF_AN_EDITABLE_INSTALL.search(path)]
    return sorted({*found, *await git.ignored(doubtful)})


async def borrow(copy: Copy, path: str) -> None:
    source, target = copy.root / path, copy.tree / path
    # The commit may have no such project, or have the path itself.
    if os.path.lexists(target) or not (target.parent.is_dir() and files.has_no_link(target.parent)):
        return
    if not copy.is_at_own_path and await anyio.to_thread.run_sync(_points_back, source, copy.root):
        copy.notes.append(f"{path} is absent, because it names the path of the user's checkout. Install it again.")
        return
    if not os.access(source, os.R_OK):
        copy.notes.append(f"{path} is absent, because it cannot be read.")
        return
    copy.excluded.append(path)
    if source.is_symlink():
        _borrow_link(copy, source, target)
    elif source.is_dir():
        await _borrow_folder(copy, path)
    else:
        shutil.copy2(source, target)
    _configure_tools(copy, source)


def changed_since(folder: Path, since_ns: int) -> bool:
    """Whether a run has written to a borrowed folder, other than by running what is in it. It blocks."""
    with suppress(OSError):
        for _, entry in files.walk(folder, lambda path: not is_cache(path)):
            status = entry.stat(follow_symlinks=False)
            # An overlay's whiteouts are links to one inode, which changes again whenever the overlay is unmounted.
            changed_ns = status.st_mtime_ns if stat.S_ISCHR(status.st_mode) else status.st_ctime_ns
            if changed_ns > since_ns and not stat.S_ISDIR(status.st_mode) and not _PNPM_STATE.match(entry.name):
                return True
    return False


def _borrow_link(copy: Copy, source: Path, target: Path) -> None:
    real = Path(os.path.realpath(source))
    if is_dependency(real) and not copy.root.is_relative_to(real):
        target.symlink_to(real)
        if not real.is_relative_to(copy.root):
            unfit = (real / name for name in _unfit(real))
            copy.mounts.append(Mount(str(real)))
            copy.mounts += [Mount(str(path), MountAccess.HIDDEN) for path in unfit if not path.is_symlink()]


async def _borrow_folder(copy: Copy, path: str) -> None:
    source, target = copy.root / path, copy.tree / path
    hidden = await anyio.to_thread.run_sync(_unfit, source)
    if installed := installed_sources.within(source, copy.root):
        copy.notes.append(installed_sources.note(path))
        hidden += installed
    if copy.can_overlay(path):
        copy.borrowed[path] = str(copy.overlay(path, hidden))
    elif copy.access is MountAccess.READ and not hidden:
        copy.lend(path)
    else:
        # Where the file system can, this shares the data and copies nothing.
        options = ("-Rpc",) if sys.platform == "darwin" else ("-a", "--reflink=auto")
        with anyio.fail_after(limits.HELPER_SECONDS):
            done = await anyio.run_process(["cp", *options, source, target], stdin=subprocess.DEVNULL, check=False)
        if done.returncode != 0:
            copy.notes.append(f"Some of {path} could not be copied.")
        for name in hidden:
            await anyio.to_thread.run_sync(files.remove_tree, target / name)
        copy.borrowed[path] = str(target)


def _unfit(folder: Path) -> list[str]:
    """The secrets and build caches at its top, and the git folders and variables of packages that were cloned."""
    unfit = _BUILD_CACHES | _TOOL_SETTINGS | {".git"}
    with os.scandir(folder) as entries:
        # A package may well be called `secrets` or `credentials`.
        found = [
            entry.name
            for entry in entries
            if entry.name in unfit or (paths.is_hidden_name(entry.name) and (entry.name[0] == "." or entry.is_file()))
        ]
    # A package manager for Node unpacks, and never clones.
    if folder.name not in paths.PACKAGE_FOLDERS:
        packages = "src/" if is_environment(folder) else ""
        patterns = (f"{packages}{depth}{name}" for depth in ("*/", "*/*/") for name in (".git/config", ".env"))
        found += [str(path.relative_to(folder)) for pattern in patterns for path in folder.glob(pattern)]
    return paths.outermost(path for path in found if files.has_no_link((folder / path).parent))


def _points_back(source: Path, checkout: Path) -> bool:
    """Whether, from another path, it would run the user's sources in place of the copy's."""
    if source.is_symlink() or source.name == ".pixi" or is_environment(source) or (source / ".pnpm").exists():
        return True
    # Links to a workspace's packages lie at the top, or under a scope or a vendor's name.
    entries = (entry for _, entry in files.walk(source, lambda path: "/" not in path))
    return any(entry.is_symlink() and Path(entry).readlink().is_relative_to(checkout) for entry in entries)


def _configure_tools(copy: Copy, source: Path) -> None:
    if is_environment(source):
        copy.programs.append(source / "bin/python")
    if (source / "pyvenv.cfg").is_file():
        # `uv run` would build the project again, since a new checkout looks changed.
        copy.variables["UV_NO_SYNC"] = "1"
        is_of_uv = (source.parent / "uv.lock").exists()
        if is_of_uv and copy.access is MountAccess.WRITE and UV_ADVICE not in copy.notes:
            copy.notes.append(UV_ADVICE)
        if home := re.search(
            r"^home *= *(/.*?)\s*$", (source / "pyvenv.cfg").read_text(errors="replace"), re.MULTILINE
        ):
            copy.programs.append(Path(home[1], "python3"))
    if (modules := source / ".modules.yaml").is_file():
        store = re.search(r'storeDir"?: "?(/.*)/v\d+', modules.read_text(errors="replace"))
        # Across mounts, pnpm would choose a new store and then refuse to install.
        if store is not None:
            copy.variables |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), store[1])
