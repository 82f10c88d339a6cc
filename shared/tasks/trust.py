"""Trust: a person's standing consent to sealed worktree tasks in one repository.

A repository is named by its common git folder, which all its linked worktrees share. Another repository may come to lie
at that path, so Solar also leaves a random id in the folder. A rule cannot read the disk. So whoever is about to rely
on trust first calls `end_if_replaced`, which compares that id.
"""

import shlex
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from shared.base import files, ids, paths
from shared.base.clock import Instant
from shared.installation.config import Config
from shared.records import workspaces
from shared.store import Record, Store, Table, Tx
from shared.tasks import hosts
from shared.tasks.spec import Spec

COVERED = "It writes, sealed and on a branch of its own, in a repository that you trust."

_ID_FILE = "solar-id"
_ID_BYTES = 64


class TrustTerms(Struct, frozen=True, omit_defaults=True):
    """What the person was shown, beyond what every sealed worktree task has."""

    hosts: tuple[str, ...] = ()
    web_search: bool = False
    # The untracked files that `.worktreeinclude` gives a run, relative to the top of the repository.
    included: tuple[str, ...] = ()

    def cover(self, spec: Spec) -> bool:
        included = spec.from_repository(sandboxed=True).included
        return (
            all(hosts.covers(self.hosts, entry) for entry in spec.allowed_hosts(sandboxed=True))
            and (self.web_search or not spec.web_search)
            and set(included) <= set(self.included)
        )


class Trust(Record, frozen=True):
    id: str
    machine: str
    git_folder: str
    # The content of the id file when the trust was given.
    repository_id: str
    # The checkout in which it was given.
    root: str
    terms_json: str
    created_at: Instant

    @property
    def terms(self) -> TrustTerms:
        return msgspec.json.decode(self.terms_json, type=TrustTerms)


TRUSTS = Table("trusts", Trust)


def get(tx: Tx, git_folder: str) -> Trust | None:
    return TRUSTS.first(tx, "WHERE machine = ? AND git_folder = ?", tx.machine, git_folder)


def end(tx: Tx, trust: Trust, now: Instant) -> None:
    tx.execute("DELETE FROM trusts WHERE id = ?", trust.id)


def covers(tx: Tx, spec: Spec, workspace: str, config: Config, *, sealed: bool) -> bool:
    if not sealed or spec.git_folder is None or _why_out_of_reach(tx, spec, workspace, config):
        return False
    trust = get(tx, spec.git_folder)
    return trust is not None and trust.terms.cover(spec)


def advice(tx: Tx, spec: Spec, workspace: str, config: Config, *, sealed: bool) -> str | None:
    """For a task that no trust covers, say which trust would, or why that of its repository cannot."""
    if not sealed or spec.git_folder is None:
        return None
    given = get(tx, spec.git_folder)
    reason = _why_out_of_reach(tx, spec, workspace, config)
    if reason is not None:
        return f"Your trust in its repository does not cover it, because {reason}." if given else None
    # New trust replaces the old, so the command keeps what is trusted already.
    earlier = given.terms if given else TrustTerms()
    command = ["solar", "trust"]
    all_hosts = sorted({*spec.hosts, *earlier.hosts})
    if all_hosts:
        command += ["--hosts", ",".join(all_hosts)]
    if spec.web_search or earlier.web_search:
        command.append("--web-search")
    return f"After `{shlex.join(command)}` in its repository, a task like this needs no consent."


def _why_out_of_reach(tx: Tx, spec: Spec, workspace: str, config: Config) -> str | None:
    """Return why no trust could cover a sealed worktree task, whatever its hosts, web search and included files."""
    if spec.access_policy or spec.worker:
        return "it has scopes, resources or a worker's label"
    if spec.uncopied:
        return "part of its folder is shown uncopied"
    cap_usd = config.unattended_limit_usd
    if cap_usd == 0 or (spec.budget_usd or 0) > cap_usd:
        return "its budget is above the unattended caps"
    # Trust in one repository does not let a client that works in another read it.
    is_in_workspace = workspace != "/" and paths.is_within(spec.folder, workspace)
    if not is_in_workspace and workspaces.repository_of(tx, workspace) != spec.git_folder:
        return "it was created from outside that repository"
    return None


async def end_if_replaced(store: Store, git_folder: str) -> Trust | None:
    """End a repository's trust if another repository has taken its path. Return the trust that still stands."""
    trust = await store.read_inline(get, git_folder)
    if trust is None or _read_id(git_folder) == trust.repository_id:
        return trust
    await store.write(end, trust)
    return None


def identify(git_folder: str) -> str:
    """Return the id that Solar has left in a repository, leaving one first if there is none. This blocks."""
    repository_id = _read_id(git_folder)
    if not repository_id:
        repository_id = ids.random_id()
        files.replace(Path(git_folder, _ID_FILE), repository_id.encode())
    return repository_id


def _read_id(git_folder: str) -> str | None:
    with suppress(OSError), files.open_untrusted(Path(git_folder, _ID_FILE)) as file:
        return file.read(_ID_BYTES).decode(errors="replace").replace("\0", "")
    return None
