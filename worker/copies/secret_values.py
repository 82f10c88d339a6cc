"""Finding the values in the secret files that a run's copy leaves out."""

import itertools
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import files, paths
from shared.base.limits import KIB
from shared.git import repositories
from shared.git.commands import Git, GitError
from worker.copies import dependencies

# Anything shorter is too likely to turn up by chance.
_MIN_VALUE_CHARS = 16

_MAX_FILE_BYTES = 256 * KIB
_MAX_FILES = 200
_MAX_VALUES = 500
# Inside untracked folders, this many names are looked at, the shallowest first.
_MAX_NAMES = 5000

# This matches `NAME=value`, `name: value` and `"name": "value"`, which covers dotenv, INI, TOML, YAML and JSON.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,100})["']?[ \t]{0,40}[:=][ \t]{0,40}"""
    r"""(?:(?P<quote>["'`])(?P<quoted>[^\n]*?)(?P=quote)|(?P<bare>[^\s"'`{\[]+))"""
)
# One of the name's words must end in one of these, so that KEYCLOAK_HOST and TOKENIZER do not count.
_SECRET_WORD = re.compile(r"(key|token|secret|password|passwd|passphrase|\bpass|\bpwd)s?\b")
_WORD_BREAK = re.compile(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])")
# These only say where a secret is, or which one is meant.
_POINTER_NAME = re.compile(
    r"(PATH|FILE|DIR|URL|URI|ENDPOINT|NAME|ID|ARN|ALGORITHM|TYPE)$|PUBLIC|PUBLISHABLE", re.IGNORECASE
)
# A value of one of these forms is a path, a variable, an address, the frame of a key, or a template's placeholder.
_HARMLESS_VALUE = re.compile(
    r"~/|\.\.?/|\$[{(]|/[A-Za-z][a-z]{1,15}/[\w.-]+(/|\.[a-z]+$)|/(home|Users|etc|usr|var|run|opt)/|\w+://"
    r"|[\w.+-]+@[a-z0-9-]+(\.[a-z]+)+$|-----|<.*>$|(?P<filler>.)(?P=filler)+$"
    r"|(?i:\D*(your|change[ _-]?(me|this)|replace|placeholder|example|xxxx)\D*$)"
)
_PASSWORD_IN_URL = re.compile(r"://[^\s:/@]{0,100}:([^\s/@]{1,200})@")
# Keys of one kind begin alike, so this takes the second line of a private key, or its only one.
_PRIVATE_KEY_LINE = re.compile(r"PRIVATE KEY-----\s+(?:[\w+/]{40,}\s+(?=[\w+/]{40}))?([\w+/]{40,})")


async def find(folder: Path, included: Iterable[str], logins: dict[str, str]) -> dict[str, str]:
    """Return the secret values in a folder or its repository, and in `logins`, each with words that say what it is.

    A run sees every tracked file, and those in `included`. So a value that one of those holds is no secret.
    """
    git = None
    untracked = [""]
    if repositories.root_around(str(folder), paths.user_home()) is not None:
        with suppress(GitError):
            git = await Git.discover(folder)
            untracked = await git.names("ls-files", "-z", "--others", "--directory")
    origins = logins | await anyio.to_thread.run_sync(
        _read_values, git.root if git else folder, untracked, list(included)
    )
    if git is None or not origins:
        return origins
    tracked = b""
    # Git fails if it finds nothing.
    with suppress(GitError):
        options = ("--fixed-strings", "--only-matching", "-h", "--text", "--no-color", "--recurse-submodules")
        tracked = await git.run("grep", *options, "-f", "-", stdin="\n".join(origins).encode())
    return {value: origin for value, origin in origins.items() if value.encode() not in tracked}


def _read_values(root: Path, untracked: list[str], included: list[str]) -> dict[str, str]:
    origins: dict[str, str] = {}
    for path in itertools.islice(_secret_files(root, untracked), _MAX_FILES):
        for name, value in _assignments_in(root / path):
            origins.setdefault(value, f"the value of {name} in {path}")
    for path in included:
        for _, value in _assignments_in(root / path):
            origins.pop(value, None)
    return dict(itertools.islice(origins.items(), _MAX_VALUES))


def _secret_files(root: Path, untracked: list[str]) -> Iterator[str]:
    """Git lists an untracked folder as one name with a final slash."""
    folders = deque(path for path in untracked if not path or path.endswith("/"))
    yield from (path for path in untracked if path and not path.endswith("/") and _is_secret_file(path))
    names_left = _MAX_NAMES
    while folders and names_left > 0:
        folder = folders.popleft()
        name = Path(folder).name
        if folder and (name == ".git" or dependencies.is_cache(folder) or dependencies.is_dependency(root / folder)):
            continue
        with suppress(OSError), os.scandir(root / folder) as entries:
            for entry in itertools.islice(entries, names_left):
                names_left -= 1
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{folder}{entry.name}/")
                elif _is_secret_file(folder + entry.name):
                    yield folder + entry.name


def _is_secret_file(path: str) -> bool:
    """An agent's own folder is hidden whole, but its skills and instructions are given to the run."""
    return paths.hidden_part(path) is not None and not path.endswith((".md", ".mdc")) and "/skills/" not in path


def _assignments_in(path: Path) -> Iterator[tuple[str, str]]:
    content = ""
    # People keep one `.env` for several checkouts, and link to it.
    with suppress(OSError), files.open_untrusted(os.path.realpath(path)) as file:
        content = (file.read(_MAX_FILE_BYTES) or b"").decode(errors="replace")
    for name, value in _candidates_in(content):
        if len(value) >= _MIN_VALUE_CHARS and value.isprintable() and not _HARMLESS_VALUE.match(value):
            yield name, value


def _candidates_in(content: str) -> Iterator[tuple[str, str]]:
    for match in _ASSIGNMENT.finditer(content):
        name = match["name"]
        if _SECRET_WORD.search(_WORD_BREAK.sub(" ", name).lower()) and not _POINTER_NAME.search(name):
            yield name, _bare_secret(match["quoted"] or match["bare"] or "", is_quoted=match["quote"] is not None)
    for password in _PASSWORD_IN_URL.findall(content):
        yield "a URL's password", password
    for line in _PRIVATE_KEY_LINE.findall(content.replace("\\n", "\n")):
        yield "a private key", line


def _bare_secret(value: str, *, is_quoted: bool) -> str:
    """Return the part of a value that would be the same wherever the secret turned up."""
    # A key in PEM form has several lines, and any one of them identifies it.
    value = max(value.split("\\n"), key=len).strip().removeprefix("Bearer ")
    # What follows may be a comment or the end of a statement. If it is part of the secret, the beginning still finds
    # it.
    beginning = re.split("[#;,]", value)[0]
    return beginning if not is_quoted and len(beginning) >= _MIN_VALUE_CHARS else value
