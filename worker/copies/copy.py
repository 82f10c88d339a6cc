"""One copy: where it lies, where the run sees it, and what else the run needs in order to use it."""

from pathlib import Path

from msgspec import Struct

from shared.base import ids, paths
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, MountAccess, layers


class Host(Struct, frozen=True):
    """How a run is confined, as far as its copy depends on that."""

    scratch: Scratch
    is_sandboxed: bool
    has_overlays: bool
    solar_home: str


class Copy:
    def __init__(self, root: Path, tree: Path, host: Host, *, is_writable: bool, top: str = "") -> None:
        """`tree` stands for the user's `root`, and other paths are relative to both. The run sees only `top`."""
        self.root = root
        self.tree = tree
        self.top = top
        self.host = host
        self.access = MountAccess.WRITE if is_writable else MountAccess.READ
        self.is_at_own_path = host.is_sandboxed and _can_take_the_place_of(str(root / top), host.scratch)
        self.place = root if self.is_at_own_path else tree
        self.layers = host.scratch.layers
        self.mounts = [Mount(str(self.place / top), self.access, str(tree / top))]
        # For each of its repositories, beside those that every copy has.
        self.git_settings: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        # Programs outside the copy that something in it starts.
        self.programs: list[Path] = []
        # What the agent should know of the copy, a sentence each.
        self.notes: list[str] = []
        # Each borrowed folder, and where the run's writes to it are.
        self.borrowed: dict[str, str] = {}
        # What is mounted from the user's folder as it is.
        self.lent: list[str] = []
        # What is in the copy but is never committed.
        self.excluded: list[str] = []

    def holds(self, path: str) -> bool:
        return paths.is_within(path, str(self.root / self.top))

    def relative(self, path: str) -> str:
        return paths.relative(path, str(self.root))

    def inside(self, path: str) -> str:
        """Where the run finds the counterpart of one of the user's paths."""
        return str(self.place / self.relative(path))

    def can_overlay(self, path: str) -> bool:
        return self.host.has_overlays and layers.can_cover(self.root / path, self.layers)

    def overlay(self, path: str, hidden: list[str]) -> Path:
        """Show one of the user's folders under a layer that takes the writes. `hidden` is relative to that folder."""
        layer = layers.make(self.layers / ids.random_id(), hidden)
        (self.tree / path).mkdir(parents=True, exist_ok=True)
        self.mounts.append(Mount(str(self.place / path), self.access, str(self.root / path), layer))
        return layer

    def lend(self, path: str, access: MountAccess = MountAccess.READ) -> None:
        """Show one of the user's files or folders as it is."""
        self.mounts.append(Mount(str(self.root / path), access))
        self.lent.append(path)
        target = self.tree / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if not (self.is_at_own_path or target.exists()):
            target.symlink_to(self.root / path)


def _can_take_the_place_of(path: str, scratch: Scratch) -> bool:
    needed = (SANDBOX.home(scratch), "/tmp", "/var/tmp", "/dev", "/proc", *SANDBOX.system)
    return SANDBOX.remaps and not any(paths.is_within(folder, path) for folder in needed)
