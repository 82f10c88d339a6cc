"""One record for each provider: what both processes need to know about a program that can carry out a task.

Everything that lists providers derives from `RECORDS`: the schemas, `config.toml`, the pool's limits, `doctor` and the
ledger's vendor names. How a provider is started and how its output is read is the worker's business, in
`worker/providers`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Struct

from shared.installation.machine import Machine


class Caveat(Struct, frozen=True):
    """A reason why, on some machines, a provider's read-only mode cannot be relied on. Its tasks then need consent."""

    applies_to: Callable[[Machine], bool]
    reason: str


class ProviderRecord(Struct, frozen=True, kw_only=True):
    name: str
    # The command that starts the provider, unless `config.toml` names another.
    program: str
    # The company whose price list applies to the provider's models. A provider that calls no model has no vendor, and
    # is not an agent.
    vendor: str | None
    # Whether Solar's tests run the real program. An unverified provider is low risk only if the owner trusts it.
    is_verified: bool = False
    caveats: tuple[Caveat, ...] = ()
    # Whether the proxy can read its calls to its model. If not, it is never sealed.
    has_readable_api: bool = False
    # The variable by which a user moves its settings and login. Runs and the worker's service keep it.
    home_variable: str | None = None


SHELL = "shell"
UNREADABLE_API_REASON = "Solar's proxy cannot read its API, so it has the whole network and its own login."
# No run that goes through the proxy has one of these, whichever provider's key it is.
MODEL_KEY_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY", "AZURE_OPENAI_API_KEY"),
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "OPENROUTER_API_KEY", "CURSOR_API_KEY"),
)

_GEMINI_POLICIES = Caveat(
    lambda machine: machine.has_gemini_policies,
    "This machine has Gemini policies of its own, which can allow a reader more than Solar does.",
)
_CODEX_ON_MACOS = Caveat(
    lambda machine: machine.sandbox == "seatbelt",
    "On macOS, Codex cannot keep its own sandbox inside Solar's, so only Solar's holds it to reading.",
)

# The default provider is the first verified agent in this list that is installed.
RECORDS = {
    record.name: record
    for record in (
        ProviderRecord(
            name="claude",
            program="claude",
            vendor="anthropic",
            is_verified=True,
            has_readable_api=True,
            home_variable="CLAUDE_CONFIG_DIR",
        ),
        ProviderRecord(
            name="codex",
            program="codex",
            vendor="openai",
            is_verified=True,
            caveats=(_CODEX_ON_MACOS,),
            has_readable_api=True,
            home_variable="CODEX_HOME",
        ),
        ProviderRecord(
            name="gemini",
            program="gemini",
            vendor="google",
            is_verified=True,
            caveats=(_GEMINI_POLICIES,),
            has_readable_api=True,
            home_variable="GEMINI_CLI_HOME",
        ),
        ProviderRecord(name="agent", program="agent", vendor="cursor"),
        ProviderRecord(name="agy", program="agy", vendor="google"),
        ProviderRecord(name=SHELL, program="/bin/sh", vendor=None, is_verified=True),
    )
}

AGENTS = tuple(name for name, record in RECORDS.items() if record.vendor is not None)
DEFAULT_AGENTS = tuple(name for name in AGENTS if RECORDS[name].is_verified)

if TYPE_CHECKING:
    AgentName: TypeAlias = str
    ProviderName: TypeAlias = str
else:
    # msgspec checks a name against these, and lists their values in schemas.
    AgentName = Literal[AGENTS]
    ProviderName = Literal[tuple(RECORDS)]
