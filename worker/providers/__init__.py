"""The programs that can carry out a task, one to a file. Each has a record in `shared.installation.providers`."""

from shared.installation.providers import AcpEntry, ProviderName
from shared.tasks.spec import Spec
from worker.providers.acp.agent import AcpAgent
from worker.providers.acp.gemini import GeminiOverAcp
from worker.providers.acp.opencode import Opencode
from worker.providers.antigravity import Antigravity
from worker.providers.base import Provider
from worker.providers.claude import Claude
from worker.providers.codex import Codex
from worker.providers.cursor import Cursor
from worker.providers.gemini import Gemini
from worker.providers.shell import Shell

PROVIDERS: dict[ProviderName, type[Provider]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "agent": Cursor,
    "agy": Antigravity,
    "shell": Shell,
}
_KNOWN_ACP_AGENTS: dict[str, type[AcpAgent]] = {"opencode": Opencode, "gemini": GeminiOverAcp}


def provider_named(name: ProviderName, entry: AcpEntry | None) -> type[Provider]:
    """Return the class for a built-in provider, or for the ACP agent that `entry` describes."""
    if entry is not None:
        return _KNOWN_ACP_AGENTS.get(entry.program_name, AcpAgent)
    return PROVIDERS.get(name, AcpAgent)


def provider_for(spec: Spec) -> type[Provider]:
    return provider_named(spec.provider, spec.acp_agent)
