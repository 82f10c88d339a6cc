"""The owner's settings: `config.toml`, read again whenever it changes."""

import os
import re
import shutil
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import astuple, force_setattr, replace

from shared.base.errors import Code, Refusal
from shared.base.money import MAX_USD, Usd
from shared.installation.providers import (
    AGENTS,
    APIS,
    NAME_PATTERN,
    RECORDS,
    AcpEntry,
    AgentName,
    ApiKind,
    ProviderName,
    ProviderRecord,
)

Word: TypeAlias = Annotated[str, Meta(pattern=r"^[^\x00]*$")]
Location: TypeAlias = Annotated[str, Meta(pattern=r"^[/~][^\x00]*$")]
VariableName: TypeAlias = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Days: TypeAlias = Annotated[int, Meta(ge=0, le=10_000)]
Allowance: TypeAlias = Annotated[float, Meta(ge=0, le=MAX_USD)]
ProjectName: TypeAlias = Annotated[
    str,
    Meta(min_length=1, max_length=80, pattern=r"^[\w][\w .-]*$(?!\n)", description="A project's id or name."),
]
Label: TypeAlias = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9._-]{0,39}$(?!\n)")]
Hours: TypeAlias = Annotated[float, Meta(ge=0, le=87_600)]


class ProviderConfig(Struct, frozen=True, forbid_unknown_fields=True):
    command: Annotated[tuple[Word, ...], Meta(min_length=1)] | None = None
    args: tuple[Word, ...] = ()
    env: dict[VariableName, Word] = {}
    pass_env: tuple[VariableName, ...] = ()
    sandbox_paths: tuple[Location, ...] = ()
    trust_unverified: bool = False


class AcpConfig(ProviderConfig, frozen=True, forbid_unknown_fields=True):
    """An agent that speaks the Agent Client Protocol, under a name of the owner's choosing."""

    acp: Annotated[tuple[Word, ...], Meta(min_length=1)] = ()
    # The model of a task that names none.
    model: Word | None = None
    # The kind of API that its model has. The next three default to what is usual for that kind.
    api: ApiKind | None = None
    api_url: Word | None = None
    # The variable that holds the API's key, and the one from which the agent takes the API's URL.
    api_key_env: VariableName | None = None
    api_url_env: VariableName | None = None

    def __post_init__(self) -> None:
        if self.command is not None:
            raise ValueError("`acp` is the whole command, so leave `command` out")
        if len(self.acp) == 1 and " " in Path(self.acp[0]).name:
            raise ValueError('Give each word of `acp` as an item of its own, as in ["opencode", "acp"]')
        if self.api is None and (self.api_url or self.api_key_env or self.api_url_env):
            raise ValueError(f"Set `api` too, to one of {', '.join(APIS)}")
        if self.api is not None:
            # Naming the key passes it, and all that is passed is kept from a repository's commands.
            key_variable = self.api_key_env or APIS[self.api].key_variable
            force_setattr(self, "pass_env", (*self.pass_env, key_variable))


class SkillsConfig(Struct, frozen=True, forbid_unknown_fields=True):
    # The folder of skills for each namespace.
    roots: dict[Annotated[str, Meta(pattern=r"^[\w.-]{1,80}$")], Location] = {}
    exclude: tuple[str, ...] = ()
    semantic: bool = False
    semantic_model: Word = "Xenova/all-MiniLM-L6-v2"


class Config(Struct, frozen=True, forbid_unknown_fields=True):
    default_provider: Word | None = None
    default_project: ProjectName | None = None
    api_url: Word | None = None
    # The default spending cap of a run that a person authorized.
    task_budget_usd: Usd = 25
    # The caps on runs that nobody authorized: one for each run, and one for all of them in a day. With 0, every run
    # needs consent.
    unattended_task_usd: Allowance = 5
    unattended_daily_usd: Allowance = 25
    approval_wait_hours: Hours = 72
    # Extra paths that a confined run of any provider can see, besides its copy and its tools.
    sandbox_paths: tuple[Location, ...] = ()
    # A confined run is stopped when its temporary folder or its number of processes exceeds these limits.
    run_temp_mb: Annotated[int, Meta(ge=1, le=10_000_000)] = 4096
    run_processes: Annotated[int, Meta(ge=16, le=1_000_000)] = 1024
    # With 0 days, logs or audit entries are kept for ever.
    log_retention_days: Days = 30
    audit_retention_days: Days = 365
    # A program and its arguments. It is given each notice as JSON on standard input.
    notify_command: Annotated[tuple[Word, ...], Meta(min_length=1)] | None = None
    # With 0, no daily backup is made.
    backups_kept: Annotated[int, Meta(ge=0, le=1000)] = 7
    # These apply on PostgreSQL: the labels whose tasks this machine's worker takes, and how long the worker may be out
    # of touch.
    worker_labels: Annotated[tuple[Label, ...], Meta(max_length=16)] = ()
    lease_seconds: Annotated[int, Meta(ge=2, le=86_400)] = 60
    skills: SkillsConfig = msgspec.field(default_factory=SkillsConfig)
    providers: dict[str, ProviderConfig] = {}

    @property
    def unattended_limit_usd(self) -> float:
        """The most that one run may cost without consent."""
        return min(self.unattended_task_usd, self.unattended_daily_usd)

    @property
    def agents(self) -> tuple[AgentName, ...]:
        """The names of the built-in agents, and then those of the owner's ACP agents."""
        return *AGENTS, *(name for name in self.providers if name not in RECORDS)

    def provider(self, name: ProviderName) -> ProviderConfig:
        return self.providers.get(name) or ProviderConfig()

    def acp_entry(self, name: ProviderName) -> AcpEntry | None:
        settings = self.provider(name)
        if not isinstance(settings, AcpConfig):
            return None
        return AcpEntry(name, (*settings.acp, *settings.args), settings.api)

    def record(self, name: ProviderName) -> ProviderRecord:
        """Return a provider's record. A task may still name an agent that has been removed, and that is unverified."""
        entry = self.acp_entry(name)
        if entry is not None:
            return entry.record
        return RECORDS.get(name) or ProviderRecord(name=name, program="", vendor=name)

    def written_command(self, name: ProviderName) -> tuple[str, ...]:
        """Return the program that starts a provider, as it is written, and any arguments that belong to it."""
        return self.provider(name).command or (self.record(name).program,)

    def command(self, name: ProviderName) -> list[str] | None:
        """Return the command with which this process would start a provider, or None if it is not installed."""
        program, *arguments = self.written_command(name)
        executable = shutil.which(os.path.expanduser(program))  # noqa: PTH111 (Path would drop a leading ./)
        if not executable:
            return None
        return [str(Path(executable).absolute()), *arguments]

    def installed_agents(self) -> tuple[AgentName, ...]:
        return tuple(name for name in self.agents if self.command(name))


