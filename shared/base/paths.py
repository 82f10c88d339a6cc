"""Judgements about paths, by their names alone. Callers pass real paths, and no judgement looks at the disk."""

import fnmatch
import os
import re
from collections.abc import Container, Iterable
from pathlib import Path

_STANDARD_FOLDERS = frozenset(
    {"desktop", "documents", "downloads", "movies", "music", "pictures", "public", "templates", "videos"}
)

# An untracked file or folder with one of these names is in no private copy, at any depth.
_SECRETS = (
    *(".env*", "*.env", ".dev.vars*", "secrets", "secrets.*", ".secrets*", "credentials", "credentials.*"),
    *(".credentials*", "auth.json", ".netrc", ".npmrc", ".yarnrc*", ".pypirc", ".pgpass", ".my.cnf", ".htpasswd"),
    *(".git-credentials", ".gitconfig*", ".vault-token", ".s3cfg", ".boto", ".terraformrc", ".dockercfg"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk"),
    *("*.jks", "*.keystore", "*.kdbx", "*.tfstate", "*.tfstate.*", "*.tfvars", "*.tfvars.json", "*kubeconfig*"),
    *("*service[-_]account*.json", "*serviceaccount*.json", "client_secret*.json", "*-firebase-adminsdk-*.json"),
    *(".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker"),
)
# These can hold tokens too.
_AGENT_SETTINGS = (".claude", ".claude.json", ".codex", ".gemini", ".cursor", ".agy", ".agents", ".mcp.json")
_HIDDEN = re.compile("|".join(map(fnmatch.translate, (*_SECRETS, *_AGENT_SETTINGS))), re.IGNORECASE)
_TEMPLATE = re.compile(
    r"[._-](example|sample|template|tmpl|dist)$|(^|[._-])(example|sample|template)\.(env|json|ya?ml|toml|tfvars|py)$",
    re.IGNORECASE,
)
# What editors and people add to the name of a copy.
_BACKUP = re.compile(r"^#|^\.(?=.*\.sw.$)|([~#]|[._-](bak|backup|old|orig|save|copy|tmp|sw.|\d+))+$", re.IGNORECASE)

# Folders of other people's packages, wherever they are found. A virtual environment can have any name.
PACKAGE_FOLDERS = frozenset({"node_modules", "bower_components", "jspm_packages", "__pypackages__", ".pixi"})


def user_home() -> str:
    return os.path.realpath(Path.home())


def is_hidden_name(name: str) -> bool:
    is_listed = _HIDDEN.match(name) or _HIDDEN.match(_BACKUP.sub("", name))
    return is_listed is not None and _TEMPLATE.search(name) is None


def hidden_part(path: str) -> str | None:
    """The path up to its first hidden name, if it has one."""
    parts = path.split("/")
    return next(("/".join(parts[:depth]) for depth, part in enumerate(parts, 1) if is_hidden_name(part)), None)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def relative(path: str, folder: str) -> str:
    """For a path within the folder. The folder itself is the empty path."""
    return path.removeprefix(folder).lstrip("/")


def is_under(path: str, folders: Container[str]) -> bool:
    """Whether a relative path is one of these, or lies in one."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return path in folders


def within(relative_paths: Iterable[str], folder: str) -> list[str]:
    """Those that lie in a folder, each made relative to it."""
    return [relative(path, folder) for path in relative_paths if path != folder and is_under(path, [folder])]


def parents_of(relative_paths: Iterable[str]) -> set[str]:
    """Every folder that holds one of these, at any depth, but for the top."""
    found: set[str] = set()
    for path in relative_paths:
        parent = path.rpartition("/")[0]
        while parent and parent not in found:
            found.add(parent)
            parent = parent.rpartition("/")[0]
    return found


def outermost(folders: Iterable[str]) -> list[str]:
    """Those that lie in no other."""
    given = set(folders)
    return sorted(path for path in given if given.isdisjoint(map(str, Path(path).parents)))


def overlap(one: str, other: str) -> bool:
    """Case is ignored, as it is on most Macs."""
    one, other = one.casefold(), other.casefold()
    return is_within(one, other) or is_within(other, one)


def is_personal(path: str, user_home: str) -> bool:
    """The home folder, its parents, its dot folders, and its standard folders themselves."""
    path, user_home = path.casefold(), user_home.casefold()
    if is_within(user_home, path):
        return True
    if not is_within(path, user_home):
        return False
    first, _, rest = path.removeprefix(user_home).lstrip("/").partition("/")
    # On macOS, Library is where the dot folders' contents live.
    return first.startswith(".") or first == "library" or (first in _STANDARD_FOLDERS and not rest)
