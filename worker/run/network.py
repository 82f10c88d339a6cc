"""A confined run's network: its proxy, the variables that lead to that, and the way in from each of its commands.

With bubblewrap, every command has a loopback of its own, on which the proxy is given a listener. Seatbelt has no such
thing, and nor has a run whose network is open. There the proxy listens on the machine's loopback, and asks for a
password that only this run has.
"""

import secrets
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from anyio.abc import SocketListener

from shared.base.concurrency import background
from shared.installation.variables import PROXIES
from shared.processes import child
from shared.processes.child import Child, ChildCommand
from shared.tasks import hosts
from worker.proxy.dialer import Dialer
from worker.proxy.server import PROXY_USER, Proxy
from worker.proxy.tunnels import Tunnels
from worker.sandbox import SANDBOX, loopback
from worker.sandbox.view import SandboxNetwork

# Inside a private loopback the proxy takes this port, which no common tool does, or the next that is free.
_PRIVATE_PORT = 28_431
# A development server often gives 0.0.0.0 as its address, which also leads to loopback.
_LOOPBACK_NAMES = "localhost,127.0.0.1,::1,0.0.0.0"


class RunNetwork:
    def __init__(
        self,
        allowed: tuple[str, ...],
        variables: dict[str, str],
        on_refusal: Callable[[str], None],
        stack: AsyncExitStack,
    ) -> None:
        """`variables` name the owner's own proxy and certificates. The network can be used until `stack` closes."""
        self.dialer = Dialer(variables)
        self._is_open = hosts.ANY in allowed
        self._local_ports = hosts.local_ports(allowed)
        self._reaches_other_hosts = any(not entry.startswith(f"{hosts.LOCALHOST}:") for entry in allowed)
        self._shared_listener: socket.socket | None = None
        self._password: str | None = None
        if SANDBOX.has_own_loopback and not self._is_open:
            self._port = _PRIVATE_PORT
            while self._port in self._local_ports:
                self._port += 1
        else:
            self._shared_listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            self._port = self._shared_listener.getsockname()[1]
            self._password = secrets.token_hex(16)
        self.proxy = Proxy(Tunnels(allowed, self.dialer, on_refusal), self._password)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self._port}"

    def with_proxy(self, variables: dict[str, str]) -> dict[str, str]:
        """Return a command's variables, with those that send its connections to the right place."""
        if self._is_open:
            # The owner's own proxy stays, but the model is reached on loopback.
            bypassed = variables.get("no_proxy") or variables.get("NO_PROXY")
            bypassed = f"{bypassed},{_LOOPBACK_NAMES}" if bypassed else _LOOPBACK_NAMES
            return variables | dict.fromkeys(("no_proxy", "NO_PROXY"), bypassed)
        url = self.url.replace("//", f"//{PROXY_USER}:{self._password}@") if self._password else self.url
        kept = {name: value for name, value in variables.items() if name not in PROXIES}
        kept |= dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url)
        return kept | dict.fromkeys(("no_proxy", "NO_PROXY"), _LOOPBACK_NAMES)

    @asynccontextmanager
    async def start(
        self, command_for: Callable[[SandboxNetwork], ChildCommand], on_failure: Callable[[str], None]
    ) -> AsyncIterator[Child]:
        """Start a command, and serve its connections until the block ends."""
        if self._shared_listener is not None:
            ports = (self._port, *self._local_ports)
            network = SandboxNetwork(is_open=self._is_open, ports=ports, checks_certificates=self._reaches_other_hosts)
            async with child.start(command_for(network)) as process, background() as tasks:
                tasks.start_soon(self._serve, [self._shared_listener.dup()])
                yield process
            return

        async def connect() -> None:
            try:
                listeners = await private.listen()
            except OSError as error:
                on_failure(f"{error} {SANDBOX.remedy}\n")
                process.kill()
            else:
                await self._serve(listeners)

        async with loopback.prepare([self._port, *self._local_ports]) as private:
            command = command_for(SandboxNetwork(start_pipes=private.pipes))
            async with child.start(command) as process, background() as tasks:
                tasks.start_soon(connect)
                yield process

    async def _serve(self, sockets: list[socket.socket]) -> None:
        """Serve the proxy on the first socket, and a local port on each of the others. All are closed at the end."""
        async with AsyncExitStack() as stack:
            for each in sockets:
                stack.enter_context(each)
            listeners = [await stack.enter_async_context(await SocketListener.from_socket(each)) for each in sockets]
            async with background() as tasks:
                for port, listener in zip(self._local_ports, listeners[1:], strict=False):
                    tasks.start_soon(self.proxy.serve_local_port, listener, port)
                await self.proxy.serve(listeners[0])
