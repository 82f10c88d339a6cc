"""Where an agent CLI keeps the user's login: a file or the macOS Keychain. Both block, so use them from a thread."""

import getpass
import shlex
import subprocess
from pathlib import Path
from typing import Protocol

from shared.base import files

# The longest line that `security -i` reads.
_SECURITY_LINE_BYTES = 4096


class CredentialStore(Protocol):
    def read(self) -> bytes | None: ...

    def write(self, content: bytes) -> None: ...


class CredentialFile:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None

    def write(self, content: bytes) -> None:
        files.replace(self._path.resolve(), content)


class KeychainItem:
    """A macOS Keychain item. It is reached through `security`, the program that made it, so that no dialog appears."""

    def __init__(self, service: str) -> None:
        self._item = ["-a", getpass.getuser(), "-s", service]

    def read(self) -> bytes | None:
        process = _security("find-generic-password", *self._item, "-w")
        return process.stdout.strip() if process.returncode == 0 else None

    def write(self, content: bytes) -> None:
        command = ["add-generic-password", "-U", *self._item, "-X", content.hex()]
        line = f"{shlex.join(command)}\n".encode()
        # Standard input keeps the secret out of the process list. A command that is too long for it is passed as
        # arguments all the same, because losing the login would be worse.
        process = _security("-i", line=line) if len(line) < _SECURITY_LINE_BYTES else _security(*command)
        if process.returncode != 0:
            raise OSError("the Keychain did not take the refreshed login")


def _security(*arguments: str, line: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(["security", *arguments], input=line, capture_output=True, timeout=10, check=False)
    except subprocess.TimeoutExpired:
        raise OSError("the Keychain did not answer; it may be locked") from None
