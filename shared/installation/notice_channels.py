"""The channels for notices besides Telegram, as the owner's files and this machine set them up."""

import os
import re
import shutil
import sys
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from shared.base import ids
from shared.installation import secrets
from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.invocation import solar

URLS = "SOLAR_NOTIFY_URLS"
# These variables tell a program how to reach the desktop.
DESKTOP_VARIABLES = ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "XDG_RUNTIME_DIR")
NOT_ACCEPTED = "Apprise does not accept it. Check its form in Apprise's manual."

_SCHEME = r"[A-Za-z0-9]{1,32}://"
# An address may hold commas of its own, so a separator counts only where another address follows it.
_BETWEEN_ADDRESSES = re.compile(rf"[\s,;](?={_SCHEME})")
_SEPARATORS = " \t\r\n,;"
_NEEDS_THE_EXTRA = f"{URLS} needs the `notify` extra. Install Solar again, as in `uv tool install '.[notify]'`."


class ChannelKind(StrEnum):
    DESKTOP = "desktop"
    COMMAND = "command"
    APPRISE = "apprise"


class NoticeChannel(Struct, frozen=True):
    # Machines that share a database have one id for the same address, so only one of them sends each notice there.
    id: str
    kind: ChannelKind
    # What messages call the channel. It holds no secret.
    name: str
    # The program and its arguments, or an Apprise address alone. Either may hold a secret.
    target: tuple[str, ...]
    # Why nothing can be sent, if that is known without trying.
    problem: str | None = None

    def __repr__(self) -> str:
        return f"<Notice channel {self.name}>"


class ChannelTrial(Struct, frozen=True):
    """How a test notice fared on one channel."""

    channel: str
    problem: str | None


def on_this_machine(home: Home, config: Config) -> list[NoticeChannel]:
    """Return the owner's command, or else the desktop if it has a notifier."""
    machine = home.machine if home.is_shared else ""
    if config.notify_command:
        return [_command(config.notify_command, machine)]
    notifier = _desktop_notifier()
    if notifier is None:
        return []
    return [NoticeChannel(f"desktop:{machine}", ChannelKind.DESKTOP, "the desktop", (notifier,))]


def addresses(home: Home) -> list[NoticeChannel]:
    """Return a channel for each Apprise address in the secrets file."""
    pieces = _BETWEEN_ADDRESSES.split(secrets.read(home.secrets).get(URLS, ""))
    distinct = dict.fromkeys(filter(None, (piece.strip(_SEPARATORS) for piece in pieces)))
    return [_address(address, position) for position, address in enumerate(distinct, 1)]


def how_to_set_up() -> str:
    return f"Set notify_command in config.toml or {URLS} in the secrets file, or run `{solar()} telegram setup`."


def _command(command: tuple[str, ...], machine: str) -> NoticeChannel:
    program, *arguments = command
    program = os.path.expanduser(program)  # noqa: PTH111 (Path would drop a leading ./)
    problem = None
    has_arguments = " " in program and not shutil.which(program)
    if has_arguments or ("/" in program and not program.startswith("/")):
        problem = "Its first item must be a program's name or full path. Give each argument as an item of its own."
    return NoticeChannel(f"command:{machine}", ChannelKind.COMMAND, "notify_command", (program, *arguments), problem)


def _desktop_notifier() -> str | None:
    if sys.platform == "darwin":
        return shutil.which("osascript")
    has_session = any(map(os.environ.get, ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY")))
    runtime_folder = os.environ.get("XDG_RUNTIME_DIR")
    if has_session or (runtime_folder and Path(runtime_folder, "bus").exists()):
        return shutil.which("notify-send")
    return None


def _address(address: str, position: int) -> NoticeChannel:
    name = f"{URLS} address {position}"
    problem = None
    if not re.fullmatch(rf"{_SCHEME}\S*", address):
        problem = "It must look like ntfy://topic, with commas between addresses and %20 for a space."
    else:
        name += f" ({address.partition('://')[0].lower()})"
        if find_spec("apprise") is None:
            problem = _NEEDS_THE_EXTRA
    # The id is stored, so it has only a short digest of the address.
    return NoticeChannel(f"apprise:{ids.digest(address)[:8]}", ChannelKind.APPRISE, name, (address,), problem)
