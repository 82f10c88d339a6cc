"""Runs that have nothing to do: `only_if`, and recurring reviews of what is new."""

import random
import re

import msgspec
import pytest

from shared.base.clock import DAY
from shared.installation.config import Config
from shared.installation.machine import assumed_machine
from shared.records.workers import RunSite
from tests.support import stand_ins
from tests.support.raw_client import ref
from tests.support.repositories import commit, git, write
from worker.run.runner import Runner

pytestmark = pytest.mark.full

NIGHTLY = {"cron": "0 2 * * *", "scheduled_timezone": "UTC"}
# It answers with the lines that the diff in its prompt adds, and fails if one of them is `poison`.
REVIEWER = r"""#!/bin/sh
added=$(grep -o '^+zz[a-z0-9]*' | tr -d '+' | tr '\n' ' ')
case $added in *zzpoison*) exit 3;; esac
echo "{\"type\":\"result\",\"is_error\":false,\"result\":\"saw $added\",\"modelUsage\":{},\"usage\":{}}"
"""


class Nights:
    """The real queue and runner in this process, under a clock that moves a day at a time."""

    def __init__(self, gateway, home, tools):
        write(tools, {"reviewer": REVIEWER})
        config = msgspec.convert({"providers": {"claude": {"command": [str(tools / "reviewer")]}}}, Config)
        gateway.site = RunSite(assumed_machine(home), config)
        gateway.clock.set("2030-01-01T12:00Z")
        self.gateway = gateway
        self.home = home
        self.seen = 0

    async def next(self, task):
        gateway = self.gateway
        gateway.clock.ahead += DAY
        await gateway.tick()
        ((claimed, claim),) = await gateway.claim()
        runner = Runner(gateway.store, self.home, gateway.site, claimed, claim)
        await runner.record(await runner.run())
        self.seen += 1
        return (await gateway.view(task, "result", attempt=self.seen))["result"]


@pytest.fixture
def nights(gateway, home, tmp_path, monkeypatch):
    (tmp_path / "user").mkdir()
    monkeypatch.setattr("os.environ", {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path / "user")})
    return Nights(gateway, home, tmp_path / "tools")


def reviewed(result):
    return sorted(re.findall(r"zz\w+", result["text"]))


@pytest.mark.anyio
@pytest.mark.only_on("sqlite")
async def test_a_month_of_nightly_reviews_starts_the_agent_only_after_commits_and_shows_each_once(gateway, nights):
    dice = random.Random(1)
    commit(gateway.workspace, {"old": "zzold\n"})
    task = await gateway.create(provider="claude", review={"base": "main"}, schedule=NIGHTLY, queue=True)
    outcomes = []
    for day in range(30):
        added = [f"zz{day}x{number}" for number in range(dice.choice((0, 0, 0, 1, 3)))]
        for line in added:
            commit(gateway.workspace, {line: f"{line}\n"})
        result = await nights.next(task)
        assert (result["outcome"], reviewed(result)) == ("completed" if added else "skipped", added), result
        outcomes.append(result["outcome"])
    assert 5 < outcomes.count("completed") < 25
    assert await gateway.sql("SELECT COUNT(*) FROM runs WHERE pid IS NOT NULL") == [(outcomes.count("completed"),)]
    assert await gateway.sql("SELECT kind FROM outbox") == []


@pytest.mark.anyio
@pytest.mark.only_on("sqlite")
async def test_a_failed_run_covers_nothing_and_a_rewritten_branch_shows_only_its_new_changes(gateway, nights):
    folder = gateway.workspace
    root = commit(folder, {"old": "zzold\n"})
    task = await gateway.create(provider="claude", review={}, schedule=NIGHTLY, queue=True)
    assert [(await nights.next(task))["outcome"] for _ in range(2)] == ["completed", "skipped"]

    first = commit(folder, {"a": "zza\n"})
    commit(folder, {"b": "zzpoison\n"})
    assert (await nights.next(task))["outcome"] == "failed"
    git(folder, "reset", "--hard", first)
    second = commit(folder, {"b": "zzb\n"})
    assert reviewed(await nights.next(task)) == ["zza", "zzb"]

    git(folder, "commit", "--amend", "--message=Other words")
    assert (await nights.next(task))["outcome"] == "skipped"
    git(folder, "reset", "--hard", root)
    assert (await nights.next(task))["outcome"] == "skipped"
    commit(folder, {"c": "zzc\n"})
    git(folder, "cherry-pick", first, second)
    commit(folder, {"d": "zzd\n"})
    assert reviewed(await nights.next(task)) == ["zzc", "zzd"]

    git(folder, "reset", "--hard", second)
    git(folder, "reflog", "expire", "--expire=now", "--all")
    git(folder, "gc", "--prune=now")
    tip = commit(folder, {"e": "zze\n"})
    git(folder, "switch", "--create", "elsewhere")
    commit(folder, {"f": "zzf\n"})
    assert reviewed(await nights.next(task)) == ["zze"]

    await gateway.ok("task.cancel", ref(await gateway.view(task)))
    revision = await gateway.create(provider="claude", revises_task_id=task["task_id"], queue=True)
    nights.seen = 0
    skipped = await nights.next(revision)
    assert (skipped["outcome"], tip in skipped["error"]) == ("skipped", True)


