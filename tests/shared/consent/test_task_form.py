"""Whatever affects a run must be in the form that a person says yes to."""

import types
import typing
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from shared.consent import task_form
from shared.installation.config import Config
from shared.installation.machine import Machine
from shared.installation.providers import AcpEntry
from shared.records.workers import RunSite
from shared.spend.remote import Ledger
from shared.tasks import lifecycle
from shared.tasks import spec as parts
from shared.tasks.model import Content
from shared.tasks.schedule import Schedule
from shared.tasks.spec import Spec

PLAIN = Spec("claude", "/p", "normal", 60)
# Between them, these give a value to every field at every depth.
SPECS = [
    replace(
        PLAIN,
        **dict.fromkeys(("model", "object", "scope", "effect", "planet", "agent", "responsibility", "worker"), "a"),
        access_policy=parts.AccessPolicy("write", ("/p/a",), ("db",)),
        repository="/r",
        uncopied=("/p/data",),
        setup="make",
        only_if="true",
        fallback=("codex",),
        hosts=("pypi.org",),
        web_search=True,
        depends_on=(parts.Dependency("id", "digest"),),
        continues=parts.Continuation("id", 1),
        retries=1,
        budget_usd=2.0,
        project_id="proj",
        notify_when=("completed",),
        schedule=Schedule(run_at=datetime(2030, 1, 1, tzinfo=UTC), grace_seconds=60, missed="skip"),
    ),
    replace(
        PLAIN,
        worktree=True,
        from_ref="main",
        include_uncommitted=True,
        uncommitted=parts.Uncommitted("abc", "def"),
        repository_settings=parts.RepositorySettings("make", ("tools",), (".env",), ("pypi.org",), "make test", 1),
        git_folder="/p/.git",
        ledger=Ledger("https://ledger.example.invalid", "proj"),
        schedule=Schedule(cron="0 9 * * *", scheduled_timezone="UTC", recurring=True, recurring_max_runs=3),
    ),
    replace(PLAIN, worktree=True, check="make test", fix_rounds=1, replies=("More.",)),
    replace(PLAIN, worktree=True, rivals=("claude", "codex")),
    replace(PLAIN, acp_agents=(AcpEntry("mine", ("mine", "acp"), "openai"),)),
    replace(
        PLAIN,
        review=parts.Review(
            "abc",
            "def",
            "ghi",
            ("rule",),
            reviewers=(parts.Reviewer("k", "t", "look", "codex", "m", ("rule",)),),
            branch="b",
        ),
        schedule=Schedule(scheduled_time="09:00", scheduled_weekdays=(1,), scheduled_timezone="UTC"),
    ),
    replace(
        PLAIN,
        review=parts.Review(evidence=(parts.Evidence("/p/a", "text", "hash"),)),
        schedule=Schedule(recurring=True, recurring_min_interval=3600, starts_at=datetime(2030, 1, 1, tzinfo=UTC)),
    ),
]
# Each is a hash of something else that a person is shown: that task's own form, and the evidence's text.
HASHES = {"depends_on.digest", "review.evidence.sha256"}
# Another valid value for each that the examples use, where adding a letter would not give one.
OTHER = {
    "claude": "codex",
    "codex": "gemini",
    "normal": "high",
    "openai": "gemini",
    "write": "read",
    "completed": "failed",
    "skip": "run_once",
    "UTC": "Europe/Madrid",
    "0 9 * * *": "0 8 * * *",
    "09:00": "10:00",
}


def edits(value, path=()):
    """Each way of changing one field that has a value, with that field's name."""
    if isinstance(value, msgspec.Struct):
        for field in msgspec.structs.fields(value):
            if (old := getattr(value, field.name)) != field.default:
                yield from (
                    (name, replace(value, **{field.name: new})) for name, new in edits(old, (*path, field.name))
                )
    elif isinstance(value, tuple):
        yield from ((name, (new,)) for name, new in edits(value[0], path))
    elif isinstance(value, str):
        yield ".".join(path), OTHER.get(value, f"{value}x")
    elif isinstance(value, datetime):
        yield ".".join(path), value.replace(year=2031)
    else:
        yield ".".join(path), False if value is True else value * 2


def fields_of(kind, path=()):
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return {name for field in msgspec.structs.fields(kind) for name in fields_of(field.type, (*path, field.name))}
    if typing.get_origin(kind) in (tuple, typing.Union, types.UnionType):
        return fields_of(typing.get_args(kind)[0], path)
    return {".".join(path)}


def form(spec, title="t", instructions="i", workspace="/p"):
    site = RunSite(Machine("/home/user", "/data"), Config())
    task = lifecycle.new(Content(title, instructions, spec), workspace, "mcp", None, site, 0)
    return task_form.describe(replace(task, id="id"))


def test_the_examples_cover_every_field():
    assert {name for spec in SPECS for name, _ in edits(spec)} == fields_of(Spec)


@pytest.mark.parametrize("spec", SPECS)
def test_changing_any_field_changes_the_form(spec):
    assert {name for name, edited in edits(spec) if form(edited) == form(spec)} <= HASHES
    forms = {form(spec), form(spec, title="other"), form(spec, instructions="other"), form(spec, workspace="/")}
    assert len(forms) == 4


@pytest.mark.parametrize(
    ("changes", "lines"),
    [
        ({}, ("It may: edit files and run commands, without prompts, under", "Enforced by: only the agent CLI's own")),
        (
            {"worktree": True},
            ("Worktree: a new one", "Enforced by: the OS sandbox", "Cost: each run is stopped at $25"),
        ),
        (
            {"schedule": SPECS[1].schedule, "notify_when": ("delivery",)},
            ("Your consent covers: every run", "Sends you: a"),
        ),
    ],
)
def test_the_form_says_what_follows_from_the_fields(changes, lines):
    assert [line for line in lines if f"\n{line}" not in form(replace(PLAIN, **changes))] == []
