"""One copy: where it lies, where the run sees it, and what else the run needs in order to use it."""

from pathlib import Path

from msgspec import Struct

from shared.base import ids, paths
from worker.base.scratch import Scratch
from worker.sandbox import SANDBOX, Mount, MountAccess, layers


class Confinement(Struct, frozen=True):
    """The facts about a run's confinement that decide how its copies are made."""

    scratch: Scratch
    is_sandboxed: bool
    has_overlays: bool
    solar_home: str


class Copy:
    """A private copy of one of the user's folders.

    `root` is the user's folder, `tree` is where the copy is stored, and `place` is where the run sees the copy. Any
    relative path is relative to all three. The run sees only the part under `top`, which is empty for the whole copy.
    """

    def __init__(self, root: Path, tree: Path, confinement: Confinement, *, is_writable: bool, top: str = "") -> None:
        self.root = root
        self.tree = tree
        self.top = top
        self.confinement = confinement
        self.access = MountAccess.WRITE if is_writable else MountAccess.READ
        self.is_at_own_path = confinement.is_sandboxed and _can_take_the_place_of(str(root / top), confinement.scratch)
        self.place = root if self.is_at_own_path else tree
        self.layers = confinement.scratch.layers
        self.mounts = [Mount(str(self.place / top), self.access, str(tree / top))]
        # Git settings for each repository in this copy, in addition to those that every copy has.
        self.git_settings: dict[str, str] = {}
        self.variables: dict[str, str] = {}
        # Programs outside the copy that something inside it starts, such as a virtual environment's Python.
        self.programs: list[Path] = []
        # Sentences that tell the agent what it should know about the copy.
        self.notes: list[str] = []
        # Each borrowed folder, and the folder that receives the run's writes to it.
        self.borrowed: dict[str, str] = {}
        # The paths that are mounted straight from the user's folder.
        self.lent: list[str] = []
        # The paths that are in the copy but are never committed.
        self.excluded: list[str] = []

    def holds(self, path: str) -> bool:
        """Return whether an absolute path of the user's lies in the part that the run sees."""
        return paths.is_within(path, str(self.root / self.top))

    def relative(self, path: str) -> str:
        return paths.relative(path, str(self.root))

    def path_in_run(self, path: str) -> str:
        """Return the path at which the run sees the copy of an absolute path of the user's."""
        return str(self.place / self.relative(path))

    def can_overlay(self, path: str) -> bool:
        return self.confinement.has_overlays and layers.can_cover(self.root / path, self.layers)

    def overlay(self, path: str, hidden: list[str]) -> Path:
        """Mount one of the user's folders under a new layer that takes the writes, and return the layer.

        The paths in `hidden` are relative to that folder.
        """
        layer = layers.make(self.layers / ids.random_id(), hidden)
        (self.tree / path).mkdir(parents=True, exist_ok=True)
        self.mounts.append(Mount(str(self.place / path), self.access, source=str(self.root / path), layer=layer))
        return layer

    def lend(self, path: str, access: MountAccess = MountAccess.READ) -> None:
        """Mount one of the user's files or folders itself, instead of copying it."""
        self.mounts.append(Mount(str(self.root / path), access))
        self.lent.append(path)
        target = self.tree / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if not (self.is_at_own_path or target.exists()):
            target.symlink_to(self.root / path)


def _can_take_the_place_of(path: str, scratch: Scratch) -> bool:
    """Return whether a copy can be mounted at this path without covering a folder that every run needs."""
    needed = (SANDBOX.home(scratch), "/tmp", "/var/tmp", "/dev", "/proc", *SANDBOX.system)
    return SANDBOX.remaps and not any(paths.is_within(folder, path) for folder in needed)
