"""A call: what a front end sends, and what a handler is told about it."""

from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Literal, TypeAlias

from msgspec import Struct, field

from shared.base.errors import Refusal
from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.records import workers
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.records.workspaces import Visibility, Workspaces
from shared.spend import remote
from shared.spend.team.keys import ApiKey
from shared.spend.team.members import Member
from shared.store import Tx
from shared.tasks.inbox import Attended

Progress: TypeAlias = Callable[[float, str], Awaitable[None]]


class Role(Enum):
    """What a caller is entitled to. Each operation lists the roles that it is offered to."""

    # An AI client. It sees the tasks of its own workspace, and can change no limit.
    CLIENT = auto()
    # The machine's owner, who sees every workspace.
    OPERATOR = auto()
    # Someone who reaches a shared ledger with a project key or a member's login.
    TEAM_MEMBER = auto()
    # A member who may also change that ledger's limits, prices, keys and people.
    TEAM_ADMIN = auto()


class Caller(Struct, frozen=True):
    """Who a front end speaks for. It is fixed when the process starts, or by a credential, and never by an argument."""

    role: Role
    # How the call arrived. The audit and a task's history record this, and no permission depends on it.
    channel: Literal["mcp", "cli", "console", "http"]
    # The caller's folder. Over HTTP there is none, and this is the id of the key or the member.
    workspace: str
    # The defaults for spend operations: the project's id or name, and the run and tags of a call that names none.
    project: str | None = None
    agent_run_id: str | None = None
    tags: dict[str, str] = {}
    api_url: str | None = None
    # An HTTP caller has either a key or a member.
    key: ApiKey | None = None
    member: Member | None = None
    # Whether the workspace was named, and is not just the folder that the process started in.
    is_pinned: bool = False
    # The git repository that the workspace lies in.
    repository: str | None = None
    # Whether a page may be longer than a model's client would show.
    takes_large_pages: bool = False

    @property
    def is_operator(self) -> bool:
        return self.role is Role.OPERATOR

    @property
    def own_visibility(self) -> Visibility:
        """The workspaces that this caller counts as its own: all of its repository, unless it is pinned to one."""
        return Visibility(self.workspace, None if self.is_pinned else self.repository)


class Form(Struct, frozen=True):
    """A request for consent. `token` names the record on the server that an answer applies to."""

    content: str
    token: str


class FormAnswer(Struct, frozen=True):
    token: str
    approved: bool


class Request(Struct, kw_only=True):
    operation: str
    arguments: dict[str, object] = {}
    operation_id: str | None = None
    recover_only: bool = False
    approval_id: str | None = None
    # This shows a form and waits for the person. If it is absent or returns None, nobody answered.
    show_form: Callable[[Form], Awaitable[bool | None]] | None = None
    # Whether the client says that it can show forms, either through `show_form` or from a reply.
    has_forms: bool = False
    # The answer to a form that an earlier reply carried.
    answer: FormAnswer | None = None
    progress: Progress | None = None
    # Whether this read only refreshes or continues one that is already audited. If so, its success is not audited.
    is_repeat: bool = False
    # A front end that serves many callers sets this to override the pipeline's own caller.
    caller: Caller | None = None
    # Whether to answer from this store even if a remote ledger is configured.
    embedded: bool = False


class Call(RuleContext, kw_only=True):
    """What a handler knows. For a write, `now` is the moment at which it holds the lock."""

    caller: Caller
    home: Home
    # A mistake in config.toml is kept as a refusal, so that it stops only the calls that read `config`.
    loaded_config: Config | Refusal
    progress: Progress | None
    operation_id: str | None = None
    # For an effect outside the store, this names the one attempt to carry it out.
    effect_id: str = ""
    # A read lists here the tasks that it has found to need no more of the user's attention.
    attended: list[Attended] = field(default_factory=list)

    @property
    def project(self) -> str | None:
        """The selected project's id or name, or None for the default project."""
        return self.caller.project or self.config.default_project

    @property
    def api_url(self) -> str | None:
        """The remote ledger's URL, or None for the embedded ledger."""
        url = self.caller.api_url or self.config.api_url
        return remote.canonical_url(url) if url else None

    @property
    def config(self) -> Config:
        if isinstance(self.loaded_config, Refusal):
            raise self.loaded_config
        return self.loaded_config

    def run_site(self, tx: Tx) -> RunSite:
        """Return what a forecast of risk is based on: the machine that the latest worker published, and the config."""
        worker = workers.latest(tx)
        return RunSite(worker.machine if worker else assumed_machine(self.home), self.config)

    @property
    def visibility(self) -> Visibility | None:
        """Whose tasks this caller may see and change, or None for everyone's."""
        return None if self.caller.is_operator else self.caller.own_visibility

    def visible_workspaces(self, tx: Tx) -> Workspaces:
        visibility = self.visibility
        return visibility.workspaces(tx) if visibility else None
