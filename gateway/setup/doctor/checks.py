"""The list of checks, and running them side by side."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

import anyio
from msgspec import Struct

from gateway.calls.call import Caller
from gateway.pipeline.pipeline import serve_pipeline
from gateway.setup.doctor import agents, installation, skills
from gateway.setup.doctor.findings import Finding, Installation, ok, problem
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.store import open_store

Check: TypeAlias = Callable[[Installation], Awaitable[list[Finding]]]

CHECKS: list[Check] = [
    installation.secrets,
    installation.store,
    installation.worker,
    agents.providers,
    installation.budget,
    installation.telegram,
    installation.clients,
    skills.skills,
    skills.semantic,
]


class DoctorReport(Struct):
    status: Literal["ok", "degraded"]
    checks: list[Finding]


async def examine(home: Home, caller: Caller, checks: list[Check]) -> DoctorReport:
    try:
        config = ConfigFile(home.config).current()
    except Refusal as refusal:
        return DoctorReport(
            "degraded", [problem("config", refusal.hint, "Correct that. The other checks depend on it.")]
        )
    found = [ok("config", str(home.config) if home.config.exists() else f"the defaults; there is no {home.config}")]
    try:
        async with open_store(home) as store, serve_pipeline(home, store, caller) as pipeline:
            found += await _side_by_side(checks, Installation(home, caller, config, store, pipeline))
    except Refusal as refusal:
        found.append(problem("store", refusal.code.message, refusal.hint))
    return DoctorReport("degraded" if any(finding.state == "problem" for finding in found) else "ok", found)


async def _side_by_side(checks: list[Check], subject: Installation) -> list[Finding]:
    found: dict[Check, list[Finding]] = {}
    refused: dict[Check, tuple[str, str]] = {}

    async def run(check: Check) -> None:
        try:
            found[check] = await check(subject)
        except Refusal as refusal:
            refused[check] = (refusal.code.message, refusal.hint)
        except OSError as error:
            refused[check] = (str(error), Code.STATE_UNAVAILABLE.hint)

    async with anyio.create_task_group() as tasks:
        for check in checks:
            tasks.start_soon(run, check)
    # A fault that stops several checks is told once, under the first one's name.
    for fault, check in {refused[check]: check for check in reversed(checks) if check in refused}.items():
        found[check] = [problem(getattr(check, "func", check).__name__, *fault)]
    return [finding for check in checks for finding in found.get(check, ())]