class ConfigFile:
    """A cache of the parsed `config.toml`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._loaded: tuple[object, Config] | None = None

    def current(self) -> Config:
        """Return the current settings. If the file has not changed, this costs one `stat`."""
        try:
            status = self._path.stat()
            version: object = (status.st_ino, status.st_mtime_ns, status.st_size)
        except (FileNotFoundError, NotADirectoryError):
            version = None
        except OSError as error:
            raise Refusal(Code.CONFIG_INVALID, f"{self._path}: {error.strerror}.") from error
        if self._loaded is None or self._loaded[0] != version:
            config = self._read() if version else Config()
            self._loaded = version, _with_environment(config)
        return self._loaded[1]

    def _read(self) -> Config:
        try:
            if not self._path.is_file():  # Reading a named pipe would wait for ever.
                raise Refusal(Code.CONFIG_INVALID, f"{self._path}: it is not a regular file.")
            return _parse(self._path.read_text("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise Refusal(Code.CONFIG_INVALID, f"{self._path}: save it as UTF-8.") from error
        except (OSError, RecursionError, msgspec.DecodeError) as error:
            raise Refusal(Code.CONFIG_INVALID, f"{self._path}: {error}.") from error


def _with_environment(config: Config) -> Config:
    """Apply the setting that an environment variable can override."""
    hours = os.environ.get("SOLAR_APPROVAL_WAIT_HOURS")
    if not hours:
        return config
    try:
        return replace(config, approval_wait_hours=msgspec.convert(hours, Hours, strict=False))
    except msgspec.ValidationError as error:
        raise Refusal(Code.CONFIG_INVALID, f"SOLAR_APPROVAL_WAIT_HOURS: {error}.") from error


def _parse(toml: str) -> Config:
    """The struct for `[providers]` gets a field for each table, so that a validation error names the table."""
    document = msgspec.toml.decode(toml)
    tables = document.get("providers", {})
    names = list(tables) if isinstance(tables, dict) else []
    fields = [(f"table_{number}", _kind_of_table(name, tables[name])) for number, name in enumerate(names)]
    renamed = {field: name for (field, _), name in zip(fields, names, strict=True)}
    section = msgspec.defstruct("Section", [("providers", msgspec.defstruct("Tables", fields, rename=renamed))])
    parsed = astuple(msgspec.convert({"providers": tables}, section))[0]
    config = msgspec.convert(document | {"providers": {}}, Config)
    providers = dict(zip(names, astuple(parsed), strict=True))
    gemini = providers.get("gemini", ProviderConfig())
    config = replace(config, providers={name: _with_login_of(gemini, table) for name, table in providers.items()})
    if config.default_provider not in (None, *config.agents):
        raise msgspec.ValidationError(f"Expected one of {', '.join(config.agents)} - at `$.default_provider`")
    return config


def _with_login_of(gemini: ProviderConfig, table: ProviderConfig) -> ProviderConfig:
    """With no `api` of its own, `gemini --acp` logs in as the built-in provider does, with the same variables."""
    if not isinstance(table, AcpConfig) or table.api is not None or Path(table.acp[0]).name != "gemini":
        return table
    return replace(table, env=gemini.env | table.env, pass_env=(*gemini.pass_env, *table.pass_env))


def _kind_of_table(name: str, table: object) -> type[ProviderConfig]:
    is_acp = isinstance(table, dict) and "acp" in table
    if name in RECORDS and not is_acp:
        return ProviderConfig
    if name in RECORDS:
        problem = f"is built in, so give the table with `acp` another name, such as {name}-acp"
    elif not is_acp:
        problem = f"is none of {', '.join(RECORDS)}, and has no `acp` command"
    elif not re.match(NAME_PATTERN, name):
        problem = "needs a name of at most 40 lower-case letters, digits, - and _"
    elif isinstance(table, dict) and table.get("api") not in (None, *APIS):
        problem = f"needs an `api` that is one of {', '.join(APIS)}, whichever its vendor's is compatible with"
    else:
        return AcpConfig
    raise msgspec.ValidationError(f"The provider `{name}` {problem} - at `$.providers`")
