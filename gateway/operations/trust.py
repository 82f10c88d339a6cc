"""Giving a repository standing consent, and taking it back."""

from typing import Annotated

import anyio
from msgspec import Meta, Struct

from gateway.calls.arguments import Arguments, invalid
from gateway.calls.call import Call
from gateway.operations import declare, fields
from gateway.operations.fields import Hosts
from gateway.operations.kinds import Prepared
from gateway.operations.tasks import checkout
from shared.base import ids, money, paths
from shared.base.errors import Code, Refusal
from shared.base.text import on_one_line, reveal_invisible
from shared.base.values import as_json
from shared.consent import revocation
from shared.consent.approvals import Question
from shared.git import repositories
from shared.store import Store, Tx
from shared.tasks import hosts, repository_settings, trust
from shared.tasks.queueing import admission
from shared.tasks.trust import Trust, TrustTerms


class TrustRepository(Arguments, frozen=True, kw_only=True):
    hosts: Annotated[Hosts, Meta(description="Hosts that its tasks may reach, beside those in .solar.toml.")] = ()
    web_search: Annotated[bool, Meta(description="Let its tasks search the web.")] = False


class RepositoryToTrust(Struct, frozen=True):
    root: str
    git_folder: str
    repository_id: str
    terms: TrustTerms
    check: str | None
    # Whether its .solar.toml gives its tasks the whole network, which trust cannot cover.
    opens_network: bool


class RepositoryTrusted(Struct):
    id: str
    repository: str
    hosts: tuple[str, ...]
    web_search: bool
    included: tuple[str, ...]
    # The check in its .solar.toml. Without one, work in it ends unchecked.
    check: str | None = None


def _git_folder_of(call: Call) -> str:
    git_folder = repositories.identity_around(call.caller.workspace, paths.user_home())
    if git_folder is None:
        raise Refusal(Code.NO_REPOSITORY)
    return git_folder


async def _read_repository(store: Store, args: TrustRepository, call: Call) -> RepositoryToTrust:
    git_folder = _git_folder_of(call)
    git = await checkout.find_repository(call.caller.workspace, Refusal(Code.NO_REPOSITORY))
    settings = await repository_settings.read(git)
    given_hosts = fields.normalize_hosts(args.hosts)
    if hosts.ANY in given_hosts:
        raise invalid("arguments.hosts", "not *, because a task with the whole network is not sealed.")
    all_hosts = tuple(sorted({*given_hosts, *settings.hosts} - {hosts.ANY}))
    try:
        repository_id = await anyio.to_thread.run_sync(trust.identify, git_folder)
    except OSError as error:
        raise Refusal(Code.FOLDER_INVALID, f"Solar cannot write in the repository's .git: {error.strerror}.") from None
    terms = TrustTerms(hosts=all_hosts, web_search=args.web_search, included=settings.included)
    return RepositoryToTrust(
        root=str(git.root),
        git_folder=git_folder,
        repository_id=repository_id,
        terms=terms,
        check=settings.check,
        opens_network=hosts.ANY in settings.hosts,
    )


def _ask_to_trust(tx: Tx, args: Prepared[TrustRepository, RepositoryToTrust], call: Call) -> Question:
    repository = args.found
    terms = repository.terms
    each_usd = money.in_words(money.nanodollars(call.config.unattended_task_usd))
    daily_usd = money.in_words(money.nanodollars(call.config.unattended_daily_usd))
    lines = [
        f"Trust the repository {repository.root}?",
        "",
        "Sealed worktree tasks there, and replies to them, will then run without asking you. Any client that works in",
        "it can queue them. Each edits a private copy and runs commands, and its work goes onto a branch of its own.",
        "",
        f"Repository: {repository.git_folder} ({repository.repository_id[:8]})",
        f"They can reach: their model, and {', '.join(terms.hosts) or 'no other host'}",
        f"Web search: {'allowed' if terms.web_search else 'not allowed'}",
        *(f"They are given the untracked file, which may hold secrets: {path}" for path in terms.included),
        "They hold: no API key or refresh token. They have a subscription's access token, if you use one.",
        f"Cost: the unattended caps of config.toml, now {each_usd} for a run and {daily_usd} a day in all",
        "",
        "Trust never covers shell scripts, write scopes, unsealed or unconfined runs, or landing work on your branch.",
        "It lasts until `solar trust --revoke`.",
    ]
    if repository.opens_network:
        lines.append("Its .solar.toml has * among its hosts. A task that takes those is not sealed, and still asks.")
    earlier = trust.get(tx, repository.git_folder)
    if earlier is not None:
        lost = [name for name in earlier.terms.hosts if not hosts.covers(terms.hosts, name)]
        if earlier.terms.web_search and not terms.web_search:
            lost.append("web search")
        ending = f", which also covered {', '.join(lost)}." if lost else "."
        lines.append(f"It replaces your earlier trust in this repository{ending}")
    return Question(reveal_invisible("\n".join(map(on_one_line, lines))))


@declare.prepared_write(
    "workspace.trust",
    TrustRepository,
    refusals=(Code.NO_REPOSITORY, Code.FOLDER_INVALID, Code.CONFIG_INVALID),
    prepare=_read_repository,
    question=_ask_to_trust,
    is_bound_to_findings=True,
)
def trust_repository(tx: Tx, args: Prepared[TrustRepository, RepositoryToTrust], call: Call) -> RepositoryTrusted:
    """Ask the user to trust this repository, so that sealed worktree tasks in it need no further consent.

    It covers the hosts, the web search and the included files that the form shows, within the unattended caps.
    """
    repository = args.found
    earlier = trust.get(tx, repository.git_folder)
    if earlier is not None:
        trust.end(tx, earlier, call.now)
    given = Trust(
        id=ids.random_id(),
        machine=tx.machine,
        git_folder=repository.git_folder,
        repository_id=repository.repository_id,
        root=repository.root,
        terms_json=as_json(repository.terms),
        created_at=call.now,
    )
    trust.TRUSTS.insert(tx, given)
    admission.reassess_waiting(tx, call.run_site(tx), call.now)
    terms = repository.terms
    return RepositoryTrusted(given.id, given.root, terms.hosts, terms.web_search, terms.included, repository.check)


class TrustRevoked(Struct):
    id: str
    repository: str


async def _find_git_folder(store: Store, args: Arguments, call: Call) -> str:
    return _git_folder_of(call)


@declare.prepared_write(
    "workspace.revoke_trust",
    Arguments,
    refusals=(Code.NO_REPOSITORY, Code.NOT_TRUSTED),
    prepare=_find_git_folder,
    roles=declare.OPERATOR_ONLY,
)
def revoke_trust(tx: Tx, args: Prepared[Arguments, str], call: Call) -> TrustRevoked:
    """End the trust in this repository. Its queued tasks wait for consent again."""
    given = trust.get(tx, args.found)
    if given is None:
        raise Refusal(Code.NOT_TRUSTED)
    revocation.revoke_trust(tx, given, call.run_site(tx), call)
    return TrustRevoked(given.id, given.root)
