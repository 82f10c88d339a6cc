"""Where Solar keeps its data."""

import errno
import os
import re
import stat
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

from shared.base import files, ids
from shared.base.errors import Code, Refusal
from shared.installation import secrets
from shared.installation.variables import DATABASE_URL


class Home:
    """The paths under `SOLAR_HOME`."""

    def __init__(self, root: Path, database_url: str | None = None) -> None:
        self.root = root
        self._explicit_url = database_url
        self.database = root / "state.sqlite"
        self.machine_file = root / "machine"
        self.config = root / "config.toml"
        self.secrets = root / "secrets" / "installation.env"
        self.bells = root / "bells"
        self.locks = root / "locks"
        self.runs = root / "runs"
        self.rehearsals = root / "rehearsals"
        self.worker_log = root / "worker.log"
        self.worker_report = root / "worker.json"
        self.backups = root / "backups"
        self.worktrees = root / "worktrees"
        self.snapshots = root / "snapshots"
        self.index = root / "index"
        self.hooks = root / "async-tasks" / "hooks"
        self.policy_proposal = root / "async-tasks" / "config" / "async-execution.json"
        self.action_skills = root / "mcp" / "action-skills.json"
        self.worker_lock = self.locks / "worker"
        self.telegram_setup_lock = self.locks / "telegram-setup"

    @classmethod
    def locate(cls) -> Self:
        """Find the data folder: `SOLAR_HOME` if it is set, and otherwise the platform's usual place."""
        location = os.environ.get("SOLAR_HOME")
        if not location:
            import platformdirs

            location = platformdirs.user_data_dir("solar")
        return cls(_real_folder(location), os.environ.get(DATABASE_URL))

    @cached_property
    def database_url(self) -> str | None:
        """The PostgreSQL URL, from the environment or the secrets file. It may hold a password, so never show it."""
        if self._explicit_url:
            return self._explicit_url
        # The secrets file is parsed only if it mentions the variable, so a fault in it stops only what needs the file.
        # Removing NULs finds the name in a UTF-16 file too, which is then refused for its encoding.
        with suppress(OSError):
            if DATABASE_URL.encode() in self.secrets.read_bytes().replace(b"\0", b""):
                return secrets.read(self.secrets).get(DATABASE_URL)
        return None

    @property
    def is_shared(self) -> bool:
        """Whether the store is a PostgreSQL database, which several machines can share."""
        return self.database_url is not None

    @property
    def has_embedded_data(self) -> bool:
        """Whether the SQLite file has content. It is created empty, before anything is stored in it."""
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
        name = self.machine_file.read_text("utf-8-sig", "replace").strip()
        if not name:
            raise Refusal(Code.CONFIG_INVALID, f"{self.machine_file} is empty. It should hold this machine's name.")
        return name

    def make(self) -> None:
        """Create the missing folders and files, accessible to this user only."""
        try:
            for folder in (self.root, self.bells, self.locks, self.runs):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A sticky folder, such as /tmp, is shared by all users. Making it private would break other programs.
            if not self.root.stat().st_mode & stat.S_ISVTX:
                self.root.chmod(0o700)
            if self.is_shared:
                self._create_machine_name()
            else:
                self._use_embedded_store()
        except OSError as error:
            raise Refusal(Code.STATE_UNAVAILABLE, f"SOLAR_HOME is {self.root}: {error.strerror}.") from error

    def _create_machine_name(self) -> None:
        """Give this machine a name of the form `RANDOM@HOST`, unless it has one.

        Host names repeat and change, so the host is there only for people to read. A worker label cannot contain an @,
        so no label equals a machine's name.
        """
        if self.machine_file.exists():
            return
        host = re.sub(r"[^\w-]", "", os.uname().nodename.partition(".")[0])
        draft = self.locks / f"machine.{os.getpid()}"
        files.replace(draft, f"{os.urandom(4).hex()}@{host}\n".encode())
        with suppress(FileExistsError):  # If several processes start together, the first one's name wins.
            self.machine_file.hardlink_to(draft)
        draft.unlink()

    def _use_embedded_store(self) -> None:
        # This installation has used PostgreSQL. A client may start its gateway without the variable, and that gateway
        # would get a store that no worker serves.
        if self.machine_file.exists():
            hint = f"Set {DATABASE_URL} in {self.secrets}. For an embedded store instead, remove {self.machine_file}."
            raise Refusal(Code.STORE_MOVED, hint)
        if not self.database.exists():
            self.database.touch(mode=0o600)

    def owner_lock(self, owner: str) -> Path:
        """Return the lock file that is held for as long as the process that claims runs as `owner` lives."""
        return self.locks / f"{owner}.owner"

    def login_lock(self, provider: str) -> Path:
        """Return the lock file that is held by the one run that may refresh this provider's login."""
        return self.locks / f"{provider}.login"

    def landing_lock(self, git_folder: str) -> Path:
        """Return the lock file that is held by the one landing that may change this repository."""
        return self.locks / f"{ids.digest(git_folder)[:32]}.landing"

    def snapshot(self, commit: str) -> Path:
        """Return the folder with the git objects of a snapshot of uncommitted work that its repository lacks."""
        return self.snapshots / commit

    def run_log(self, run_id: str) -> Path:
        return self.runs / f"{run_id}.log"

    def run_conversation(self, run_id: str) -> Path:
        """Return the folder with the agent's transcript, at the relative path that it had in the run's home."""
        return self.runs / f"{run_id}.conversation"

    def run_unapplied_changes(self, run_id: str) -> Path:
        """Return the folder with the run's changes that could not be applied to its write scopes."""
        return self.runs / f"{run_id}.kept"

    def run_input(self, run_id: str) -> Path:
        return self.runs / f"{run_id}.input"

    def run_scratch(self, run_id: str) -> Path:
        """Return the folder with a confined run's private home and copies. It is removed when the run ends."""
        return self.runs / f"{run_id}.scratch"

    def run_ending(self, run_id: str) -> Path:
        """Return the file in which a run's ending is saved when it could not be written to the store."""
        return self.runs / f"{run_id}.ending"


def _real_folder(location: str) -> Path:
    """Return the absolute path of the data folder, with its links resolved. The folder need not exist yet."""

    def refusal(reason: str) -> Refusal:
        # `repr` escapes any character that could not be printed.
        return Refusal(Code.CONFIG_INVALID, f"SOLAR_HOME is {location!r}: {reason}.")

    try:
        path = Path(location).expanduser()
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
