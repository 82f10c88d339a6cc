"""Ctrl-Z and `fg`, as a shell does them: to a process group of the job's own."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from tests.support import stand_ins
from tests.support.installation import eventually, is_alive

# One process in the run's session, and one that has left both its session and its parent.
TICK = "until [ -e go ]; do echo >> {}; sleep 0.02; done"
TICKING = f"(setsid sh -c '{TICK.format('detached')}' &); {TICK.format('attached')}; echo done"


@pytest.fixture(autouse=True)
def nothing_ticks_for_ever(solar):
    yield
    (solar.workspace / "go").touch()


def is_stopped(process):
    return process.status() == psutil.STATUS_STOPPED


def suspend(job):
    os.killpg(job.pid, signal.SIGTSTP)
    eventually(lambda: is_stopped(psutil.Process(job.pid)))


def ticks(solar):
    return [
        path.stat().st_size if path.exists() else 0 for path in map(solar.workspace.joinpath, ("attached", "detached"))
    ]


def until_both_tick(solar):
    before = ticks(solar)
    eventually(lambda: all(now > then for now, then in zip(ticks(solar), before, strict=True)))


def stands_still(solar):
    before = ticks(solar)
    time.sleep(0.4)
    return ticks(solar) == before


def test_a_suspended_workers_runs_stand_still_and_go_on_with_it(solar):
    worker, client = solar.worker(process_group=0), solar.mcp()
    task = client.authorized(TICKING)
    for _ in range(2):
        until_both_tick(solar)
        suspend(worker)
        assert stands_still(solar)
        os.killpg(worker.pid, signal.SIGCONT)
    until_both_tick(solar)
    (solar.workspace / "go").touch()
    assert client.wait(task)["result"]["text"] == "done\n"


@pytest.mark.full
def test_every_process_in_a_sandbox_is_suspended(solar):
    stand_ins.install(solar)
    worker, client = solar.worker(process_group=0), solar.mcp()
    prompt = stand_ins.prompt(
        "(env -i setsid sleep 301 >/dev/null 2>&1 &)", "until [ -e /tmp/go ]; do sleep 0.02; done"
    )
    task = client.queue(prompt, provider="claude", ask={})

    def sleeper():
        return next((one for one in psutil.Process(worker.pid).children(recursive=True) if "301" in _words(one)), None)

    inside = eventually(sleeper)
    suspend(worker)
    tree = [one for one in psutil.Process(worker.pid).children(recursive=True) if is_alive(one.pid)]
    assert "bwrap" in {one.name() for one in tree}
    eventually(lambda: all(is_stopped(one) for one in tree if is_alive(one.pid)), seconds=2)
    os.killpg(worker.pid, signal.SIGCONT)
    eventually(lambda: not is_stopped(inside))
    os.close(os.open(f"/proc/{inside.pid}/root/tmp/go", os.O_CREAT))
    assert client.wait(task)["status"] == "completed"


def _words(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


@pytest.mark.full
def test_a_busy_worker_is_never_suspended_with_the_store_locked(solar):
    client = solar.mcp()
    for _ in range(150):
        client.authorized()
    worker = solar.worker(process_group=0)
    for _ in range(15):
        suspend(worker)
        solar.sql("UPDATE workers SET pid = pid")
        os.killpg(worker.pid, signal.SIGCONT)
        time.sleep(0.03)
    eventually(lambda: client.ok("task.list", {"state": "completed"})["count"] == 150, seconds=60)


def test_a_suspended_solar_run_stands_still_and_goes_on(solar):
    command = solar.spawn("run", TICKING, "--provider=shell", stdout=subprocess.PIPE, process_group=0)
    until_both_tick(solar)
    suspend(command)
    eventually(lambda: stands_still(solar), seconds=3)
    os.killpg(command.pid, signal.SIGCONT)
    until_both_tick(solar)
    (solar.workspace / "go").touch()
    assert (command.communicate(timeout=30)[0], command.returncode) == (b"done\n", 0)


@pytest.mark.full
def test_a_solar_run_that_is_killed_while_suspended_leaves_nothing_stopped(solar):
    command = solar.spawn("run", f"echo $$ > pid; {TICKING}", "--provider=shell", process_group=0)
    until_both_tick(solar)
    suspend(command)
    eventually(lambda: stands_still(solar), seconds=3)
    command.kill()
    eventually(lambda: not is_alive((solar.workspace / "pid").read_text()))
