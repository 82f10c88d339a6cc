"""A run's own folder under `SOLAR_HOME`. A confined run is shown `home`, `tmp`, `copy` and `inputs` alone."""

from pathlib import Path

import anyio

from shared import files


class Scratch:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.tmp = root / "tmp"
        self.copy = root / "copy"
        self.inputs = root / "inputs"
        self.empty_file = root / "empty"
        self.task_file = root / "task.json"
        self.lent_login = root / "lent-login.json"

    def make(self) -> None:
        for folder in (self.root, self.home, self.tmp):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.empty_file.touch()

    async def remove(self) -> None:
        if self.root.exists():
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(files.remove_tree, self.root)
