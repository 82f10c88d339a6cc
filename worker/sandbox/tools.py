"""The user's tools: what PATH leads to, what the common version managers need, and the package caches.

Only subfolders are named here, never their parents, because tools keep their tokens beside their programs.
Everything here blocks.
"""

import os
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path

from shared.base import paths
from worker.sandbox import layers
from worker.sandbox.installs import Installs, is_system
from worker.sandbox.view import Mount, MountAccess

# The files and folders of version managers. Like every path below, they are relative to the home folder.
_MANAGED = (
    *(".volta/tools", ".local/share/fnm", ".sdkman/candidates", ".pyenv/versions"),
    *(".rustup/toolchains", ".rustup/settings.toml", ".local/share/uv/python", ".local/share/uv/tools"),
    *(".local/share/mise", ".local/state/mise", ".asdf/installs", ".asdf/plugins", ".local/lib"),
    *(".local/share/pnpm/.tools", ".local/share/pnpm/package-manager-store"),
    *(".tool-versions", ".python-version", ".node-version", ".nvmrc", ".ruby-version"),
    *(".cache/pypoetry/virtualenvs", ".local/share/virtualenvs", ".cache/ms-playwright", ".cache/node/corepack"),
)
# The prefixes in which those managers keep an interpreter or a virtual environment.
_PREFIXES = (
    *(".local", ".local/share/uv/python/*", ".local/share/uv/tools/*", ".local/share/mise/installs/*/*"),
    *(".asdf/installs/*/*", ".pyenv/versions/*", ".cache/pypoetry/virtualenvs/*", ".local/share/virtualenvs/*"),
    *(".volta/tools/image/node/*", ".local/share/fnm/node-versions/*/installation"),
)
# In a prefix, these files can hold a registry's token.
_PREFIX_SETTINGS = ("pip.conf", ".condarc", "etc/npmrc")
# Each file of settings, and those of its tables that a build needs. Its other tables can hold tokens.
_SETTINGS = {
    ".cargo/config.toml": ("source",),
    ".config/mise/config.toml": ("tools", "settings"),
}
# A tool can build from these caches while they are read-only. It must be able to write to those in `_CACHES`.
_READABLE_CACHES = (".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository")
_CACHES = (
    *(".cache/uv", ".cache/pip", ".cache/go-build", ".cache/yarn", ".yarn/berry/cache", ".npm/_cacache"),
    *(".local/share/pnpm/store", ".bun/install/cache", ".gradle/caches", ".gradle/wrapper", ".nuget/packages"),
    ".cache/pnpm",
)
# In a prefix's `bin` with more entries than this, only the links are followed.
_MOST_PROGRAMS_READ = 50


def add_to(installs: Installs) -> None:
    """Add the programs on the search path, and what the version managers have installed."""
    for folder in dict.fromkeys(map(Path, installs.search_path.split(os.pathsep))):
        if folder.is_absolute():
            with suppress(OSError):
                _add_search_folder(installs, folder)
    for name in _MANAGED:
        path = installs.home / name
        if os.path.isdir(path):  # noqa: PTH112 (it never raises)
            installs.add_folder(path)
        else:
            installs.add_path(path)


def prefixes(installs: Installs) -> set[Path]:
    """Return every visible prefix into which packages may have been installed, other than the system's."""
    return installs.prefixes | {prefix.resolve() for pattern in _PREFIXES for prefix in installs.home.glob(pattern)}


def hidden_settings(prefixes: set[Path]) -> list[Mount]:
    """Return mounts that hide each prefix's settings, since a version manager's folder is otherwise shown whole."""
    candidates = (prefix / name for prefix in sorted(prefixes) for name in _PREFIX_SETTINGS)
    existing = filter(os.path.isfile, candidates)
    return [Mount(os.path.realpath(path), MountAccess.HIDDEN) for path in existing]


def _add_search_folder(installs: Installs, folder: Path) -> None:
    real = folder.resolve()
    if is_system(real) and real != Path("/usr/local/bin"):
        installs.add_path(folder)  # It may be reached through a link.
        return
    with os.scandir(real) as listing:
        entries = list(listing)
    has_own_prefix = real.name == "bin" and real.parent not in (installs.home, installs.home / ".local")
    if real.name == "shims":
        installs.add_folder(real.parent)
    elif has_own_prefix and not is_system(real):
        installs.add_prefix(real.parent)
    if installs.may_show(real) and not any(entry.is_dir() or paths.is_hidden_name(entry.name) for entry in entries):
        installs.add_path(folder)
    # A version manager's shims are all alike, so one of them is enough.
    if real.name == "shims":
        entries = entries[:1]
    # The scripts of a prefix start that prefix's own interpreter, so a large `bin` need not be read file by file.
    is_large_prefix = has_own_prefix and len(entries) > _MOST_PROGRAMS_READ
    for entry in entries:
        if entry.is_symlink() or not is_large_prefix:
            installs.add_program(folder / entry.name)


def settings_files(home: Path) -> dict[str, str]:
    """Return the harmless part of each file of settings, by the file's path in a home folder."""
    contents = {}
    for name, tables in _SETTINGS.items():
        with suppress(OSError, ValueError):
            settings = tomllib.loads((home / name).read_text("utf-8-sig"))
            kept = {table: settings[table] for table in tables if table in settings}
            if kept:
                import tomlkit

                contents[name] = tomlkit.dumps(kept)
    return contents


def shell_profiles(search_path: str) -> dict[str, str]:
    """Return profiles that restore PATH. Codex runs commands in a login shell, whose system profile replaces it."""
    return dict.fromkeys((".profile", ".zprofile"), f"export PATH={shlex.quote(search_path)}\n")


def cache_mounts(home: Path, layer_folder: Path | None) -> list[Mount]:
    """Return mounts for the user's package caches. `layer_folder` is None if the sandbox has no overlays.

    Under an overlay, a run starts with the user's cache, and its writes go to a layer of its own.
    """
    mounts: list[Mount] = []
    for name in (*_READABLE_CACHES, *_CACHES):
        cache = home / name
        if not os.path.isdir(cache):  # noqa: PTH112 (it never raises)
            continue
        if layer_folder is not None and layers.can_cover(cache.resolve(), layer_folder):
            layer = layers.make(layer_folder / f"cache-{len(mounts)}")
            mounts.append(Mount(str(cache), MountAccess.WRITE, source=str(cache.resolve()), layer=layer))
        elif name in _READABLE_CACHES:
            mounts.append(Mount(str(cache.resolve())))
    return mounts
