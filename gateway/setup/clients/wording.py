"""What to tell a person about their clients. The caller prints it, and makes it safe for a terminal."""

from gateway.setup.clients.known import CLIENTS
from gateway.setup.clients.registration import RegistrationChange

_VERBS = {
    "added": ("Added Solar to", "Would add Solar to"),
    "updated": ("Updated Solar in", "Would update Solar in"),
    "removed": ("Removed Solar from", "Would remove Solar from"),
}


def describe_changes(changes: list[RegistrationChange], *, dry_run: bool, with_diffs: bool = True) -> str:
    if not changes:
        return f"No client was found. Name one with `mcp install --clients`: {', '.join(CLIENTS)}.\n"
    message = "".join(f"{change.client}: {_describe_change(change, dry_run, with_diffs)}" for change in changes)
    is_any_done = not dry_run and any(change.action in _VERBS for change in changes)
    if is_any_done:
        message += "Restart a client that is open, so that it sees the change.\n"
    return message


def _describe_change(change: RegistrationChange, dry_run: bool, with_diff: bool) -> str:
    if change.action == "unchanged":
        return f"Nothing to change in {change.path}\n"
    if change.action == "failed":
        by_hand = f"Fix that and try again, or put this in by hand:\n{change.snippet}" if change.snippet else ""
        return f"{change.path} was left untouched. {change.problem}\n{by_hand}"
    done, would = _VERBS[change.action]
    if dry_run:
        return f"{would} {change.path}\n{change.diff if with_diff else ''}"
    if change.backup:
        return f"{done} {change.path} (the file as it was: {change.backup})\n"
    return f"{done} {change.path}\n"
