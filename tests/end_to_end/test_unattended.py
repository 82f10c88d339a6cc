import random
import signal
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.support import stand_ins
from tests.support.installation import eventually


@pytest.mark.full
def test_a_task_starts_at_its_time_and_not_before(solar):
    solar.worker()
    client = solar.mcp()
    due = datetime.now(UTC) + timedelta(seconds=1.5)
    task = client.authorized("date +%s.%N", schedule={"run_at": due.isoformat()})
    assert float(client.wait(task)["result"]["text"]) >= due.timestamp()


def test_cron_and_a_bare_time_are_in_the_users_own_zone(solar):
    solar.environment["TZ"] = "Asia/Kolkata"
    create = ("task", "create", "true", "--provider", "shell")
    by_cron = solar.data(*create, "--cron", "0 9 * * *")["schedule"]
    assert by_cron["scheduled_timezone"] == "Asia/Kolkata"
    assert by_cron["next_occurrences"][0]["utc"].endswith("T03:30:00Z")
    assert solar.data(*create, "--run-at", "2040-01-31 09:00")["schedule"]["run_at"] == "2040-01-31T03:30:00Z"
    task = solar.data(*create, "--run-at", "2040-01-31 09:00")
    assert task["schedule"]["summary"] == "once, at 2040-01-31 09:00:00+05:30"
    # Madrid's clocks skip this time, which must not make it early.
    in_madrid = ("--run-at", "2040-03-25 02:30", "--scheduled-timezone", "Europe/Madrid")
    assert solar.data("task", "schedule", task["task_id"], *in_madrid)["schedule"]["run_at"] == "2040-03-25T01:30:00Z"
    assert solar.data(*create, *in_madrid)["schedule"]["run_at"] == "2040-03-25T01:30:00Z"
    assert "--run-at: give a time such as" in solar.cli(*create, "--run-at", "soon").stderr


def test_an_empty_option_makes_no_task_due_sooner_or_freer(solar):
    create = ("task", "create", "true", "--provider", "shell")
    for option in ("--run-at", "--review", "--write", "--depends-on", "--budget-usd", "--depends-on=a --depends-on"):
        assert "it is empty" in solar.cli(*create, *option.split(), "").stderr
    task = solar.data(*create, "--cron", "0 3 * * 0")
    assert "To remove a schedule, give clear" in solar.cli("task", "schedule", task["task_id"], "--cron", "").stderr
    hourly = solar.data("task", "schedule", task["task_id"], "--cron", "", "--recurring-min-interval", "3600")
    assert hourly["schedule"]["summary"] == "every 3,600 s"


def test_a_result_reaches_its_dependent_as_a_file_and_never_as_a_command(solar):
    client = solar.mcp()
    hostile = "$(touch pwned) `touch pwned`; touch pwned \N{SNOWMAN}\n" * 3000
    (solar.workspace / "hostile").write_text(hostile)
    first = client.authorized("cat hostile")
    second = client.authorized(
        f'cmp hostile "$SOLAR_INPUTS/{first["task_id"]}" && echo same', depends_on=[first["task_id"]]
    )
    solar.worker()
    assert client.wait(second)["result"]["text"] == "same\n"
    assert not (solar.workspace / "pwned").exists()
    eventually(lambda: not list(solar.home.glob("runs/*.scratch")))


@pytest.mark.full
def test_a_confined_agent_can_read_its_inputs_and_not_change_them(solar):
    stand_ins.install(solar)
    solar.worker()
    client = solar.mcp()
    first = client.authorized("echo found")
    script = stand_ins.prompt('cat "$SOLAR_INPUTS"/*', 'touch "$SOLAR_INPUTS/x"')
    second = client.queue(script, provider="claude", ask={}, depends_on=[first["task_id"]])
    text = client.wait(second)["result"]["text"]
    assert text.startswith("found\n")
    assert "Read-only" in text


@pytest.mark.full
def test_a_wait_outlasts_a_retry(solar):
    solar.worker()
    client = solar.mcp()
    result = client.wait(client.authorized("[ -e tried ] && echo again || { touch tried; exit 1; }", retries=1))[
        "result"
    ]
    assert (result["attempt"], result["text"]) == (2, "again\n")


def test_health_tells_of_a_worker_that_lives_but_does_not_work(solar):
    worker = solar.worker()
    client = solar.mcp()
    waiting = client.queue()

    def health():
        found = client.search(scope="resources", uri="solar://health")["contents"]
        return found | {part["component"]: part["state"] for part in found["components"]}

    assert (health()["worker"], health()["oldest_waiting"]["task_id"]) == ("ok", waiting["task_id"])
    eventually(lambda: "backed up" in solar.worker_log())
    worker.send_signal(signal.SIGSTOP)
    try:
        solar.sql("UPDATE workers SET seen_at = seen_at - 60000000")
        assert (health()["worker"], health()["status"]) == ("problem", "problems")
    finally:
        worker.send_signal(signal.SIGCONT)


def test_a_claim_that_its_worker_did_not_live_to_start_is_run_by_the_next(solar):
    client = solar.mcp()
    task = client.authorized("echo ran")
    claim = """
import anyio
from shared.records import workers
from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.store import open_store
from shared.tasks.queueing import admission

async def claim(home):
    async with open_store(home) as store:
        await store.write(admission.claim, "gone", workers.RunSite(assumed_machine(home), Config()))

anyio.run(claim, Home.locate())
"""
    solar.cli("-c", claim, program=sys.executable)
    assert client.view(task)["status"] == "active"
    solar.worker()
    result = client.wait(task)["result"]
    assert (result["text"], result["attempt"]) == ("ran\n", 1)


@pytest.mark.full
@pytest.mark.timeout(600)
def test_100_kills_of_the_worker_during_300_tasks_lose_none_and_repeat_none(solar):
    dice = random.Random(2027)
    client = solar.mcp()
    (chaos := solar.workspace / "chaos").touch()
    work = ["true", "sleep 0.05", "sleep 0.2", "[ -e chaos ] && { sleep 999 & setsid sleep 999; }; true"]
    for number in range(300):
        beside_others = {"mode": "write", "scopes": [str(solar.workspace / str(number))]}
        script = f"echo {number} >> started; {dice.choice(work)}; echo {number}"
        client.authorized(script, title=str(number), access_policy=beside_others)
        if number % 3 == 2:
            worker = solar.worker()
            time.sleep(dice.uniform(0, dice.choice((0.02, 0.3))))
            worker.kill()
            worker.wait()
    chaos.unlink()
    solar.worker()
    eventually(lambda: not solar.sql("SELECT 1 FROM tasks WHERE status IN ('queued', 'active')"), 120)

    starts = Counter((solar.workspace / "started").read_text().split())
    assert set(starts.values()) == {1}
    ended = solar.sql(
        """SELECT title, status, outcome, text FROM tasks JOIN runs ON task_id = tasks.id
           LEFT JOIN result_chunks ON run_id = runs.id"""
    )
    assert sorted(int(title) for title, *_ in ended) == list(range(300))
    for title, status, outcome, text in ended:
        assert (status, outcome, text) in (("completed", "completed", f"{title}\n"), ("error", "unknown", None))
    assert {status for _, status, *_ in ended} == {"completed", "error"}
    ours = {run_id for (run_id,) in solar.sql("SELECT id FROM runs")}
    processes = psutil.process_iter(["environ", "cmdline"])
    assert not [one.info["cmdline"] for one in processes if (one.info["environ"] or {}).get("SOLAR_RUN_ID") in ours]
