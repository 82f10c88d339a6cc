"""Things that receive notices: a program that keeps what it is given, and a webhook on loopback."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "made-up-SECRET-path"
# The request is read, and the connection then drops.
REPLY_LOST = 0

_PROGRAM = """#!{python}
import json, os, sys
call = {{"arguments": sys.argv[1:], "input": sys.stdin.read(), "environment": dict(os.environ), "pid": os.getpid()}}
with open({log!r}, "a") as log:
    print(json.dumps(call), file=log)
{then}
"""


class Program:
    def __init__(self, path, then=""):
        self.path = path
        self._log = path.with_name(f"{path.name}.calls")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._log.touch()
        self.behave(then)

    def behave(self, then):
        """Set the Python that it runs once it has kept a call."""
        self.path.write_text(_PROGRAM.format(python=sys.executable, log=str(self._log), then=then))
        self.path.chmod(0o755)

    @property
    def setting(self):
        return f"notify_command = [{json.dumps(str(self.path))}]\n"

    @property
    def calls(self):
        return [json.loads(line) for line in self._log.read_text().split("\n")[:-1]]

    @property
    def notices(self):
        return [json.loads(call["input"]) for call in self.calls]

    @property
    def texts(self):
        return [notice["text"] for notice in self.notices]


class Webhook:
    def __init__(self):
        self.port = 0
        # What the next requests are answered. After those, each gets a 200.
        self.statuses = []
        self.bodies = []

    @property
    def address(self):
        return f"json://127.0.0.1:{self.port}/{SECRET}"

    @property
    def texts(self):
        return [body["message"] for body in self.bodies]

    @contextmanager
    def serving(self):
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *arguments):
                pass

            def do_POST(self):
                webhook.bodies.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                status = webhook.statuses.pop(0) if webhook.statuses else 200
                if status != REPLY_LOST:
                    self.send_response(status)
                    self.end_headers()
                    self.wfile.write(self.path.encode())

        with ThreadingHTTPServer(("127.0.0.1", self.port), Handler) as server:
            self.port = server.server_port
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield self
            finally:
                server.shutdown()


def set_addresses(root, value):
    (path := root / "secrets" / "installation.env").parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(f"SOLAR_NOTIFY_URLS={value}\n")
    path.chmod(0o600)
    return path
