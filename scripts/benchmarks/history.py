"""Installations that have been in use for a month."""

import random
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

from benchmarks.client import scratch
from shared.base import clock, ids
from shared.base.clock import DAY
from shared.installation.config import Config
from shared.installation.machine import Machine
from shared.records.context import RuleContext
from shared.records.workers import RunSite
from shared.spend import charges, projects
from shared.spend.usage import Receipt
from shared.store import Tx, file_format
from shared.store.schema import Schema
from shared.tasks import lifecycle
from shared.tasks.endings import Ending, Outcome, RunReport
from shared.tasks.model import Content
from shared.tasks.queueing import admission
from shared.tasks.runs import runs
from shared.tasks.spec import AccessPolicy, Spec

MILLION = 1_000_000
SITE = RunSite(Machine("/home/user", "/data/solar"), Config(unattended_daily_usd=1e6))

_EVENTS_PER_TASK = 10
_MODELS = [
    ("openai", "gpt-4o"),
    ("openai", "gpt-4o-mini"),
    ("anthropic", "claude-sonnet-4-5"),
    ("google", "gemini-2.5-pro"),
]
_KEPT = ExitStack()


@contextmanager
def used(events: int) -> Iterator[dict[str, str]]:
    """The environment of a scratch installation with this many spend events, and a task for every ten."""
    with scratch() as environment:
        store_of(environment).parent.mkdir()
        shutil.copyfile(_history(events), store_of(environment))
        yield environment | {"SOLAR_WORKSPACE": str(_folder() / "workspace")}


def store_of(environment: dict[str, str]) -> Path:
    return Path(environment["SOLAR_HOME"], "state.sqlite")


@cache
def _folder() -> Path:
    folder = Path(_KEPT.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
    (folder / "workspace").mkdir()
    return folder


@cache
def _history(events: int) -> Path:
    """The real rules make it, over 30 days."""
    path = _folder() / f"{events}.sqlite"
    seeded, now = random.Random(0), clock.now()
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -1000000")
        file_format.migrate(connection, Schema())
        connection.execute("BEGIN")
        project = projects.PROJECTS.update(
            tx := Tx(connection), projects.get(tx, None), limit_nanodollars=10**16, mode="hard_deny"
        )
        for number, start in enumerate(range(now - 30 * DAY, now, 30 * DAY * _EVENTS_PER_TASK // events)):
            task_id = _finished_task(tx, start, f"A task to fix bug {number:06} in the parser")
            provider, model = seeded.choice(_MODELS)
            tags = {"task": task_id, "team": str(seeded.randrange(5))}
            for _ in range(_EVENTS_PER_TASK):
                receipt = Receipt(
                    call_id=ids.ordered_id(),
                    timestamp=clock.to_datetime(start),
                    sdk_instance_id="bench",
                    provider=provider,
                    model=model,
                    status="success",
                    input_tokens=seeded.randrange(20_000),
                    output_tokens=seeded.randrange(2000),
                    latency_ms=500,
                    is_model_fallback=False,
                    agent_run_id=task_id,
                    tags=tags,
                )
                charges.record(tx, project, receipt, start)
        connection.execute("COMMIT")
        connection.execute("PRAGMA journal_mode = WAL")
    return path


def queue(tx: Tx, now: int, title: str = "A task") -> str:
    workspace = str(_folder() / "workspace")
    content = Content(title, "Look.", Spec("claude", workspace, "normal", 60, access_policy=AccessPolicy("read")))
    draft = lifecycle.new(content, workspace, "cli", None, SITE, now)
    return lifecycle.add_queued(tx, draft, SITE, RuleContext(now=now, actor="bench", trace_id=ids.ordered_id())).id


def _finished_task(tx: Tx, now: int, title: str) -> str:
    task_id = queue(tx, now, title)
    for _, claim in admission.claim(tx, "bench", SITE, now):
        runs.finish(tx, claim, Ending(Outcome.COMPLETED, RunReport()), now)
    return task_id
