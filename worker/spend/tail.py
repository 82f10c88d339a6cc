"""Following an agent's transcripts as they grow, for the calls in them. Everything here blocks.

They are the one place where all three CLIs record each call as it ends, their subagents' too.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from shared.base import files
from shared.base.clock import Instant, from_datetime
from shared.base.limits import MIB
from shared.base.lines import Lines
from shared.tasks.endings import ModelCall
from worker.providers.transcripts import Transcripts

_LINE_BYTES = 64 * MIB
_READ_BYTES = MIB


class _File:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._lines = Lines(_LINE_BYTES)
        # A call that is written down, but whose answer may still be streaming in.
        self.open_call: ModelCall | None = None
        self.tier: str | None = None

    def new_lines(self) -> Iterator[bytes]:
        with suppress(OSError), files.open_untrusted(self._path) as file:
            size = os.fstat(file.fileno()).st_size
            if size < self._offset:  # It was rewritten. No call counts twice, so it can be read again.
                self._offset, self._lines = 0, Lines(_LINE_BYTES)
            file.seek(self._offset)
            while self._offset < size and (data := file.read(_READ_BYTES)):
                self._offset += len(data)
                yield from (line for line in self._lines.feed(data) if isinstance(line, bytes))


class TranscriptReader:
    """A resumed conversation's transcript begins with earlier runs' calls, so only those since `started_at` count."""

    def __init__(self, transcripts: Transcripts, root: Path, started_at: Instant) -> None:
        self._transcripts = transcripts
        self._root = root
        self._started_at = started_at
        self._files: dict[Path, _File] = {}
        self._own: Path | None = None
        self.calls: dict[str, ModelCall] = {}

    @property
    def is_found(self) -> bool:
        return self._own is not None

    def read(self, conversation_id: str, *, is_last: bool = False) -> list[ModelCall]:
        """The calls that are new."""
        self._search(conversation_id)
        new = []
        for file in self._files.values():
            for call in self._ended_calls(file, conversation_id, is_last):
                if call.id not in self.calls and (call.tokens.input_tokens or call.tokens.output_tokens):
                    self.calls[call.id] = call
                    new.append(call)
        return new

    def _search(self, conversation_id: str) -> None:
        with suppress(OSError):
            if own := self._own or self._transcripts.find(self._root, conversation_id):
                self._own = own
                for path in (own, *self._transcripts.of_subagents(self._root, own, conversation_id, self._started_at)):
                    self._files[path] = self._files.get(path) or _File(path)

    def _ended_calls(self, file: _File, conversation_id: str, is_last: bool) -> Iterator[ModelCall]:
        for line in file.new_lines():
            if sighting := self._sighting(file, line, conversation_id):
                call, has_ended = sighting
                if file.open_call and file.open_call.id != call.id:
                    yield file.open_call
                file.open_call = None if has_ended else call
                if has_ended:
                    yield call
        if is_last and file.open_call:
            yield file.open_call

    def _sighting(self, file: _File, line: bytes, conversation_id: str) -> tuple[ModelCall, bool] | None:
        if b'tokens"' in line or b'_settings"' in line:
            with suppress(ValueError, RecursionError, LookupError, TypeError):
                entry = json.loads(line.decode(errors="replace"), strict=False)
                if (tier := self._transcripts.tier_in(entry)) is not None:
                    file.tier = tier or None
                is_this_runs = from_datetime(datetime.fromisoformat(entry["timestamp"])) >= self._started_at
                if is_this_runs and (sighting := self._transcripts.call_in(entry, conversation_id)):
                    call, has_ended = sighting
                    return replace(call, service_tier=call.service_tier or file.tier), has_ended
        return None
