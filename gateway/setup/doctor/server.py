"""Starting the MCP server as a client would, with next to no environment, and making one read."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from gateway.setup.clients.entries import server_command
from gateway.setup.doctor.findings import Finding, Installation, ok, problem
from shared import __version__
from shared.base.limits import KIB, REQUEST_BYTES
from shared.installation.invocation import solar
from shared.installation.variables import API_KEY, API_URL, CERTIFICATES, PROXIES

_SECONDS = 20
_PROTOCOL = "2026-07-28"
_META = {"io.modelcontextprotocol/protocolVersion": _PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}}
_AGENT_READ = {"name": "solar_search", "arguments": {"scope": "tasks", "limit": 1}}
_SPEND_READ = {"name": "budget_status", "arguments": {}}
# The server, its credential, and the ways to each.
_FOR_THE_LEDGER = (
    *(API_URL, API_KEY, "DBUS_SESSION_BUS_ADDRESS", "PYTHON_KEYRING_BACKEND"),
    *PROXIES,
    *CERTIFICATES,
)


class _Fault(Exception):
    pass


async def mcp(subject: Installation, executable: str | None = None, profile: str = "agent") -> list[Finding]:
    command = server_command()
    if executable is not None:
        if (program := shutil.which(os.path.expanduser(executable))) is None:
            return [problem("mcp", f"{executable} is not a program.", "Give --executable the path of a `solar`.")]
        command = [os.path.abspath(program), "mcp"]
    environment = {"HOME": str(Path.home()), "PATH": os.defpath, "SOLAR_HOME": str(subject.home.root)}
    environment |= {"SOLAR_PROJECT_ID": project} if (project := subject.caller.project) else {}
    environment |= {name: os.environ[name] for name in _FOR_THE_LEDGER if name in os.environ}
    found: list[Finding] = []
    with tempfile.TemporaryFile() as complaints:
        try:
            process = await anyio.open_process(
                [*command, f"--profile={profile}"], stderr=complaints, cwd=subject.caller.workspace, env=environment
            )
            try:
                with anyio.fail_after(_SECONDS):
                    await _converse(_Client(process), profile, found)
            finally:
                await _end(process)
        except (_Fault, OSError) as fault:
            complaints.seek(0)
            said = complaints.read(64 * KIB).decode(errors="replace").strip().rpartition("\n")[2]
            detail = f"{str(fault) or f'It gave no answer in {_SECONDS} s.'} {said}".strip()
            fix = f"Check --executable and --profile. `{solar()} mcp </dev/null` shows what the server prints."
            found.append(problem("mcp", detail, fix))
    return found


async def _converse(client: "_Client", profile: str, found: list[Finding]) -> None:
    match await client.request("server/discover"):
        case {"_meta": {"io.modelcontextprotocol/serverInfo": {"name": "solar", "version": version}}}:
            if version != __version__:
                raise _Fault(f"It is Solar {version}, and this is {__version__}.")
        case _:
            raise _Fault("It is not Solar.")
    read = _AGENT_READ if profile == "agent" else _SPEND_READ
    tools = [tool["name"] for tool in (await client.request("tools/list"))["tools"]]
    if read["name"] not in tools:
        raise _Fault(f"Its tools lack {read['name']}.")
    found.append(ok("mcp", f"Solar {__version__} serves {len(tools)} tools in profile {profile}, under {_PROTOCOL}"))
    if error := (await client.request("tools/call", read))["structuredContent"]["error"]:
        found.append(problem("mcp read", f"{read['name']}: {error['message']}", error["hint"]))
    else:
        found.append(ok("mcp read", f"{read['name']} answered"))


class _Client:
    def __init__(self, process: Process) -> None:
        assert process.stdin is not None
        assert process.stdout is not None
        self._stdin = process.stdin
        self._stdout = BufferedByteReceiveStream(process.stdout)

    async def request(self, method: str, params: dict[str, Any] | None = None) -> Any:
        message = {"jsonrpc": "2.0", "id": method, "method": method, "params": (params or {}) | {"_meta": _META}}
        try:
            await self._stdin.send(msgspec.json.encode(message) + b"\n")
            return msgspec.json.decode(await self._stdout.receive_until(b"\n", REQUEST_BYTES))["result"]
        except (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError):
            raise _Fault(f"It exited before it answered {method}.") from None
        except (anyio.DelimiterNotFound, ValueError, LookupError, TypeError):
            raise _Fault(f"What it wrote is no answer to {method}.") from None


async def _end(process: Process) -> None:
    """Closing ends its input and waits for it. Cut short, that kills it."""
    with anyio.move_on_after(2):
        await process.aclose()
