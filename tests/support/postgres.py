"""A throwaway PostgreSQL for tests and benchmarks. It listens only on a Unix socket in its own folder."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from tests.support.installation import eventually

ROLE = "solar"
PASSWORD = "made-up-secret"


class Postgres:
    def __init__(self, folder, settings):
        self.folder = folder
        self._settings = [f"--{name}={value}" for name, value in settings.items()]
        self._owner = _hand_over(folder)
        self._process = None
        self._numbers = itertools.count()

    def url(self, database="postgres", *, folder=None):
        return f"postgresql://{ROLE}:{PASSWORD}@{quote(str(folder or self.folder), safe='')}/{database}"

    def create(self):
        (password := self.folder / "password").write_text(PASSWORD)
        # With a collation that is not byte order, as most databases have.
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en"]
        login = [f"--username={ROLE}", "--auth=password", f"--pwfile={password}"]
        assert self._spawn("initdb", "--no-sync", *locale, *login, "data").wait() == 0, self._said()

    def start(self):
        self._process = self._spawn("postgres", "-D", "data", "-k", self.folder, "-h", "", *self._settings)
        while "ready to accept connections" not in self._said():
            assert self._process.poll() is None, self._said()
            time.sleep(0.02)

    def stop(self, *, crash=False):
        """On SIGTERM it would wait for its clients. After SIGQUIT it has to recover from its log."""
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    @contextmanager
    def database(self, template):
        """The URL of a copy of that one."""
        name = f"solar_{next(self._numbers)}"
        sql(self.url(), f"CREATE DATABASE {name} TEMPLATE {template}")
        yield self.url(name)
        sql(self.url(), f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def pooled(self, url, settings):
        """The URL of the same database behind a PgBouncer, which also listens only on a Unix socket."""
        with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
            folder = Path(name)
            (folder / "users").write_text(f'"{ROLE}" "{PASSWORD}"\n')
            (folder / "pooler.ini").write_text(
                f"[databases]\n* = host={self.folder}\n[pgbouncer]\nunix_socket_dir = {folder}\nlisten_port = 5432\n"
                f"auth_type = plain\nauth_file = users\n{settings}\n"
            )
            command = [shutil.which("pgbouncer") or "/usr/sbin/pgbouncer", "--quiet", "pooler.ini"]
            with subprocess.Popen(command, env={}, cwd=folder, **_hand_over(folder)) as pooler:
                try:
                    eventually((folder / ".s.PGSQL.5432").exists)
                    yield self.url(url.rpartition("/")[2], folder=folder)
                finally:
                    pooler.kill()

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("w") as log:
            command = [programs() / program, *arguments]
            return subprocess.Popen(command, env={}, cwd=self.folder, stdout=log, stderr=log, **self._owner)

    def _said(self):
        return (self.folder / "log").read_text()


@contextmanager
def running(**settings):
    """In /var/tmp, because /tmp may be memory, where fsync is free."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        server = Postgres(Path(folder), settings)
        server.create()
        server.start()
        try:
            yield server
        finally:
            server.stop(crash=True)


def connect(url):
    import psycopg

    return psycopg.connect(url, autocommit=True, options="-c search_path=solar")


def sql(url, statement):
    with connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def programs():
    """Debian keeps the server's programs off PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    if initdb := debian[-1] if debian else shutil.which("initdb"):
        return Path(initdb).resolve().parent
    raise RuntimeError("This needs the server of PostgreSQL 15 or later. On Debian: apt-get install postgresql")


def _hand_over(folder):
    """PostgreSQL refuses to run as root, so root hands it, and its folder, to `nobody`."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
