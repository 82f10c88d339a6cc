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

_TIMEOUT_SECONDS = 20
_PROTOCOL = "2026-07-28"
_META = {"io.modelcontextprotocol/protocolVersion": _PROTOCOL, "io.modelcontextprotocol/clientCapabilities": {}}
_AGENT_READ = {"name": "solar_search", "arguments": {"scope": "tasks", "limit": 1}}
_SPEND_READ = {"name": "budget_status", "arguments": {}}
# These name a remote ledger and its credential, or are needed to reach that ledger or the keyring.
_LEDGER_VARIABLES = (
    *(API_URL, API_KEY, "DBUS_SESSION_BUS_ADDRESS", "PYTHON_KEYRING_BACKEND"),
    *PROXIES,
    *CERTIFICATES,
)


class _ServerFault(Exception):
    """The program did not answer as this version's MCP server would. The message says how."""


async def mcp(installation: Installation, executable: str | None = None, profile: str = "agent") -> list[Finding]:
    command = server_command()
    if executable is not None:
        program = shutil.which(os.path.expanduser(executable))
        if program is None:
            return [problem("mcp", f"{executable} is not a program.", "Give --executable the path of a `solar`.")]
        command = [os.path.abspath(program), "mcp"]
    environment = {"HOME": str(Path.home()), "PATH": os.defpath, "SOLAR_HOME": str(installation.home.root)}
    if installation.caller.project:
        environment["SOLAR_PROJECT_ID"] = installation.caller.project
    environment |= {name: os.environ[name] for name in _LEDGER_VARIABLES if name in os.environ}
    findings: list[Finding] = []
    with tempfile.TemporaryFile() as stderr:
        try:
            process = await anyio.open_process(
                [*command, f"--profile={profile}"], stderr=stderr, cwd=installation.caller.workspace, env=environment
            )
            try:
                with anyio.fail_after(_TIMEOUT_SECONDS):
                    await _query_server(_McpClient(process), profile, findings)
            finally:
                await _close(process)
        except (_ServerFault, OSError) as fault:
            stderr.seek(0)
            last_line = stderr.read(64 * KIB).decode(errors="replace").strip().rpartition("\n")[2]
            # A TimeoutError is an OSError with no message.
            reason = str(fault) or f"It gave no answer in {_TIMEOUT_SECONDS} s."
            detail = f"{reason} {last_line}".strip()
            fix = f"Check --executable and --profile. `{solar()} mcp </dev/null` shows what the server prints."
            findings.append(problem("mcp", detail, fix))
    return findings


async def _query_server(client: "_McpClient", profile: str, findings: list[Finding]) -> None:
    """Identify the server, list its tools and make one read. What is appended to `findings` survives a later fault."""
    match await client.request("server/discover"):
        case {"_meta": {"io.modelcontextprotocol/serverInfo": {"name": "solar", "version": version}}}:
            if version != __version__:
                raise _ServerFault(f"It is Solar {version}, and this is {__version__}.")
        case _:
            raise _ServerFault("It is not Solar.")
    read = _AGENT_READ if profile == "agent" else _SPEND_READ
    tools = [tool["name"] for tool in (await client.request("tools/list"))["tools"]]
    if read["name"] not in tools:
        raise _ServerFault(f"Its tools lack {read['name']}.")
    option = "" if profile == "agent" else f" with --profile {profile}"
    findings.append(ok("mcp", f"Solar {__version__} starts as an MCP server, and offers {len(tools)} tools{option}"))
    result = await client.request("tools/call", read)
    error = result["structuredContent"]["error"]
    if error:
        findings.append(problem("mcp read", f"{read['name']}: {error['message']}", error["hint"]))
    else:
        findings.append(ok("mcp read", f"It answered a trial call to {read['name']}"))


class _McpClient:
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
            raise _ServerFault(f"It exited before it answered {method}.") from None
        except (anyio.DelimiterNotFound, ValueError, LookupError, TypeError):
            raise _ServerFault(f"What it wrote is no answer to {method}.") from None


async def _close(process: Process) -> None:
    """Close the process's input and wait for it to exit. If that times out, `aclose` kills the process."""
    with anyio.move_on_after(2):
        await process.aclose()
