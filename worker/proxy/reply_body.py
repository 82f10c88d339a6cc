"""Finding the JSON documents in a reply as its bytes go by, in memory that does not grow with a stream's length."""

import json
from contextlib import suppress

from shared.base.limits import MIB
from shared.base.lines import Lines
from worker.proxy.apis.base import ModelReply

# The last event of an OpenAI stream repeats the whole answer. A longer event is skipped, and the call is estimated.
_MAX_DOCUMENT_BYTES = 16 * MIB


class ReplyBody:
    """Gives a `ModelReply` the events of a server-sent stream, or the one document of a reply that does not stream."""

    def __init__(self, reply: ModelReply, *, is_stream: bool) -> None:
        self._reply = reply
        self._lines = Lines(_MAX_DOCUMENT_BYTES) if is_stream else None
        self._whole = bytearray()

    def feed(self, data: bytes) -> None:
        if self._lines is None:
            self._reply.output_bytes += len(data)
            if len(self._whole) <= _MAX_DOCUMENT_BYTES:
                self._whole += data
            return
        for line in self._lines.feed(data):
            if isinstance(line, bytes) and line.startswith(b"data:"):
                self._reply.output_bytes += max(1, len(line) - self._reply.event_overhead_bytes)
                # Most events carry only a few words of the answer, and are not worth parsing.
                if self._reply.marker.search(line):
                    self._read(line.removeprefix(b"data:"))

    def finish(self) -> None:
        if self._lines is None:
            self._read(bytes(self._whole))
        else:
            self.feed(b"\n")
        self._reply.has_ended = True

    def _read(self, text: bytes) -> None:
        documents: object = []
        with suppress(ValueError, RecursionError):
            documents = json.loads(text.decode(errors="replace"))
        # Unless it is asked for events, Gemini streams one array.
        for document in documents if isinstance(documents, list) else [documents]:
            self._reply.read(document)
