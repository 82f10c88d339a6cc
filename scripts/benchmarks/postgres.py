"""A throwaway PostgreSQL with its default settings, fsync included, on a Unix socket."""

import os
import pwd
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import peers

_ROLE = "bench"


@contextmanager
def server() -> Iterator[str]:
    """The connection string of an empty database that is ready."""
    programs = _programs()
    # Beside Solar's store, so that both pay for the same disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Path(folder, "log").open("w+") as log:
        options = {"stdout": log, "stderr": log, **_owner(folder)}
        initdb = [f"{programs}/initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", f"--username={_ROLE}", "data"]
        with peers.start(initdb, folder, **options) as process:
            if process.wait():
                raise RuntimeError(Path(log.name).read_text())
        with peers.start([f"{programs}/postgres", "-D", "data", "-k", folder, "-h", ""], folder, **options) as process:
            try:
                while "ready to accept connections" not in (said := Path(log.name).read_text()):
                    if process.poll() is not None:
                        raise RuntimeError(said)
                    time.sleep(0.02)
                yield f"host={folder} user={_ROLE} dbname=postgres"
            finally:
                process.send_signal(signal.SIGINT)  # On SIGTERM alone it would wait for its clients.


def _programs() -> Path:
    """Debian keeps the server's programs off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if initdb := debian[-1] if debian else shutil.which("initdb"):
        return Path(initdb).resolve().parent
    raise SystemExit("This suite needs PostgreSQL's server. On Debian or Ubuntu: apt-get install postgresql")


def _owner(folder: str) -> dict[str, Any]:
    """PostgreSQL refuses to run as root, so root hands it, and its folder, to `nobody`."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
