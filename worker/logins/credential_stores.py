"""Where an agent CLI keeps a login: a file or the macOS Keychain. Solar only reads them, which blocks."""

import getpass
import subprocess
from pathlib import Path
from typing import Protocol

_KEYCHAIN_SECONDS = 10


class CredentialStore(Protocol):
    @property
    def place(self) -> str:
        """Name the store for a person."""

    def read(self) -> bytes | None: ...


class CredentialFile:
    def __init__(self, path: Path) -> None:
        self.place = str(path)
        self._path = path

    def read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None


class KeychainItem:
    """A macOS Keychain item. It is reached through `security`, the program that made it, so that no dialog appears."""

    def __init__(self, service: str) -> None:
        self.place = f"the Keychain item {service}"
        self._service = service

    def read(self) -> bytes | None:
        command = ["security", "find-generic-password", "-a", getpass.getuser(), "-s", self._service, "-w"]
        try:
            done = subprocess.run(command, input=b"", capture_output=True, timeout=_KEYCHAIN_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            raise OSError("the Keychain did not answer; it may be locked") from None
        return done.stdout.strip() if done.returncode == 0 else None
