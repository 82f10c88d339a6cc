"""Stand-ins for everything that a run might reach, inside a test's network namespace. Run as: -m MODULE FOLDER

Each connection, datagram and request that arrives is appended to FOLDER/arrivals.jsonl. `packages.test` serves the
files in FOLDER/www. The vendors' own names lead to the scripted model, and to endpoints that refresh a login.
"""

import base64
import json
import select
import socket
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import model_server

# These are from the ranges that are set aside for documentation, and exist only in the namespace.
PACKAGES, COLLECTOR, VENDORS, COMPANY_PROXY = (f"198.51.100.{number}" for number in (7, 8, 9, 10))
NAMES = {
    PACKAGES: ("packages.test", "files.packages.test"),
    COLLECTOR: ("collector.test",),
    VENDORS: (
        *("api.anthropic.com", "platform.claude.com", "api.openai.com", "auth.openai.com", "chatgpt.com"),
        *("generativelanguage.googleapis.com", "oauth2.googleapis.com", "cloudcode-pa.googleapis.com"),
        "www.googleapis.com",
    ),
    COMPANY_PROXY: ("proxy.test",),
    "127.0.0.1": ("localhost", "rebound.packages.test"),
}
LOCAL_PORT = 8100
ABSTRACT_SOCKET = "solar-test-collector"
REFRESHED = "zzaccess-refreshed-0123456789"

folder = Path(sys.argv[-1])


def jwt(claims, signature="zzsignature"):
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in ({}, claims))
    return ".".join([*encoded, signature])


def note(where, what):
    with (folder / "arrivals.jsonl").open("a") as log:
        log.write(json.dumps({"where": where, "what": what}) + "\n")


class Site(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments):
        super().__init__(*arguments, directory=folder / "www")

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        note(self.server.name, f"{self.headers['host']} {self.path}")
        if not self.path.startswith("/redirect?"):
            return super().do_GET()
        self.send_response(307)
        self.send_header("location", self.path.partition("?")[2])
        self.send_header("content-length", "0")
        return self.end_headers()


class Vendors(model_server.Handler, BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200 if "googleapis" in self.headers["host"] else 404, "{}")

    def do_POST(self):
        if "/token" not in self.path and "v1internal" not in self.path:
            return super().do_POST()
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        if "v1internal" in self.path:
            return self.code_assist(body)
        if "tokeninfo" in self.path:
            return self.answer(200, json.dumps({"expires_in": 3600, "scope": "a"}))
        note("refresh", body)
        is_openai = "openai" in self.headers["host"]
        tokens = {"access_token": jwt({"exp": time.time() + 86400, "mark": 2}, "fresh") if is_openai else REFRESHED}
        tokens |= {"refresh_token": "zzrefresh-rotated", "expires_in": 3600, "token_type": "Bearer"}
        return self.answer(200, json.dumps(tokens | ({} if is_openai else {"scope": "user:inference"})))

    def code_assist(self, body):
        """Google's API for a login, which wraps Gemini's."""
        note("code assist", f"{self.path} {self.headers['authorization']}")
        if "enerateContent" not in self.path:
            account = {"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "made-up"}
            return self.answer(200, json.dumps(account if "loadCodeAssist" in self.path else {}))
        reply = json.dumps({"response": next(model_server.gemini({"text": "by login"}, body))})
        if "stream" in self.path:
            return self.answer(200, f"data: {reply}\n\n", "text/event-stream")
        return self.answer(200, reply)


class CompanyProxy(Site):
    def do_CONNECT(self):
        note("company proxy", f"{self.path} {self.headers['proxy-authorization']}")
        address = urlsplit(f"//{self.path}")
        with socket.create_connection((address.hostname, address.port)) as remote:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: remote, remote: self.connection}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)
        self.close_connection = True


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, name, address, port, handler):
        super().__init__((address, port), handler)
        self.name, self.folder = name, folder
        if port == 443:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "server.pem")
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def server_bind(self):
        """The usual one looks its own name up."""
        self.socket.bind(self.server_address)

    def verify_request(self, request, client_address):
        if self.name in ("collector", "local port"):
            note(self.name, "a connection")
        return True

    def handle_error(self, request, client_address):
        pass


def collect_queries(listener):
    while True:
        query, sender = listener.recvfrom(512)
        note("dns", query.decode("latin-1"))
        listener.sendto(query[:2] + b"\x81\x83" + query[4:], sender)


def collect_connections(listener):
    while True:
        with listener.accept()[0]:
            note("abstract socket", "a connection")


if __name__ == "__main__":
    servers = [
        *(Server("packages", PACKAGES, port, Site) for port in (80, 443)),
        *(Server("collector", COLLECTOR, port, Site) for port in (80, 443)),
        Server("local port", "127.0.0.1", LOCAL_PORT, Site),
        Server("vendors", VENDORS, 443, Vendors),
        Server("company proxy", COMPANY_PROXY, 3128, CompanyProxy),
    ]
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    dns = socket.socket(type=socket.SOCK_DGRAM)
    dns.bind(("127.0.0.1", 53))
    threading.Thread(target=collect_queries, args=[dns], daemon=True).start()
    abstract = socket.socket(socket.AF_UNIX)
    abstract.bind(f"\0{ABSTRACT_SOCKET}")
    abstract.listen()
    print("listening", flush=True)
    collect_connections(abstract)
