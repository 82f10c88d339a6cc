"""Questions about paths, answered from their names without looking at the disk. Callers must pass real paths."""

import fnmatch
import os
import re
from collections.abc import Container, Iterable
from functools import cache
from pathlib import Path

_STANDARD_FOLDERS = frozenset(
    {"desktop", "documents", "downloads", "movies", "music", "pictures", "public", "templates", "videos"}
)

# An untracked file or folder with one of these names is left out of private copies, at any depth.
_SECRETS = (
    *(".env*", "*.env", ".dev.vars*", "secrets", "secrets.*", ".secrets*", "credentials", "credentials.*"),
    *(".credentials*", "auth.json", ".netrc", ".npmrc", ".yarnrc*", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd"),
    *(".git-credentials", ".gitconfig*", ".vault-token", ".s3cfg", ".boto", ".terraformrc", ".dockercfg"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk"),
    *("*.jks", "*.keystore", "*.kdbx", "*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", "*kubeconfig*"),
    *("*service[-_]account*.json", "*serviceaccount*.json", "client_secret*.json", "*-firebase-adminsdk-*.json"),
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker"),
)
# The settings of agent CLIs are left out too, because they can hold tokens.
_AGENT_SETTINGS = (
    *(".claude", ".claude.json", ".codex", ".gemini", ".cursor", ".agy", ".agents", ".mcp.json"),
    *(".opencode", "opencode.json", "opencode.jsonc"),
)
# A template such as `.env.example` holds no real secret.
_TEMPLATE = re.compile(
    r"[._-](example|sample|template|tmpl|dist)$|(^|[._-])(example|sample|template)\.(env|json|ya?ml|toml|tfvars|py)$",
    re.IGNORECASE,
)
# The prefixes and suffixes that editors and people add to the name of a backup copy.
_BACKUP = re.compile(r"^#|^\.(?=.*\.sw.$)|([~#]|[._-](bak|backup|old|orig|save|copy|tmp|sw.|\d+))+$", re.IGNORECASE)

# Folders that hold third-party packages, at any depth. Virtual environments are not listed: they can have any name.
PACKAGE_FOLDERS = frozenset({"node_modules", "bower_components", "jspm_packages", "__pypackages__", ".pixi"})


def user_home() -> str:
    return os.path.realpath(Path.home())


@cache
def _hidden_names() -> re.Pattern[str]:
    """This is compiled when first needed, because that takes milliseconds and most commands never need it."""
    return re.compile("|".join(map(fnmatch.translate, (*_SECRETS, *_AGENT_SETTINGS))), re.IGNORECASE)


def is_hidden_name(name: str) -> bool:
    """Return whether a file or folder with this name may hold secrets, and so is hidden from runs."""
    hidden = _hidden_names()
    is_listed = hidden.match(name) or hidden.match(_BACKUP.sub("", name))
    return is_listed is not None and _TEMPLATE.search(name) is None


def hidden_part(path: str) -> str | None:
    """Return the path up to and including its first hidden name, or None if it has no hidden name."""
    parts = path.split("/")
    for depth, part in enumerate(parts, 1):
        if is_hidden_name(part):
            return "/".join(parts[:depth])
    return None


def is_within(path: str, folder: str) -> bool:
    """Return whether the path is the folder itself or lies inside it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def relative(path: str, folder: str) -> str:
    """Make a path within `folder` relative to it. The folder itself becomes the empty string."""
    return path.removeprefix(folder).lstrip("/")


def is_under(path: str, folders: Container[str]) -> bool:
    """Return whether a relative path is one of `folders`, or lies inside one."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return path in folders


def relative_descendants(relative_paths: Iterable[str], folder: str) -> list[str]:
    """Return the paths that lie inside `folder`, each made relative to it."""
    return [relative(path, folder) for path in relative_paths if path != folder and is_under(path, [folder])]


def parents_of(relative_paths: Iterable[str]) -> set[str]:
    """Return every folder that contains one of these paths, at any depth, except the top folder."""
    parents: set[str] = set()
    for path in relative_paths:
        parent = path.rpartition("/")[0]
        while parent and parent not in parents:
            parents.add(parent)
            parent = parent.rpartition("/")[0]
    return parents


def outermost(folders: Iterable[str]) -> list[str]:
    """Return the folders that do not lie inside another of them, sorted."""
    unique = set(folders)
    return sorted(path for path in unique if unique.isdisjoint(map(str, Path(path).parents)))


def overlap(one: str, other: str) -> bool:
    """Return whether one path is, or lies inside, the other. Case is ignored, as it is on most Macs."""
    one = one.casefold()
    other = other.casefold()
    return is_within(one, other) or is_within(other, one)


def is_personal(path: str, user_home: str) -> bool:
    """Return whether a path is too personal to treat as a project's folder.

    That is true of the home folder, its parents, anything in its dot folders, and its standard folders such as
    Documents. It is not true of a folder inside a standard folder.
    """
    path = path.casefold()
    user_home = user_home.casefold()
    if is_within(user_home, path):
        return True
    if not is_within(path, user_home):
        return False
    first, _, rest = path.removeprefix(user_home).lstrip("/").partition("/")
    # On macOS, Library holds what other systems keep in dot folders.
    return first.startswith(".") or first == "library" or (first in _STANDARD_FOLDERS and not rest)
