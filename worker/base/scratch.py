"""A run's own folder under `SOLAR_HOME`. A confined run is shown only the parts that are mounted for it."""

import os
from contextlib import suppress
from pathlib import Path

import anyio

from shared.base import files, ids


class Scratch:
    """The paths inside a run's temporary folder, which is removed when the run has ended."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.tmp = root / "tmp"
        # Programs that take the place of the system's. A run cannot write here.
        self.wrappers = root / "wrappers"
        self.copies = root / "copies"
        self.layers = root / "layers"
        self.inputs = root / "inputs"
        self.empty_file = root / "empty"
        self.task_file = root / "task.json"
        # The calls that went through the proxy.
        self.call_log = root / "calls.jsonl"
        # This file records what the copies held when the agent began, so that its changes can be found.
        self.baseline = root / "baseline.json"
        # This file lists the files that Solar removed from the copies to free the disk.
        self.removed = root / "removed.json"
        self._discarded = 0

    @property
    def tmp_link(self) -> Path:
        """A short path at which a link to `tmp` may be made, for a sandbox that cannot mount it at /tmp."""
        return Path(f"/tmp/solar-{ids.digest(str(self.root))[:16]}")

    def make(self) -> None:
        for folder in (self.root, self.home, self.tmp):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.empty_file.touch()

    def renew(self) -> None:
        """Discard everything that the run's commands could write to, so that the next one finds none of it."""
        for folder in (self.home, self.tmp, self.copies, self.layers, self.inputs):
            if os.path.lexists(folder):
                self.discard(folder)
        self.make()

    def discard(self, path: Path) -> None:
        """Move a path into this folder, which is quick. It is deleted with the folder, after the run has ended."""
        self.root.mkdir(mode=0o700, exist_ok=True)
        while True:
            target = self.root / f"discarded-{self._discarded}"
            if not target.exists():
                break
            self._discarded += 1
        try:
            path.rename(target)
        except OSError:
            files.remove_tree(path)

    async def remove(self) -> None:
        with suppress(OSError):
            self.tmp_link.unlink()
        if self.root.exists():
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(files.remove_tree, self.root)
