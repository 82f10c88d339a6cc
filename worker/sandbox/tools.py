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

# All of these are relative to the home folder.
_MANAGED = (
    *(".volta/tools", ".local/share/fnm", ".sdkman/candidates", ".pyenv/versions"),
    *(".rustup/toolchains", ".rustup/settings.toml", ".local/share/uv/python", ".local/share/uv/tools"),
    *(".local/share/mise", ".local/state/mise", ".asdf/installs", ".asdf/plugins", ".local/lib"),
    *(".local/share/pnpm/.tools", ".local/share/pnpm/package-manager-store"),
    *(".tool-versions", ".python-version", ".node-version", ".nvmrc", ".ruby-version"),
    *(".cache/pypoetry/virtualenvs", ".local/share/virtualenvs", ".cache/ms-playwright", ".cache/node/corepack"),
)
# Where those managers keep an interpreter or a virtual environment.
_PREFIXES = (
    *(".local", ".local/share/uv/python/*", ".local/share/uv/tools/*", ".local/share/mise/installs/*/*"),
    *(".asdf/installs/*/*", ".pyenv/versions/*", ".cache/pypoetry/virtualenvs/*", ".local/share/virtualenvs/*"),
    *(".volta/tools/image/node/*", ".local/share/fnm/node-versions/*/installation"),
)
# In such a place, these can hold a registry's token.
_PREFIX_SETTINGS = ("pip.conf", ".condarc", "etc/npmrc")
# A file of settings, and the tables of it that a build needs. The others can hold tokens.
_SETTINGS = {
    ".cargo/config.toml": ("source",),
    ".config/mise/config.toml": ("tools", "settings"),
}
# A tool can build from these while they are read-only. The others it must be able to write.
_READABLE_CACHES = (".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository")
_CACHES = (
    *(".cache/uv", ".cache/pip", ".cache/go-build", ".cache/yarn", ".yarn/berry/cache", ".npm/_cacache"),
    *(".local/share/pnpm/store", ".bun/install/cache", ".gradle/caches", ".gradle/wrapper", ".nuget/packages"),
    ".cache/pnpm",
)


def add_to(installs: Installs) -> None:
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
    """Every place in view into which packages may have been installed, other than the system's."""
    return installs.prefixes | {prefix.resolve() for pattern in _PREFIXES for prefix in installs.home.glob(pattern)}


def hidden_settings(prefixes: set[Path]) -> list[Mount]:
    """A version manager's folder is shown whole, with the settings of each version in it."""
    found = (prefix / name for prefix in sorted(prefixes) for name in _PREFIX_SETTINGS)
    return [Mount(os.path.realpath(path), MountAccess.HIDDEN) for path in found if os.path.isfile(path)]  # noqa: PTH113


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
    # The scripts of a prefix start that prefix's own interpreter. A manager's shims are all alike.
    for entry in entries[:1] if real.name == "shims" else entries:
        if entry.is_symlink() or not has_own_prefix or len(entries) <= 50:
            installs.add_program(folder / entry.name)


def settings_files(home: Path) -> dict[str, str]:
    """The harmless part of each file of settings, by its path in a home folder."""
    found = {}
    for name, tables in _SETTINGS.items():
        with suppress(OSError, ValueError):
            settings = tomllib.loads((home / name).read_text("utf-8-sig"))
            if kept := {table: settings[table] for table in tables if table in settings}:
                import tomlkit

                found[name] = tomlkit.dumps(kept)
    return found


def profiles(search_path: str) -> dict[str, str]:
    """Codex runs commands in a login shell, and there the system's profile replaces PATH. These put it back."""
    return dict.fromkeys((".profile", ".zprofile"), f"export PATH={shlex.quote(search_path)}\n")


def caches(home: Path, layer_folder: Path | None) -> list[Mount]:
    """With overlays, a run starts with the user's caches and keeps its writes. `layer_folder` is None without them."""
    mounts: list[Mount] = []
    for name in (*_READABLE_CACHES, *_CACHES):
        cache = home / name
        if not os.path.isdir(cache):  # noqa: PTH112 (it never raises)
            continue
        if layer_folder is not None and layers.can_cover(cache.resolve(), layer_folder):
            layer = layers.make(layer_folder / f"cache-{len(mounts)}")
            mounts.append(Mount(str(cache), MountAccess.WRITE, str(cache.resolve()), layer))
        elif name in _READABLE_CACHES:
            mounts.append(Mount(str(cache.resolve())))
    return mounts
