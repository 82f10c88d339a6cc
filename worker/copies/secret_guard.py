"""Keeping secrets in a run by their values, wherever it came across them.

A copy leaves secret files out, but their values can still turn up: in old commits, in a stash, or in a log. The guard
knows those values and the run's own login. It is asked about each request to the model, the result, and the work that
is about to leave the copy. This catches accidents. It does not recognise a value that has been encoded.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import BinaryIO, Self

import anyio

from shared.base import text
from shared.base.limits import MIB
from shared.tasks.model import Task
from worker.base.failure import Failure
from worker.copies import secret_values

_LOGIN_ORIGIN = "its own login"
# Local model servers are given short, made-up keys, which are ordinary words.
_MIN_LOGIN_CHARS = 12
_CHUNK_BYTES = 1 * MIB


class SecretExposed(Failure):
    def __init__(self, carrier: str, origin: str) -> None:
        message = f"{carrier} held {origin}, so that did not leave, and nothing of the run is applied."
        super().__init__("secret_exposed", text.reveal_invisible(text.on_one_line(message)))


class SecretGuard:
    def __init__(self, root: Path | None, included: Iterable[str] = ()) -> None:
        """`root` is the user's folder of which the run has a copy, or None if it has none."""
        # The first time that a secret was about to leave.
        self.exposure: SecretExposed | None = None
        self.on_exposure: Callable[[Failure], None] = lambda failure: None
        self._root = root
        self._included = included
        self._origins: dict[bytes, str] = {}
        self._logins: list[str] = []
        self._is_loaded = False
        self._loading = anyio.Lock(fast_acquire=True)

    @classmethod
    def for_task(cls, task: Task) -> Self:
        spec = task.known_spec
        root = Path(spec.checkout) if task.sandboxed else None
        return cls(root, spec.from_repository(sandboxed=task.sandboxed).included)

    @property
    def has_values(self) -> bool:
        return bool(self._origins)

    def add_login(self, value: str) -> None:
        if len(value) < _MIN_LOGIN_CHARS:
            return
        if self._is_loaded or self._loading.locked():
            self._add(value, _LOGIN_ORIGIN)
        else:
            self._logins.append(value)

    async def load(self) -> None:
        """Find the secret values, unless that has been done. The methods that are not async rely on this."""
        if self._is_loaded:
            return
        async with self._loading:
            if self._is_loaded:
                return
            origins = dict.fromkeys(self._logins, _LOGIN_ORIGIN)
            if self._root is not None:
                origins = await secret_values.find(self._root, self._included, origins)
            for value, origin in origins.items():
                self._add(value, origin)
            self._is_loaded = True

    async def check(self, data: bytes, carrier: str) -> SecretExposed | None:
        """Return an exposure if the data holds a secret. `carrier` says what the data is."""
        await self.load()
        origins = self._origins_in(data)
        return self.expose(carrier, min(origins)) if origins else None

    def origins_in_file(self, file: BinaryIO) -> set[str]:
        """Read a file to its end, and return which secrets it holds. This blocks."""
        found: set[str] = set()
        overlap = max(map(len, self._origins), default=1)
        tail = b""
        while chunk := file.read(_CHUNK_BYTES):
            found |= self._origins_in(tail + chunk)
            tail = (tail + chunk)[-overlap:]
        return found

    def redact(self, piece: str, is_result: bool) -> str:
        """Return a piece of the run's output without any secret. One in the result is an exposure."""
        data = piece.encode()
        for value, origin in list(self._origins.items()):
            if value in data:
                data = data.replace(value, b"[hidden]")
                if is_result:
                    self.expose("Its result", origin)
        return data.decode()

    def expose(self, carrier: str, origin: str) -> SecretExposed:
        """Record an exposure, and stop the run."""
        exposure = self.record_exposure(carrier, origin)
        self.on_exposure(exposure)
        return exposure

    def record_exposure(self, carrier: str, origin: str) -> SecretExposed:
        """Record an exposure. Unlike `expose`, this may be called from a thread."""
        self.exposure = self.exposure or SecretExposed(carrier, origin)
        return self.exposure

    def _add(self, value: str, origin: str) -> None:
        # In a request the value is inside a JSON string, where some characters are escaped.
        for spelling in (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]):
            self._origins[spelling.encode(errors="replace")] = origin

    def _origins_in(self, data: bytes) -> set[str]:
        return {origin for value, origin in list(self._origins.items()) if value in data}
