"""A model API that answers at once, with as many events as the request asks for. Run as: instant_model.py PORT"""

import json
import re
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_EVENTS_PER_WRITE = 20


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


_MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-5", "content": []}
_START = _event("message_start", message=_MESSAGE | {"usage": {"input_tokens": 10, "output_tokens": 1}})
_START += _event("content_block_start", index=0, content_block={"type": "text", "text": ""})
_WORDS = _event("content_block_delta", index=0, delta={"type": "text_delta", "text": "a few words "})
_END = _event("content_block_stop", index=0)
_END += _event("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": 5}) + _event("message_stop")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments: object) -> None:
        pass

    def do_POST(self) -> None:
        asked = re.search(rb"events=(\d+);", self.rfile.read(int(self.headers["content-length"])))
        assert asked is not None
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        words = [_WORDS * _EVENTS_PER_WRITE] * (int(asked[1]) // _EVENTS_PER_WRITE)
        for part in (_START, *words, _END, b""):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
server.serve_forever()
