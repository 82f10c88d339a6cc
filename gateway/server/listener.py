"""Running the server: it listens, answers, prunes the store, and on a signal finishes the requests under way."""

import logging
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NoReturn

import anyio
from msgspec import Struct

from gateway import web
from gateway.calls.call import Caller, Role
from gateway.pipeline.pipeline import serve_pipeline
from gateway.server.api import Api
from shared.base.concurrency import background
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.processes.signals import receiving, stop_signals
from shared.records import retention
from shared.spend import projects
from shared.spend.pricing import list_prices
from shared.store import Store, open_store

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 10
_PRUNE_SECONDS = 3600


class ListenAddress(Struct, frozen=True):
    """Where the server listens, and the files that it needs for TLS."""

    host: str = "127.0.0.1"
    port: int = 0
    tls_certificate: str | None = None
    tls_key: str | None = None


async def serve(home: Home, address: ListenAddress, announce: Callable[[str], None]) -> None:
    config = ConfigFile(home.config)
    config.current()  # A mistake in the config is refused before the port is opened.
    with receiving(*stop_signals()) as signals, listen(address) as listener:
        async with open_store(home) as store:
            await store.read(projects.get, None)  # A store that cannot be used is refused before anyone connects.
            async with serving(home, store, address, listener) as url, background() as tasks:
                tasks.start_soon(_prune_periodically, store, config)
                announce(url)
                await anext(signals)


def listen(address: ListenAddress) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise Refusal(Code.SERVE_FAILED, f"--host, --port: {error.strerror}.") from None


@asynccontextmanager
async def serving(home: Home, store: Store, address: ListenAddress, listener: socket.socket) -> AsyncIterator[str]:
    """Answer requests until the block ends, and yield the server's URL."""
    tls = _tls_context(address)
    await list_prices.load()
    async with serve_pipeline(home, store, Caller(Role.TEAM_MEMBER, "http", workspace="")) as pipeline:
        app = Api(store, pipeline).application()
        async with web.serving(app, listener, tls, timeout_graceful_shutdown=_DRAIN_SECONDS):
            host = f"[{address.host}]" if ":" in address.host else address.host
            scheme = "https" if tls else "http"
            port = listener.getsockname()[1]
            yield f"{scheme}://{host}:{port}"


def _tls_context(address: ListenAddress) -> ssl.SSLContext | None:
    if address.tls_certificate is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(address.tls_certificate, address.tls_key, password="")
    except OSError:
        hint = "--tls-cert, --tls-key: a certificate and its key, in PEM and with no passphrase."
        raise Refusal(Code.SERVE_FAILED, hint) from None
    return context


async def _prune_periodically(store: Store, config: ConfigFile) -> NoReturn:
    """Remove old rows. Every budget check leaves some behind, and a server may have no worker to remove them."""
    while True:
        try:
            await retention.prune_all(store, config.current().audit_retention_days)
        except Refusal as refusal:
            log.warning("Old rows were not removed. %s", refusal)
        await anyio.sleep(_PRUNE_SECONDS)
