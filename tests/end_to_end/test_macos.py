"""What macOS does differently, imitated."""

import errno
import os
import sys
import tomllib
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement

from shared.processes import process_tree
from shared.tasks import rows
from worker.run.runner import Runner

ROOT = Path(__file__).parents[2]


def test_a_process_is_recognised_after_a_step_of_the_clock(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    before = process_tree.start_time(os.getpid()), psutil.Process().create_time()
    boot_time = psutil.boot_time()
    monkeypatch.setattr(psutil._psplatform, "boot_time", lambda: boot_time + 60)
    assert psutil.Process().create_time() != before[1]
    assert process_tree.start_time(os.getpid()) == before[0] is not None


@pytest.mark.anyio
async def test_a_folder_that_the_privacy_settings_close_fails_the_run_with_the_remedy(gateway, home, monkeypatch):
    task, claim = await gateway.active()
    stored = await gateway.store.read(rows.get, task["task_id"])
    scandir = os.scandir

    def guarded(path):
        if str(path) == str(gateway.workspace):
            raise PermissionError(errno.EPERM, "Operation not permitted")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(os, "scandir", guarded)
        failure = await Runner(gateway.store, home, gateway.site, stored, claim).run()
    assert failure.code == "folder_invalid"
    assert all(words in failure.message for words in (str(gateway.workspace), "Full Disk Access"))


@pytest.mark.parametrize(("machine", "has_newest"), [("x86_64", False), ("arm64", True)])
def test_an_intel_mac_gets_a_cryptography_that_has_a_wheel(machine, has_newest):
    def applying(lines):
        mac = {"sys_platform": "darwin", "platform_machine": machine}
        requirements = (Requirement(line) for line in lines if line.startswith("cryptography"))
        return [each.specifier for each in requirements if each.marker is None or each.marker.evaluate(mac)]

    ranges = applying(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    ((pin,),) = applying((ROOT / "constraints.txt").read_text().splitlines())
    assert all(pin.version in allowed for allowed in ranges)
    assert all("49.0.0" in allowed for allowed in ranges) is has_newest
