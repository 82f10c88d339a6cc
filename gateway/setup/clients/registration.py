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

# What an install had to create besides the entry. It is recorded so that an uninstall removes that and no more.
CreatedPart: TypeAlias = Literal["file", "content", "servers", "nothing"]
# This takes the entry that is there and returns the one that should be. None stands for no entry.
_EntryUpdate: TypeAlias = Callable[[Table | None], Table | None]


class RegistrationChange(Struct, kw_only=True):
    client: str
    path: str
    # What was done, or in a dry run what would be done.
    action: Literal["added", "updated", "removed", "unchanged", "failed"]
    # The diff covers only Solar's entry.
    diff: str = ""
    backup: str | None = None
    problem: str | None = None
    # The text for the user to put in by hand, if Solar could not edit the file.
    snippet: str | None = None


def snippet(client: Client, home: Home, workspace: str | None) -> str:
    return client.syntax.snippet(entries.desired_entry(client, home, workspace))


def installed(client: Client) -> Table | None:
    """Return the client's entry for Solar, if it has one. This raises OSError or Uneditable."""
    return client.syntax.entry_in(SettingsFile(client.locate()).text)


def install(
    client: Client, home: Home, workspace: str | None, *, dry_run: bool, keep_choices: bool = False
) -> RegistrationChange:
    """Add or update Solar's entry. With `keep_choices`, a pinned workspace and an entry that works are both kept."""

    def update(old: Table | None) -> Table:
        if keep_choices and old and workspace is None:
            if entries.is_current(old, home):
                return old
            return entries.desired_entry(client, home, entries.workspace_of(old), old)
        return entries.desired_entry(client, home, workspace, old)

    change = _change(client, home, update, dry_run)
    if change.problem:
        with suppress(Uneditable):
            change.snippet = snippet(client, home, workspace)
    return change


def uninstall(client: Client, home: Home, *, dry_run: bool, only_own: bool = False) -> RegistrationChange:
    """Remove Solar's entry. Another server of the same name is left alone.

    With `only_own`, so is an entry that belongs to another `SOLAR_HOME`.
    """

    def update(old: Table | None) -> Table | None:
        if old and (entries.is_foreign(old) or (only_own and entries.pins_another_home(old, home))):
            return old
        return None

    return _change(client, home, update, dry_run)


def _change(client: Client, home: Home, update: _EntryUpdate, dry_run: bool) -> RegistrationChange:
    """Try the edit as a dry run, and only if it changes something take the lock and make it."""
    planned = _edit(client, update, {}, dry_run=True)
    if dry_run or planned.action in ("unchanged", "failed"):
        return planned
    with _created_parts(home) as created:
        return _edit(client, update, created, dry_run=False)


def _edit(
    client: Client, update: _EntryUpdate, created: dict[str, CreatedPart], *, dry_run: bool
) -> RegistrationChange:
    path = client.locate()
    change = RegistrationChange(client=client.name, path=str(path), action="unchanged")
    try:
        file = SettingsFile(path)
        old = client.syntax.entry_in(file.text)
        new = update(old)
        if new == old:
            return change
        file.check_writable()
        if old is None:
            created[change.path] = _missing_part(client, file)
        text = _edited_text(client, file, new, created.get(change.path, "nothing"))
        if not dry_run:
            file.replace(text)
            change.backup = str(file.backup) if file.exists and text is not None else None
        if new is None:
            created.pop(change.path, None)
    except (Uneditable, OSError) as error:
        change.action = "failed"
        change.problem = explain(error)
        return change
    if old is None:
        change.action = "added"
    elif new is None:
        change.action = "removed"
    else:
        change.action = "updated"
    change.diff = _diff(client, old, new)
    return change


def _edited_text(client: Client, file: SettingsFile, entry: Table | None, created_part: CreatedPart) -> str | None:
    """Return the file's new text, or None if an install created the file and nothing is left in it."""
    text = client.syntax.edited(file.text, entry, tidy=created_part != "nothing")
    is_empty = text.strip() in ("", "{}")
    if is_empty and created_part == "file":
        return None
    if is_empty and created_part == "content":
        return ""
    return text


def explain(error: Uneditable | OSError) -> str:
    return f"{error.filename or 'It'}: {error.strerror}." if isinstance(error, OSError) else str(error)


def _missing_part(client: Client, file: SettingsFile) -> CreatedPart:
    """Return what an install must create before the file can hold an entry."""
    if not file.text.strip():
        return "content" if file.exists else "file"
    return "nothing" if client.syntax.servers in client.syntax.parse(file.text) else "servers"


@contextmanager
def _created_parts(home: Home) -> Iterator[dict[str, CreatedPart]]:
    """Yield what installs have created, by settings path, and save any changes to that afterwards.

    During the block, no other command of this installation edits a client's settings.
    """
    home.make()
    record = home.root / "mcp" / "registrations.json"
    with (home.locks / "registrations").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        before: dict[str, CreatedPart] = {}
        with suppress(OSError, ValueError):
            before = msgspec.json.decode(record.read_bytes(), type=dict[str, CreatedPart])
        created = dict(before)
        yield created
        # The settings have been changed by now, and the record is only for tidiness.
        with suppress(OSError, ValueError):
            if created != before:
                files.replace(record, msgspec.json.encode(created))


def _diff(client: Client, old: Table | None, new: Table | None) -> str:
    before, after = (client.syntax.snippet(entries.redacted(entry)) if entry else "" for entry in (old, new))
    lines = difflib.unified_diff(before.splitlines(keepends=True), after.splitlines(keepends=True), n=100)
    # The first three lines are the two file headers and the hunk header.
    return "".join(list(lines)[3:])
