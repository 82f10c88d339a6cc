"""What a confined run sees of the machine, whichever sandbox enforces it."""

import os
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from worker.base.scratch import Scratch


class MountAccess(Enum):
    READ = "read"
    WRITE = "write"
    HIDDEN = "hidden"


class Mount(Struct, frozen=True):
    """A rule for a real path and all below it. Only a sandbox that `remaps` takes a source or a layer."""

    path: str
    access: MountAccess = MountAccess.READ
    # What appears at the path, if that is not what the machine has there.
    source: str | None = None
    # A folder that lies over the source. It takes the writes, and its whiteouts hide files.
    layer: Path | None = None

    @property
    def is_in_place(self) -> bool:
        return self.source in (None, self.path) and self.layer is None


class StartPipes(NamedTuple):
    """Bubblewrap writes its first process's id to one descriptor, and waits on the other before it goes on."""

    info: int
    block: int


class SandboxNetwork(Struct, frozen=True, kw_only=True):
    """What a command can reach. By default that is nothing."""

    is_open: bool = False
    # For a sandbox that has its own loopback, these let the worker put listeners there.
    start_pipes: StartPipes | None = None
    # For one that does not, these are the ports of the machine's loopback that it may use.
    ports: tuple[int, ...] = ()
    # On macOS, some programs ask a system service to check certificates. That service can itself reach the network.
    checks_certificates: bool = False


class SandboxView(Struct, frozen=True):
    """All that a run sees, apart from the system's programs, a private home and a private temporary folder."""

    # The folder in which the command starts.
    folder: str
    scratch: Scratch
    # If two mounts have the same path, the later one counts.
    mounts: tuple[Mount, ...] = ()
    # The links by which a program is reached, and the real files that they lead to.
    links: dict[str, str] = {}
    most_processes: int | None = None
    # Root normally becomes `nobody` inside, because some agent CLIs do not work as root. Solar's own git stays root,
    # because git is quicker when files have the owner that its index records.
    keeps_root: bool = False
    network: SandboxNetwork = SandboxNetwork()


class Sandbox(Protocol):
    # Whether an agent CLI can start a sandbox of its own inside this one.
    nests: bool
    # Whether a folder can be made to appear at another path.
    remaps: bool
    # Whether each command has a loopback of its own, apart from the machine's.
    has_own_loopback: bool
    # A shell command that prints `network` if it can see a listener on the machine's loopback, at the port `$1`.
    network_probe: str
    # The folders that every run is shown.
    system: tuple[str, ...]
    # Advice for the user when the sandbox does not work.
    remedy: str

    def home(self, scratch: Scratch) -> str:
        """Return the path at which the run sees its private home."""

    def prepare_variables(self, scratch: Scratch, search_path: str) -> dict[str, str]:
        """Return the variables that lead programs to the run's private temporary folder, and make what they name."""

    def wrap(self, view: SandboxView, argv: list[str]) -> list[str]:
        """Return the command that runs `argv` confined to `view`. Raise FileNotFoundError if no sandbox is installed.

        It also makes whatever mount points and links the view needs in the run's own folders.
        """


class MountRules:
    """Mounts in the order in which to apply them: one for a deeper path overrides those before it."""

    def __init__(self, mounts: Iterable[Mount]) -> None:
        self._by_path: dict[str, Mount] = {}
        latest = {mount.path: mount for mount in mounts}
        for mount in sorted(latest.values(), key=lambda mount: mount.path.rstrip("/").count("/")):
            inherited = self.access_to(mount.path)
            # A read-only mount does not take away the write access that a mount above it has given.
            is_read_under_write = mount.access is MountAccess.READ and inherited is MountAccess.WRITE
            adds_nothing = mount.access is inherited or is_read_under_write
            if not (mount.is_in_place and adds_nothing):
                self._by_path[mount.path] = mount

    def in_order(self) -> list[Mount]:
        return list(self._by_path.values())

    def around(self, path: str) -> Mount | None:
        """Return the deepest mount above a path."""
        while path != "/":
            path = path.rpartition("/")[0] or "/"
            if path in self._by_path:
                return self._by_path[path]
        return None

    def access_to(self, path: str) -> MountAccess:
        """Return the access that the mounts above a path give to the machine's own file at that path."""
        outer = self.around(path)
        return outer.access if outer and outer.is_in_place else MountAccess.HIDDEN


def links_along(path: str) -> dict[str, str]:
    """Return the target of each link on the way to `path`. With these links, the same path works in the sandbox."""
    links: dict[str, str] = {}
    place = ""
    for name in Path(path).parts[1:]:
        place = os.path.normpath(f"{place.rstrip('/')}/{name}")
        if os.path.islink(place):  # noqa: PTH114 (it never raises)
            links[place] = os.path.realpath(place)
            place = links[place]
    return links
