"""Serving the console until a signal says to stop."""

import socket
from collections.abc import Callable

from gateway import web
from gateway.calls.call import Caller
from gateway.console.access import ConsoleAccess
from gateway.console.app import build
from gateway.pipeline.pipeline import open_pipeline
from shared.installation.home import Home
from shared.processes.signals import receiving, stop_signals

_DRAIN_SECONDS = 2


async def serve(
    home: Home, caller: Caller, listener: socket.socket, access: ConsoleAccess, on_ready: Callable[[], None]
) -> None:
    with receiving(*stop_signals()) as signals:
        on_ready()
        async with open_pipeline(home, caller) as pipeline:
            app = build(pipeline, access)
            async with web.serving(app, listener, proxy_headers=False, timeout_graceful_shutdown=_DRAIN_SECONDS):
                await anext(signals)
