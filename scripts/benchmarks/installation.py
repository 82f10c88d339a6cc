"""An installation in use, with each way into it: an MCP client, the command, and `solar serve`."""

import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import httpx

from benchmarks import history
from benchmarks.client import ERAS, SOLAR, Client, at_terminal, connect, worker
from shared.spend.remote import routes
from shared.spend.remote.route import Route

CHAT_ID = "1"
MANDATE = "bench"
ADD_A_FILE = "date +%N > file-$(date +%s%N)"

_RESULT = {"type": "result", "is_error": False, "result": "Done.", "modelUsage": {}, "usage": {}}
_AGENT = ["/bin/sh", "-c", f"{ADD_A_FILE}; echo '{json.dumps(_RESULT)}'"]
_FOR_PEOPLE = dict.fromkeys(("owner", "objective", "systems", "stop_conditions", "revoke_with", "evidence_log"), "none")
_TERMS = {"name": MANDATE, "mode": "active", "allowed_actions": ["0", "1"], "limits": {}}
_DATES = {"valid_from": "2020-01-01", "expires_at": "2199-01-01"}
# Its action is the status that it exits with.
_SKILLS = {"exit": {"actions": ["0", "1"], "mandate": MANDATE, "command": ["sh", "-c", "exit $0"]}}


class Installation:
    def __init__(self, environment: dict[str, str], client: Client, http: httpx.Client) -> None:
        self.environment = environment
        self.client = client
        self._http = http
        self._tokens = {"key": self.solar("key", "create")}
        self._tokens["login"] = self.join("bench@example.com")

    def solar(self, *words: str) -> str:
        return at_terminal(self.environment, *words)

    def send(self, route: Route, arguments: dict[str, Any]) -> httpx.Response:
        message = route.pack(arguments | ({"project_id": "default"} if "{project_id}" in route.path else {}))
        headers = {"authorization": f"Bearer {self._tokens.get(route.needs.kind or 'login')}"}
        parts = {"params": message.query, "json": message.body, "headers": headers}
        return self._http.request(route.method, route.url(message), **parts).raise_for_status()

    def join(self, email: str) -> str:
        """Returns the new member's login."""
        token = self.solar("team", "invite", email, "--role=owner")
        return self.send(routes.JOIN, {"token": token, "password": "p" * 20}).json()["access_token"]


@contextmanager
def installed(events: int) -> Iterator[Installation]:
    with history.used(events) as environment, _bot_api() as bot_url:
        _configure(environment, bot_url)
        with (
            worker(environment),
            connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _),
            subprocess.Popen(
                [SOLAR, "serve", "--port=0"], env=environment, stdout=subprocess.PIPE, text=True
            ) as server,
        ):
            try:
                with httpx.Client(base_url=server.stdout.readline().strip(), trust_env=False) as http:
                    yield Installation(environment, client, http)
            finally:
                server.terminate()


def _configure(environment: dict[str, str], bot_url: str) -> None:
    home, workspace = Path(environment["SOLAR_HOME"]), Path(environment["SOLAR_WORKSPACE"])
    secrets = f"TELEGRAM_BOT_TOKEN=1:bench\nTELEGRAM_ALLOWED_CHAT_IDS={CHAT_ID}\nTELEGRAM_API_URL={bot_url}\n"
    for path, content in (
        (home / "secrets/installation.env", secrets),
        (home / "config.toml", f"[providers.claude]\ncommand = {json.dumps(_AGENT)}\n"),
        (home / "mcp/action-skills.json", json.dumps(_SKILLS)),
        (workspace / "sun/delegations/bench.yaml", json.dumps({"delegation": _FOR_PEOPLE | _TERMS | _DATES})),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(content)


class _Sent(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        message = {"message_id": 1, "date": 1, "chat": {"id": int(CHAT_ID), "type": "private"}}
        self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + json.dumps({"ok": True, "result": message}).encode())


@contextmanager
def _bot_api() -> Iterator[str]:
    """A stand-in on loopback, which takes every message."""
    with HTTPServer(("127.0.0.1", 0), _Sent) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
