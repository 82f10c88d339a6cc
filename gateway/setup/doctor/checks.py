"""The list of checks, and running them concurrently."""

from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

import anyio
from msgspec import Struct

from gateway.calls.call import Caller
from gateway.pipeline.pipeline import serve_pipeline
from gateway.setup.doctor import agents, installation, skills
from gateway.setup.doctor.findings import CheckFailed, Finding, Installation, ok, problem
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
    installation.notices,
    installation.clients,
    skills.skills,
    skills.semantic,
]


class DoctorReport(Struct):
    status: Literal["ok", "degraded"]
    checks: list[Finding]


async def run_checks(home: Home, caller: Caller, checks: list[Check], *, leaves_logins_alone: bool) -> DoctorReport:
    try:
        config = ConfigFile(home.config).current()
    except Refusal as refusal:
        fix = "Correct that. The other checks depend on it."
        return DoctorReport("degraded", [problem("config", refusal.hint, fix)])
    config_source = str(home.config) if home.config.exists() else f"The defaults apply, since there is no {home.config}"
    findings = [ok("config", config_source)]
    try:
        async with open_store(home) as store, serve_pipeline(home, store, caller) as pipeline:
            subject = Installation(
                home=home,
                caller=caller,
                config=config,
                store=store,
                pipeline=pipeline,
                leaves_logins_alone=leaves_logins_alone,
            )
            findings += await _run_concurrently(checks, subject)
    except Refusal as refusal:
        findings.append(problem("store", refusal.code.message, refusal.hint))
    has_problem = any(finding.state == "problem" for finding in findings)
    return DoctorReport("degraded" if has_problem else "ok", findings)


async def _run_concurrently(checks: list[Check], subject: Installation) -> list[Finding]:
    findings: dict[Check, list[Finding]] = {}
    faults: dict[Check, tuple[str, str]] = {}

    async def run(check: Check) -> None:
        try:
            findings[check] = await check(subject)
        except Refusal as refusal:
            faults[check] = (refusal.code.message, refusal.hint)
        except CheckFailed as failure:
            faults[check] = (failure.detail, failure.fix)
        except OSError as error:
            faults[check] = (str(error), Code.STATE_UNAVAILABLE.hint)

    async with anyio.create_task_group() as tasks:
        for check in checks:
            tasks.start_soon(run, check)
    # A fault that stops several checks is reported once, under the first check's name.
    reported = set()
    for check in checks:
        fault = faults.get(check)
        if fault is not None and fault not in reported:
            reported.add(fault)
            function = getattr(check, "func", check)  # A check may be a `functools.partial`.
            detail, fix = fault
            findings[check] = [problem(function.__name__, detail, fix)]
    return [finding for check in checks for finding in findings.get(check, ())]
