"""Following an agent's transcripts as they grow, for the calls in them. Everything here blocks.

Transcripts are the one place where Claude Code, Codex and Gemini all record each call as it ends, subagents' included.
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
    """One transcript, and how far it has been read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._lines = Lines(_LINE_BYTES)
        # A call that the transcript already lists, but whose answer may still be streaming in.
        self.open_call: ModelCall | None = None
        self.tier: str | None = None

    def new_lines(self) -> Iterator[bytes]:
        with suppress(OSError), files.open_untrusted(self._path) as file:
            size = os.fstat(file.fileno()).st_size
            if size < self._offset:
                # The file was rewritten. No call counts twice, so it is safe to read it again from the start.
                self._offset = 0
                self._lines = Lines(_LINE_BYTES)
            file.seek(self._offset)
            while self._offset < size and (data := file.read(_READ_BYTES)):
                self._offset += len(data)
                yield from (line for line in self._lines.feed(data) if isinstance(line, bytes))


class TranscriptReader:
    """Finds one run's calls in the transcripts of its agent and subagents.

    A resumed conversation's transcript begins with the calls of earlier runs, so only those since `started_at` count.
    """

    def __init__(self, transcripts: Transcripts, root: Path, started_at: Instant) -> None:
        self._transcripts = transcripts
        self._root = root
        self._started_at = started_at
        self._files: dict[Path, _File] = {}
        self._main_path: Path | None = None
        self.calls: dict[str, ModelCall] = {}

    @property
    def is_found(self) -> bool:
        return self._main_path is not None

    def read(self, conversation_id: str, *, is_last: bool = False) -> list[ModelCall]:
        """Return the calls that have ended since the last read. The last read also returns those that never ended."""
        self._find_files(conversation_id)
        new_calls = []
        for file in self._files.values():
            for call in self._ended_calls(file, conversation_id, is_last):
                if call.id not in self.calls and (call.tokens.input_tokens or call.tokens.output_tokens):
                    self.calls[call.id] = call
                    new_calls.append(call)
        return new_calls

    def _find_files(self, conversation_id: str) -> None:
        with suppress(OSError):
            self._main_path = self._main_path or self._transcripts.find(self._root, conversation_id)
            if self._main_path is None:
                return
            subagents = self._transcripts.find_subagent_files(
                self._root, self._main_path, conversation_id, self._started_at
            )
            for path in (self._main_path, *subagents):
                if path not in self._files:
                    self._files[path] = _File(path)

    def _ended_calls(self, file: _File, conversation_id: str, is_last: bool) -> Iterator[ModelCall]:
        for line in file.new_lines():
            parsed = self._parse_line(file, line, conversation_id)
            if parsed is None:
                continue
            call, has_ended = parsed
            if file.open_call and file.open_call.id != call.id:
                yield file.open_call  # The next call has begun, so the open one is over.
            file.open_call = None if has_ended else call
            if has_ended:
                yield call
        if is_last and file.open_call:
            yield file.open_call

    def _parse_line(self, file: _File, line: bytes, conversation_id: str) -> tuple[ModelCall, bool] | None:
        """Return the call of this run that a line records, if any, and whether that call has ended."""
        # Only a line with token counts or settings is worth parsing.
        if b'tokens"' not in line and b'_settings"' not in line:
            return None
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            entry = json.loads(line.decode(errors="replace"), strict=False)
            tier = self._transcripts.tier_in(entry)
            if tier is not None:
                file.tier = tier or None
            if from_datetime(datetime.fromisoformat(entry["timestamp"])) < self._started_at:
                return None
            parsed = self._transcripts.call_in(entry, conversation_id)
            if parsed:
                call, has_ended = parsed
                return replace(call, service_tier=call.service_tier or file.tier), has_ended
        return None
