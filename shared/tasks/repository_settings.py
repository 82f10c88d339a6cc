"""Reading `.solar.toml` and `.worktreeinclude` from the user's checkout. A stranger may have written either file."""

import posixpath
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct

from shared.base import paths, text
from shared.base.errors import Code, Refusal
from shared.base.limits import KIB
from shared.git.commands import Git
from shared.tasks import hosts
from shared.tasks.spec import MAX_FIX_ROUNDS, RepositorySettings

SETTINGS_FILE = ".solar.toml"
INCLUDE_FILE = ".worktreeinclude"

_FILE_BYTES = 64 * KIB
# The consent form shows every included file, so their number is limited.
_MOST_INCLUDED = 100
_EXCLUDE_PACKAGES = tuple(f":(exclude,glob)**/{name}/**" for name in (*sorted(paths.PACKAGE_FOLDERS), "site-packages"))

_Command: TypeAlias = Annotated[str, Meta(max_length=4000, pattern=r"^[^\x00]*$")]


class _SettingsFile(Struct, frozen=True, forbid_unknown_fields=True):
    setup: _Command = ""
    borrow: Annotated[tuple[Annotated[str, Meta(max_length=200, pattern=r"^[^\x00]*$")], ...], Meta(max_length=32)] = ()
    check: _Command = ""
    fix_rounds: Annotated[int, Meta(ge=0, le=MAX_FIX_ROUNDS)] | None = None
    hosts: tuple[str, ...] = ()


async def read(git: Git) -> RepositorySettings:
    try:
        file = msgspec.toml.decode(_read_text(git.root, SETTINGS_FILE), type=_SettingsFile)
    except msgspec.DecodeError as error:
        example = ' A list is written as ["a", "b"].' if "Expected `array`" in str(error) else ""
        raise _invalid(SETTINGS_FILE, f"{error}.{example}") from None
    borrow = tuple(sorted({_borrowed_path(path) for path in file.borrow}))
    return RepositorySettings(
        setup=file.setup.strip() or None,
        borrow=borrow,
        included=await _included_files(git),
        hosts=_allowed_hosts(file.hosts),
        check=file.check.strip() or None,
        fix_rounds=file.fix_rounds,
    )


def _allowed_hosts(entries: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return hosts.normalize(entries)
    except ValueError as error:
        raise _invalid(SETTINGS_FILE, f"`hosts` takes {error}.") from None


def _borrowed_path(entry: str) -> str:
    path = posixpath.normpath(entry.strip())
    if path.startswith(("/", "~")) or not {".", "..", ".git"}.isdisjoint(path.lower().split("/")):
        raise _invalid(SETTINGS_FILE, "`borrow` takes relative paths inside the repository, such as tools.")
    if paths.hidden_part(path):
        raise _invalid(SETTINGS_FILE, f"`borrow` takes no secrets. Name such a file in {INCLUDE_FILE}.")
    return path


async def _included_files(git: Git) -> tuple[str, ...]:
    """Return the untracked files that match `.worktreeinclude`, and that are git-ignored or named like a secret."""
    lines = (line.rstrip() for line in _read_text(git.root, INCLUDE_FILE).splitlines())
    patterns = [f"--exclude={line}" for line in lines if line and not line.startswith("#")]
    if not patterns:
        return ()
    options = ("-z", "--others", "--ignored", *patterns)
    listed = await git.names("ls-files", *options, "--", *_EXCLUDE_PACKAGES)
    matches = [path for path in listed if not path.endswith("/")]
    ignored = await git.ignored(matches)
    included = sorted(path for path in matches if path in ignored or paths.hidden_part(path))
    if len(included) > _MOST_INCLUDED:
        advice = f"Name a whole folder under `borrow` in {SETTINGS_FILE}."
        raise _invalid(INCLUDE_FILE, f"it matches more than {_MOST_INCLUDED} files. {advice}")
    if any(text.storable(path) != path for path in included):
        raise _invalid(INCLUDE_FILE, "it matches a file whose name is not UTF-8.")
    return tuple(included)


def _read_text(root: Path, name: str) -> str:
    path = root / name
    try:
        if not path.exists():
            return ""
        if not path.is_file() or not path.resolve().is_relative_to(root) or path.stat().st_size > _FILE_BYTES:
            raise _invalid(name, f"it must be a file of at most {_FILE_BYTES // KIB} KiB, inside the repository.")
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise _invalid(name, "save it as UTF-8.") from None
    except OSError as error:
        raise _invalid(name, f"{error.strerror}.") from None
    if "\0" in content:
        raise _invalid(name, "save it as UTF-8.")
    return content


def _invalid(name: str, problem: str) -> Refusal:
    return Refusal(Code.CONFIG_INVALID, f"The repository's {name}: {text.reveal_invisible(problem)}")