@pytest.mark.anyio
@pytest.mark.only_on("sqlite")
async def test_only_if_is_told_the_last_commit_and_a_skip_does_not_bury_an_unread_answer(gateway, nights):
    commit(gateway.workspace)
    condition = 'test "$(git rev-parse HEAD)" != "$SOLAR_LAST_COMMIT"'
    task = await gateway.authorized(instructions="echo since $SOLAR_LAST_COMMIT", only_if=condition, schedule=NIGHTLY)
    first = git(gateway.workspace, "rev-parse", "HEAD")
    outcomes = [(await nights.next(task))["outcome"] for _ in range(5)]
    assert outcomes == ["completed", *["skipped"] * 4]
    commit(gateway.workspace)
    assert (await nights.next(task))["text"] == f"since {first}"

    await gateway.store.write(lambda tx, now: tx.execute("UPDATE tasks SET attention = 'unread'"))
    await nights.next(task)
    waited = await gateway.ok("task.wait", {"task_id": task["task_id"], "after_attempt": 6})
    assert (waited["result"]["outcome"], waited["after_attempt"]) == ("skipped", 7)
    assert (await gateway.view(task, "result"))["result"]["attempt"] == 6


@pytest.mark.parametrize("access", [{"ask": {}}, {"worktree": True}], ids=["ask", "worktree"])
def test_only_if_is_confined_and_its_status_skips_fails_or_starts_the_run(solar, access):
    commit(solar.workspace, {"a": "a"})
    stand_ins.install(solar)
    solar.worker()
    client = solar.mcp()
    start = client.authorized if "worktree" in access else client.queue
    endings = []
    for status in (1, 2, 0):
        condition = f"test -f a || exit 9; touch {solar.workspace}/made; exit {status}"
        waited = client.wait(start(stand_ins.prompt("echo ran"), provider="claude", only_if=condition, **access))
        result = waited["result"]
        endings.append((waited["status"], result["outcome"], result["error_code"], result["text"], result["cost_usd"]))
    assert endings == [
        ("cancelled", "skipped", "nothing_to_do", "", 0),
        ("error", "failed", "only_if_failed", "", 0),
        ("completed", "completed", None, "ran\n", 0),
    ]
    assert not (solar.workspace / "made").exists()
    assert git(solar.workspace, "branch", "--list", "solar/*") == ""


def test_solar_run_says_why_it_was_skipped(solar):
    ran = solar.cli("run", "echo ran", "--provider", "shell", "--only-if", "false")
    assert (ran.stdout, "skipped. Its only_if command exited with status 1." in ran.stderr) == ("", True), ran


def test_run_now_starts_a_recurring_review_from_the_command_line_with_no_terminal(solar, model):
    commit(solar.workspace, {"a": "zzold\n"})
    model.script({"text": "Fine."})
    solar.worker()
    options = ("--provider", "claude", "--review", "main", "--base", "main", "--cron", "@yearly", "--queue")
    task_id = solar.data("task", "create", "Look.", *options)["task_id"]
    client = solar.mcp()
    outcomes = []
    for attempt, files in enumerate(({}, {"b": "zznew\n"}, {})):
        if files:
            commit(solar.workspace, files)
        solar.data("task", "run-now", task_id)
        waited = client.ok("task.wait", {"task_id": task_id, "after_attempt": attempt, "timeout_seconds": 60})
        outcomes.append(waited["result"]["outcome"])
    assert outcomes == ["skipped", "completed", "skipped"]
    assert (len(model.requests()), "+zznew" in model.heard(), "zzold" in model.heard()) == (1, True, False)


def test_the_work_of_an_earlier_occurrence_is_named_and_can_still_be_landed(solar):
    commit(solar.workspace, {"a": "a"})
    solar.worker()
    client = solar.mcp()
    task = client.authorized("touch made-$(date +%s%N)", worktree=True, check="true", schedule={"cron": "@yearly"})
    task_id = task["task_id"]
    client.ok("task.run_now", {"task_id": task_id})
    client.ok("task.wait", {"task_id": task_id, "after_attempt": 0})
    refused = solar.cli("task", "run-now", task_id)
    assert ("A hook needs a low-risk or trusted task" in refused.stderr, solar.data("approve")["pending"]) == (True, [])
    client.ok("task.run_now", {"task_id": task_id})
    assert client.ok("task.wait", {"task_id": task_id, "after_attempt": 1})["result"]["earlier_attempts"] == [1]
    (item,) = solar.data("inbox")["items"]
    assert "Earlier runs that you have not read or landed: 1." in item["detail"]
    assert f"task land {task_id[:8]} --attempt N" in solar.cli("task", "show", task_id).stderr

    first, second = (solar.data("task", "diff", task_id, f"--attempt={number}")["files"] for number in (1, 2))
    assert "Other runs have left" in solar.data("task", "land", task_id, "--attempt=1")["notes"][0]
    assert [item["kind"] for item in solar.data("inbox")["items"]] == ["to_land"]
    assert solar.data("task", "land", task_id)["checked_again"]
    assert git(solar.workspace, "ls-files").split() == ["a", first[0]["path"], second[0]["path"]]
    assert solar.data("inbox")["items"] == []


def test_show_gives_the_error_of_a_recurring_tasks_failed_run(solar):
    solar.worker()
    client = solar.mcp()
    task = client.authorized("exit 7", schedule={"recurring": True})
    client.ok("task.wait", {"task_id": task["task_id"], "after_attempt": 0})
    assert "status 7" in solar.cli("task", "show", task["task_id"]).stderr
