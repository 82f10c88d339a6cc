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
from collections.abc import Iterator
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
_EDITABLE_INSTALL_FILES = re.compile(r"(^|/)(_version\.py|[^/]+\.egg-info)$")
# Bundlers, test runners and the TypeScript compiler keep what they built from the sources in these folders.
_BUILD_CACHES = frozenset({".cache", ".tmp", ".vite", ".vite-temp", ".vitest"})
_TOOL_SETTINGS = frozenset({"pip.conf", ".condarc", "config.toml"})
_CACHE_NAMES = _BUILD_CACHES | {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"}
# Pnpm rewrites this file before it runs a script in a new checkout.
_PNPM_STATE = re.compile(r"\.pnpm-workspace-state")
# A package manager rewrites one of these whenever it installs anything.
_INSTALLER_RECORDS = re.compile(
    r"(^|/)(\.package-lock\.json|\.modules\.yaml|\.pnpm/lock\.yaml|\.yarn-integrity|\.yarn-state\.yml|\.lock"
    r"|install-state\.gz|modules\.txt|installed\.json|Manifest\.lock|pyvenv\.cfg|[^/]+\.dist-info(/RECORD)?"
    r"|conda-meta/history|specifications/[^/]+\.gemspec)$"
)
# Code generators, such as Prisma's, write in a hidden folder of their own beside the packages.
_GENERATED = re.compile(r"(^|/node_modules/)\.(?!(bin|pnpm|store)/)[^/]+/")
UV_ADVICE = "UV_NO_SYNC is set, so `uv run` and `uv add` install nothing. Run `uv sync` after changing dependencies."


def is_environment(folder: Path) -> bool:
    """Return whether the folder is a virtual environment or a conda environment."""
    return any(os.path.lexists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta"))


def is_dependency(folder: Path) -> bool:
    return folder.name in paths.PACKAGE_FOLDERS or is_environment(folder)


def is_cache(path: str) -> bool:
    return not _CACHE_NAMES.isdisjoint(path.split("/"))


async def find(git: Git) -> list[str]:
    """Return the untracked paths of a checkout that should be borrowed."""
    untracked = [path.rstrip("/") for path in await git.names("ls-files", "-z", "--others", "--directory")]
    certain = [path for path in untracked if not is_cache(path) and is_dependency(git.root / path)]
    doubtful = [path for path in untracked if _IF_IGNORED.search(path) or _EDITABLE_INSTALL_FILES.search(path)]
    return sorted({*certain, *await git.ignored(doubtful)})


async def borrow(copy: Copy, path: str) -> None:
    """Make one of the user's dependencies available in the copy, if it can be."""
    source = copy.root / path
    target = copy.tree / path
    # The commit may track this path itself, or may lack the folder that it belongs in.
    if os.path.lexists(target) or not (target.parent.is_dir() and files.has_no_link(target.parent)):
        return
    if not copy.is_at_own_path and await anyio.to_thread.run_sync(_names_checkout, source, copy.root):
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


def changes_since(folder: Path, since_ns: int) -> Iterator[str]:
    """Yield the files that a run has changed in a borrowed folder. Caches do not count, as mere use writes them.

    It blocks.
    """
    with suppress(OSError):
        for path, entry in files.walk(folder, lambda path: not is_cache(path)):
            status = entry.stat(follow_symlinks=False)
            # An overlay's whiteouts are links to one inode, which changes again whenever the overlay is unmounted.
            changed_ns = status.st_mtime_ns if stat.S_ISCHR(status.st_mode) else status.st_ctime_ns
            if changed_ns > since_ns and not stat.S_ISDIR(status.st_mode) and not _PNPM_STATE.match(entry.name):
                yield path


def is_edited_by_hand(borrowed_path: str, changes: list[str]) -> bool:
    """Return whether these changes to a borrowed folder are someone's work, and not what an installer did."""
    is_rewritten_by_installs = _EDITABLE_INSTALL_FILES.search(borrowed_path) is not None
    is_generated = all(map(_GENERATED.search, changes))
    return not (is_generated or is_rewritten_by_installs or any(map(_INSTALLER_RECORDS.search, changes)))


def _borrow_link(copy: Copy, source: Path, target: Path) -> None:
    """Borrow a link that leads to dependencies. If they lie outside the checkout, they are mounted read-only."""
    real = Path(os.path.realpath(source))
    if not is_dependency(real) or copy.root.is_relative_to(real):
        return
    target.symlink_to(real)
    if not real.is_relative_to(copy.root):
        hidden = [real / name for name in _paths_to_hide(real)]
        copy.mounts.append(Mount(str(real)))
        copy.mounts += [Mount(str(path), MountAccess.HIDDEN) for path in hidden if not path.is_symlink()]


async def _borrow_folder(copy: Copy, path: str) -> None:
    source = copy.root / path
    target = copy.tree / path
    hidden = await anyio.to_thread.run_sync(_paths_to_hide, source)
    installed = installed_sources.find(source, copy.root)
    if installed:
        copy.notes.append(installed_sources.note_for_agent(path))
        hidden += installed
    if copy.can_overlay(path):
        copy.borrowed[path] = str(copy.overlay(path, hidden))
    elif copy.access is MountAccess.READ and not hidden:
        copy.lend(path)
    else:
        # On a file system that can clone files, these options share the data instead of copying it.
        options = ("-Rpc",) if sys.platform == "darwin" else ("-a", "--reflink=auto")
        with anyio.fail_after(limits.HELPER_SECONDS):
            done = await anyio.run_process(["cp", *options, source, target], stdin=subprocess.DEVNULL, check=False)
        if done.returncode != 0:
            copy.notes.append(f"Some of {path} could not be copied.")
        for name in hidden:
            await anyio.to_thread.run_sync(files.remove_tree, target / name)
        copy.borrowed[path] = str(target)


def _paths_to_hide(folder: Path) -> list[str]:
    """Return the relative paths in a folder of dependencies that the run must not see.

    They are the secrets and build caches at its top, and the git settings and `.env` files of cloned packages.
    """
    always_hidden = _BUILD_CACHES | _TOOL_SETTINGS | {".git"}
    with os.scandir(folder) as entries:
        hidden = [entry.name for entry in entries if entry.name in always_hidden or _is_secret(entry)]
    # A package manager for Node unpacks its packages, and never clones them.
    if folder.name not in paths.PACKAGE_FOLDERS:
        clones = "src/" if is_environment(folder) else ""
        for pattern in ("*/.git/config", "*/.env", "*/*/.git/config", "*/*/.env"):
            hidden += [str(path.relative_to(folder)) for path in folder.glob(clones + pattern)]
    return paths.outermost(path for path in hidden if files.has_no_link((folder / path).parent))


def _is_secret(entry: os.DirEntry[str]) -> bool:
    # A package may well be called `secrets` or `credentials`, so a folder counts only if its name starts with a dot.
    return paths.is_hidden_name(entry.name) and (entry.name.startswith(".") or entry.is_file())


def _names_checkout(source: Path, checkout: Path) -> bool:
    """Return whether a dependency names the checkout, so that a copy at another path would run the user's sources."""
    if source.is_symlink() or source.name == ".pixi" or is_environment(source) or (source / ".pnpm").exists():
        return True
    # Links to a workspace's packages lie at the top, or under a scope or a vendor's name.
    entries = (entry for _, entry in files.walk(source, lambda path: "/" not in path))
    return any(entry.is_symlink() and Path(entry).readlink().is_relative_to(checkout) for entry in entries)


def _configure_tools(copy: Copy, source: Path) -> None:
    """Add the variables and programs that the package managers need in order to use a borrowed folder."""
    if is_environment(source):
        copy.programs.append(source / "bin/python")
    if (source / "pyvenv.cfg").is_file():
        # `uv run` would build the project again, since a new checkout looks changed.
        copy.variables["UV_NO_SYNC"] = "1"
        uses_uv = (source.parent / "uv.lock").exists()
        if uses_uv and copy.access is MountAccess.WRITE and UV_ADVICE not in copy.notes:
            copy.notes.append(UV_ADVICE)
        venv_config = (source / "pyvenv.cfg").read_text(errors="replace")
        python_home = re.search(r"^home *= *(/.*?)\s*$", venv_config, re.MULTILINE)
        if python_home:
            copy.programs.append(Path(python_home[1], "python3"))
    modules = source / ".modules.yaml"
    if modules.is_file():
        store = re.search(r'storeDir"?: "?(/.*)/v\d+', modules.read_text(errors="replace"))
        # Across mounts, pnpm would choose a new store and then refuse to install.
        if store is not None:
            copy.variables |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), store[1])
