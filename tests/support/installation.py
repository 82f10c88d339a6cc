"""A Solar installation in a temporary folder, driven from outside as a user would drive it."""

import json
import os
import pty
import select
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from tests.support.raw_client import RawClient

SOLAR = str(Path(sys.executable).with_name("solar"))
PATIENCE_SECONDS = 30


def eventually(condition, seconds=PATIENCE_SECONDS):
    """For what another process does and signals to nobody."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Installation:
    def __init__(self, root):
        self.root = root
        self.home = root / "solar"
        self.user_home = root / "home"
        self.workspace = self.user_home / "project"
        self.workspace.mkdir(parents=True)
        # Codex cannot use its sandbox when its home lies under TMPDIR.
        (root / "tmp").mkdir()
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(self.user_home),
            "TMPDIR": str(root / "tmp"),
            "LANG": "C.UTF-8",
            "SOLAR_HOME": str(self.home),
        }
        self.program = SOLAR
        # Put before every command, to run it in a namespace.
        self.prefix = []
        self.cleanup = ExitStack()

    def configure(self, toml):
        self.home.mkdir(exist_ok=True)
        (self.home / "config.toml").write_text(toml)

    def share(self, url, toml=""):
        """Use a PostgreSQL database, as the manual says to."""
        self.configure(toml)
        (secrets := self.home / "secrets" / "installation.env").parent.mkdir(exist_ok=True)
        with secrets.open("a") as file:
            file.write(f"SOLAR_DATABASE_URL={url}\n")
        secrets.chmod(0o600)
        return self

    @property
    def machine(self):
        return (self.home / "machine").read_text().strip()

    def spawn(self, *arguments, program=None, environment=None, **options):
        options = {"cwd": self.workspace, "stdin": subprocess.DEVNULL} | options
        command = [*self.prefix, program or self.program, *map(str, arguments)]
        process = self.cleanup.enter_context(
            subprocess.Popen(command, env=self.environment | (environment or {}), **options)
        )
        self.cleanup.callback(_stop, process)
        return process

    def cli(self, *arguments, input=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.spawn(*arguments, **pipes | options)
        stdout, stderr = process.communicate(input, timeout=2 * PATIENCE_SECONDS)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout.decode(), stderr.decode())

    def data(self, *arguments):
        envelope = json.loads(self.cli("--json", *arguments).stdout)
        assert envelope["ok"], envelope
        return envelope["data"]

    def at_terminal(self, *arguments, answer, before_answering=lambda: None, **options):
        """Run a command on a terminal and answer its question. Returns its exit status and the screen."""
        ours, theirs = pty.openpty()
        process = self.spawn(*arguments, stdin=theirs, stdout=theirs, stderr=theirs, **options)
        os.close(theirs)
        screen = b""
        with os.fdopen(ours, "r+b", buffering=0) as terminal:
            while select.select([terminal], [], [], PATIENCE_SECONDS)[0]:
                try:
                    if not (data := terminal.read(65536)):
                        break
                except OSError:
                    break
                screen += data
                if screen.endswith(b"[y/N] "):
                    before_answering()
                    terminal.write(answer.encode() + b"\n")
        return process.wait(PATIENCE_SECONDS), screen.decode()

    def worker(self, *arguments, **options):
        return self.start_worker("worker", "run", *arguments, **options)

    def start_worker(self, *arguments, **options):
        """Run a command that becomes the worker, and wait until that is ready."""
        with (self.root / "worker.log").open("w") as log:
            process = self.spawn(*arguments, stderr=log, **options)
        eventually(lambda: "Worker ready" in self.worker_log() or process.poll() is not None)
        assert process.poll() is None, self.worker_log()
        return process

    def worker_log(self):
        return (self.root / "worker.log").read_text()

    def mcp(self, *arguments, era="2025-11-25", forms=True, handshake=True, **options):
        process = self.spawn("mcp", *arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, **options)
        client = RawClient(process, era, forms)
        if handshake:
            client.handshake()
        return client

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.home / "state.sqlite", timeout=PATIENCE_SECONDS)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()


def _stop(process):
    for _ in range(2):  # A worker's second signal cuts its drain short.
        process.terminate()
        try:
            return process.wait(0.5)
        except subprocess.TimeoutExpired:
            pass
    try:
        return process.wait(10)
    except subprocess.TimeoutExpired:
        return process.kill()
