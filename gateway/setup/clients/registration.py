"""Putting Solar's entry into a client's settings, and taking it out again. Everything here blocks."""

import difflib
import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from gateway.setup.clients import entries
from gateway.setup.clients.known import Client
from gateway.setup.clients.settings_file import SettingsFile
from gateway.setup.clients.syntax import Table, Uneditable
from shared.base import files
from shared.installation.home import Home

# What an install had to make besides the entry, so that an uninstall removes that and no more.
Made: TypeAlias = Literal["file", "content", "servers", "nothing"]
# From the entry that is there, the one that should be.
_Decision: TypeAlias = Callable[[Table | None], Table | None]


class RegistrationChange(Struct, kw_only=True):
    client: str
    path: str
    # In a dry run, what would be done.
    action: Literal["added", "updated", "removed", "unchanged", "failed"]
    # Of Solar's entry alone.
    diff: str = ""
    backup: str | None = None
    problem: str | None = None
    # What to put in by hand, where Solar could not.
    snippet: str | None = None


def snippet(client: Client, home: Home, workspace: str | None) -> str:
    return client.syntax.snippet(entries.wanted(client, home, workspace))


def installed(client: Client) -> Table | None:
    """Raises OSError and Uneditable."""
    return client.syntax.entry_in(SettingsFile(client.locate()).text)


def install(
    client: Client, home: Home, workspace: str | None, *, dry_run: bool, keep_choices: bool = False
) -> RegistrationChange:
    """With `keep_choices`, a workspace that was pinned stays so, and an entry that works is left as it is."""

    def wanted(old: Table | None) -> Table:
        if keep_choices and old and workspace is None:
            return (
                old if entries.is_current(old, home) else entries.wanted(client, home, entries.workspace_of(old), old)
            )
        return entries.wanted(client, home, workspace, old)

    change = _change(client, home, wanted, dry_run)
    if change.problem:
        with suppress(Uneditable):
            change.snippet = snippet(client, home, workspace)
    return change


def uninstall(client: Client, home: Home, *, dry_run: bool) -> RegistrationChange:
    return _change(client, home, lambda old: old if old and entries.is_foreign(old) else None, dry_run)


def _change(client: Client, home: Home, decide: _Decision, dry_run: bool) -> RegistrationChange:
    planned = _edit(client, decide, {}, dry_run=True)
    if dry_run or planned.action in ("unchanged", "failed"):
        return planned
    with _what_was_made(home) as made:
        return _edit(client, decide, made, dry_run=False)


def _edit(client: Client, decide: _Decision, made: dict[str, Made], *, dry_run: bool) -> RegistrationChange:
    path, syntax = client.locate(), client.syntax
    change = RegistrationChange(client=client.name, path=str(path), action="unchanged")
    try:
        file = SettingsFile(path)
        if (new := decide(old := syntax.entry_in(file.text))) == old:
            return change
        file.check_writable()
        if old is None:
            made[change.path] = _lacking(client, file)
        was_made = made.get(change.path, "nothing")
        text: str | None = syntax.edited(file.text, new, tidy=was_made != "nothing")
        if text is not None and text.strip() in ("", "{}") and was_made in ("file", "content"):
            text = None if was_made == "file" else ""
        if not dry_run:
            file.replace(text)
            change.backup = str(file.backup) if file.exists and text is not None else None
        if new is None:
            made.pop(change.path, None)
    except (Uneditable, OSError) as error:
        change.action, change.problem = "failed", explain(error)
    else:
        change.action = "added" if old is None else "removed" if new is None else "updated"
        change.diff = _diff(client, old, new)
    return change


def explain(error: Uneditable | OSError) -> str:
    return f"{error.filename or 'It'}: {error.strerror}." if isinstance(error, OSError) else str(error)


def _lacking(client: Client, file: SettingsFile) -> Made:
    if not file.text.strip():
        return "content" if file.exists else "file"
    return "nothing" if client.syntax.servers in client.syntax.parse(file.text) else "servers"


@contextmanager
def _what_was_made(home: Home) -> Iterator[dict[str, Made]]:
    """By path, to read and change. Meanwhile no other command of this installation edits a client's settings."""
    home.make()
    record = home.root / "mcp" / "registrations.json"
    with (home.locks / "registrations").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before: dict[str, Made] = {}
        with suppress(OSError, ValueError):
            before = msgspec.json.decode(record.read_bytes(), type=dict[str, Made])
        yield (made := dict(before))
        # The settings have been changed by now, and the record is only for tidiness.
        with suppress(OSError, ValueError):
            if made != before:
                files.replace(record, msgspec.json.encode(made))


def _diff(client: Client, old: Table | None, new: Table | None) -> str:
    before, after = (client.syntax.snippet(entries.redacted(entry)) if entry else "" for entry in (old, new))
    lines = difflib.unified_diff(before.splitlines(keepends=True), after.splitlines(keepends=True), n=100)
    return "".join(list(lines)[3:])
