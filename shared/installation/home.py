"""Where Solar keeps its data."""

import errno
import os
import re
import stat
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from shared.base import files
from shared.base.errors import Code, Refusal
from shared.installation import secrets
from shared.installation.variables import DATABASE_URL


class Home:
    """The paths under `SOLAR_HOME`."""

    def __init__(self, root: Path, database_url: str | None = None) -> None:
        self.root = root
        self._given_url = database_url
        self.database = root / "state.sqlite"
        self.machine_file = root / "machine"
        self.config = root / "config.toml"
        self.secrets = root / "secrets" / "installation.env"
        self.bells = root / "bells"
        self.locks = root / "locks"
        self.runs = root / "runs"
        self.worker_log = root / "worker.log"
        self.worker_report = root / "worker.json"
        self.backups = root / "backups"
        self.worktrees = root / "worktrees"
        self.snapshots = root / "snapshots"
        self.hooks = root / "async-tasks" / "hooks"
        self.policy_proposal = root / "async-tasks" / "config" / "async-execution.json"
        self.action_skills = root / "mcp" / "action-skills.json"
        self.worker_lock = self.locks / "worker"
        self.telegram_setup_lock = self.locks / "telegram-setup"

    @classmethod
    def locate(cls) -> Self:
        named = os.environ.get("SOLAR_HOME")
        if not named:
            import platformdirs

            named = platformdirs.user_data_dir("solar")
        return cls(_real_folder(named), os.environ.get(DATABASE_URL))

    @cached_property
    def database_url(self) -> str | None:
        """From the environment, or else the secrets file. It may hold a password, so it is never shown."""
        if self._given_url:
            return self._given_url
        # A secrets file that does not name it is not parsed, so a fault there stops only what needs the file.
        # Without its NULs, UTF-16 names it too, and is then refused for what it is.
        with suppress(OSError):
            if DATABASE_URL.encode() in self.secrets.read_bytes().replace(b"\0", b""):
                return secrets.read(self.secrets).get(DATABASE_URL)
        return None

    @property
    def is_shared(self) -> bool:
        return self.database_url is not None

    @property
    def has_embedded_data(self) -> bool:
        """The file is made empty, before anything is stored in it."""
        return self.database.exists() and self.database.stat().st_size > 0

    @property
    def store_location(self) -> str:
        return "PostgreSQL" if self.is_shared else str(self.database)

    @cached_property
    def machine(self) -> str:
        """This installation's name among those that share a database. It is empty with an embedded store."""
        if not self.is_shared:
            return ""
        self.make()
        if not (name := self.machine_file.read_text("utf-8-sig", "replace").strip()):
            raise Refusal(Code.CONFIG_INVALID, f"{self.machine_file} is empty. It should hold this machine's name.")
        return name

    def make(self) -> None:
        """Create what is missing, for this user's eyes only."""
        try:
            for folder in (self.root, self.bells, self.locks, self.runs):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A sticky folder, such as /tmp, is everyone's: closing it would break other programs.
            if not self.root.stat().st_mode & stat.S_ISVTX:
                self.root.chmod(0o700)
            if self.is_shared:
                self._name_the_machine()
            else:
                self._use_embedded_store()
        except OSError as error:
            raise Refusal(Code.STATE_UNAVAILABLE, f"SOLAR_HOME is {self.root}: {error.strerror}.") from error

    def _name_the_machine(self) -> None:
        """Host names repeat and change, so one is only the readable half. No label has an @, so none is a name."""
        if self.machine_file.exists():
            return
        host = re.sub(r"[^\w-]", "", os.uname().nodename.partition(".")[0])
        draft = self.locks / f"machine.{os.getpid()}"
        files.replace(draft, f"{os.urandom(4).hex()}@{host}\n".encode())
        with suppress(FileExistsError):  # Of processes that start together, the first gives the name.
            self.machine_file.hardlink_to(draft)
        draft.unlink()

    def _use_embedded_store(self) -> None:
        # A client may start its gateway without the variable, and would get a store that no worker serves.
        if self.machine_file.exists():
            hint = f"Set {DATABASE_URL} in {self.secrets}. For an embedded store instead, remove {self.machine_file}."
            raise Refusal(Code.STORE_MOVED, hint)
        if not self.database.exists():
            self.database.touch(mode=0o600)

    def owner_lock(self, owner: str) -> Path:
        """Held for as long as the process that claimed runs under this name lives."""
        return self.locks / f"{owner}.owner"

    def login_lock(self, provider: str) -> Path:
        """Held by the one run that may refresh this provider's login."""
        return self.locks / f"{provider}.login"

    def snapshot(self, commit: str) -> Path:
        """The git objects of a snapshot of uncommitted work, but for those that its repository has."""
        return self.snapshots / commit

    def run_log(self, run_id: str) -> Path:
        return self.runs / f"{run_id}.log"

    def run_conversation(self, run_id: str) -> Path:
        """A folder with the agent's transcript, where it lay in the run's home."""
        return self.runs / f"{run_id}.conversation"

    def run_kept(self, run_id: str) -> Path:
        """A folder with the run's changes that could not be applied to its write scopes."""
        return self.runs / f"{run_id}.kept"

    def run_input(self, run_id: str) -> Path:
        return self.runs / f"{run_id}.input"

    def run_scratch(self, run_id: str) -> Path:
        """A confined run's private home and copies, removed when it ends."""
        return self.runs / f"{run_id}.scratch"

    def run_ending(self, run_id: str) -> Path:
        """Where a run's ending waits when the store could not take it."""
        return self.runs / f"{run_id}.ending"


def _real_folder(named: str) -> Path:
    """The absolute path of the data folder, with its links followed. The folder need not exist yet."""

    def refusal(reason: str) -> Refusal:
        # The representation escapes what could not be printed.
        return Refusal(Code.CONFIG_INVALID, f"SOLAR_HOME is {named!r}: {reason}.")

    try:
        path = Path(named).expanduser()
    except RuntimeError:
        raise refusal("the ~ at its start names no user's home folder") from None
    try:
        root = Path(os.path.realpath(path))
    except FileNotFoundError:
        raise refusal("it is relative, and the current folder is gone") from None
    try:
        root.stat()
    except OSError as error:
        # Any other error is reported when the folder is made, because some commands never need it.
        if error.errno == errno.ELOOP:
            raise refusal("a symbolic link on the way leads back to itself") from None
    try:
        str(root).encode()
    except UnicodeEncodeError:
        raise refusal("its real path is not UTF-8. Rename the folder") from None
    return root
