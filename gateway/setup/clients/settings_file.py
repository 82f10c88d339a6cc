"""A client's settings on disk. The file is the user's, and the client may be writing it too."""

import codecs
import os
import stat
from pathlib import Path

from gateway.setup.clients.syntax import Uneditable
from shared.base import files
from shared.base.limits import MIB

# Claude Code keeps much history in its file.
_FILE_BYTES = 256 * MIB


class SettingsFile:
    """A settings file as it was when this object was made. Any method may raise OSError or Uneditable."""

    def __init__(self, path: Path) -> None:
        # The backup goes beside a link and not beside its target, which may lie in a repository of dotfiles.
        self.backup = path.with_name(f"{path.name}.bak.solar-mcp")
        self._real_path = Path(os.path.realpath(path))
        self._content = self._read()
        try:
            self.text = (self._content or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise Uneditable("It is not UTF-8. Save it as that.") from None

    @property
    def exists(self) -> bool:
        return self._content is not None

    def check_writable(self) -> None:
        # The file is replaced by a rename, which would succeed even if the file is read-only.
        if self.exists and not (self._real_path.stat().st_mode & 0o222 and os.access(self._real_path, os.W_OK)):
            raise Uneditable("It is read-only.")

    def replace(self, text: str | None) -> None:
        """Back the file up and replace its text atomically. If `text` is None, remove the file instead."""
        if text is not None and self._content is not None:
            files.replace(self.backup, self._content)
        if self._read() != self._content:
            raise Uneditable("Its client changed it meanwhile. Try again.")
        if text is None:
            self._real_path.unlink()
        elif self._content is None:
            files.replace(self._real_path, text.encode())
        else:
            bom = codecs.BOM_UTF8 if self._content.startswith(codecs.BOM_UTF8) else b""
            files.replace(self._real_path, bom + text.encode(), like=self._real_path.stat())

    def _read(self) -> bytes | None:
        try:
            status = self._real_path.stat()
        except FileNotFoundError:
            return None
        if not stat.S_ISREG(status.st_mode) or status.st_size > _FILE_BYTES:
            raise Uneditable(f"It is not a plain file of at most {_FILE_BYTES // MIB} MiB.")
        return self._real_path.read_bytes()
