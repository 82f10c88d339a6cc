"""What runs may reach without asking, and what they were refused."""

import shlex
from datetime import datetime

from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.operations import declare
from shared.base.clock import to_datetime
from shared.installation.invocation import solar
from shared.store import Tx
from shared.tasks import hosts, rows, trust
from shared.tasks.model import Task
from shared.tasks.runs import runs
from shared.tasks.trust import TrustTerms

LATEST_RUNS = 1000
_MOST_HOSTS = 100


class TrustedRepository(Struct):
    id: str
    repository: str
    terms: TrustTerms
    since: datetime


class HostRefusal(Struct, kw_only=True):
    host: str
    repository: str
    runs: int = 0
    # The next four fields describe the latest of those runs.
    task_id: str
    title: str
    attempt: int
    at: datetime | None
    # Whether the repository's trust now covers the host. If not, `command`, typed in the repository, would add it.
    is_trusted: bool
    command: str


class Reach(Struct):
    trusted: list[TrustedRepository]
    refused: list[HostRefusal]


@declare.read("workspace.reach", roles=declare.OPERATOR_ONLY)
def read_reach(tx: Tx, args: Arguments, call: Call) -> Reach:
    """List the trusted repositories, and the last 100 hosts that were refused in the last 1,000 runs."""
    trusts = trust.TRUSTS.all(tx, "WHERE machine = ? ORDER BY root", tx.machine)
    trusted = [TrustedRepository(each.id, each.root, each.terms, to_datetime(each.created_at)) for each in trusts]
    refused: dict[tuple[str, str], HostRefusal] = {}
    for run in runs.RUNS.all(tx, "WHERE ended_at IS NOT NULL ORDER BY ended_at DESC LIMIT ?", LATEST_RUNS):
        refused_hosts = run.known_report.refused_hosts
        if not refused_hosts:
            continue
        task = rows.get(tx, run.task_id)
        for host in refused_hosts:
            key = (task.known_spec.checkout, host)
            if key not in refused and len(refused) < _MOST_HOSTS:
                refused[key] = _refusal_of(tx, host, task, run)
            if key in refused:
                refused[key].runs += 1
    return Reach(trusted, list(refused.values()))


def _refusal_of(tx: Tx, host: str, task: Task, run: runs.Run) -> HostRefusal:
    spec = task.known_spec
    given = trust.get(tx, spec.git_folder) if spec.git_folder else None
    terms = given.terms if given else TrustTerms()
    # New trust replaces the old, so the command repeats what the old one covers.
    options = ["--hosts", ",".join([*terms.hosts, host])]
    if terms.web_search:
        options.append("--web-search")
    return HostRefusal(
        host=host,
        repository=spec.checkout,
        task_id=task.id,
        title=task.title,
        attempt=run.attempt,
        at=to_datetime(run.ended_at),
        is_trusted=hosts.covers(terms.hosts, host),
        command=f"{solar()} trust {shlex.join(options)}",
    )
