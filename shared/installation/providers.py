"""One record for each provider: what both processes need to know about a program that can carry out a task.

`RECORDS` has the built-in providers. The owner may name more in `config.toml`, which speak the Agent Client Protocol
(ACP), so `Config.record` and `Config.agents` answer for both kinds. How a provider is started and how its output is
read is the worker's business, in `worker/providers`.
"""

from collections.abc import Callable
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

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

# Whether a name stands for a provider depends on `config.toml`, so these types check only its form.
NAME_PATTERN = r"^[a-z0-9][a-z0-9_-]{0,39}$(?!\n)"
_AGENT_CHOICES = f"{', '.join(AGENTS)}, or an ACP agent that config.toml names"
AgentName: TypeAlias = Annotated[
    str, Meta(pattern=f"^(?!{SHELL}$){NAME_PATTERN[1:]}", description=f"{_AGENT_CHOICES}.")
]
ProviderName: TypeAlias = Annotated[str, Meta(pattern=NAME_PATTERN, description=f"{SHELL}, {_AGENT_CHOICES}.")]

ApiKind: TypeAlias = Literal["anthropic", "openai", "gemini"]


class ApiRecord(Struct, frozen=True):
    """A kind of model API that the proxy can read, and the variables by which its clients are usually set up."""

    vendor: str
    url: str
    url_variable: str
    key_variable: str


APIS: dict[ApiKind, ApiRecord] = {
    "anthropic": ApiRecord("anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
    "openai": ApiRecord("openai", "https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
    "gemini": ApiRecord(
        "google", "https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"
    ),
}

# The ACP agents whose settings Solar knows, and which its tests run, by the name of their program.
KNOWN_ACP_PROGRAMS = {
    "opencode": ProviderRecord(name="opencode", program="opencode", vendor="opencode", is_verified=True),
    "gemini": RECORDS["gemini"],
}


class AcpEntry(Struct, frozen=True, omit_defaults=True):
    """What a name in `config.toml` stands for. A task stores this, so that consent is bound to it."""

    name: str
    command: tuple[str, ...]
    api: ApiKind | None = None

    @property
    def program_name(self) -> str:
        return self.command[0].rpartition("/")[2]

    @property
    def record(self) -> ProviderRecord:
        unknown = ProviderRecord(name=self.name, program=self.command[0], vendor=self.name)
        record = replace(KNOWN_ACP_PROGRAMS.get(self.program_name, unknown), name=self.name, program=self.command[0])
        if self.api is None:
            return record
        return replace(record, vendor=APIS[self.api].vendor, has_readable_api=True)
