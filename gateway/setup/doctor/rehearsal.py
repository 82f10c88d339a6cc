"""Having the worker rehearse each agent CLI, and wording its report."""

import anyio
import msgspec

from gateway.setup.doctor import agents
from gateway.setup.doctor.findings import CheckFailed, Finding, Installation, ok, problem, warning
from shared.installation import rehearsals, worker_report
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.installation.rehearsals import AgentRehearsal, FailedStep, RehearsalReport, RehearsalRequest
from shared.processes import locks

_CHECK = "rehearsal"
_BEGIN_SECONDS = 30
_UPGRADE_SECONDS = 20
_POLL_SECONDS = 0.1
# Without any one of these, Solar is still of use.
_OPTIONAL_STEPS = ("sandbox", "overlays", "nesting", "login")


async def rehearsal(installation: Installation, *, is_strict: bool) -> list[Finding]:
    """Unless `is_strict`, a step that Solar can do without is a warning, as it is in the other checks."""
    home = installation.home
    severity = problem if is_strict else warning
    findings = []
    await _await_upgrade(home)
    if not locks.is_held(home.worker_lock):
        starter, environment = await agents.worker_environment(installation)
        report = msgspec.json.decode(await agents.run_worker(["rehearse"], environment), type=RehearsalReport)
        versions = f"{report.versions}, {report.sandbox.name}"
        detail = f"No worker is running, so it ran in the environment of {starter}: {versions}"
        fix = f"Start one with `{solar()} worker install` or `{solar()} worker run`, and rehearse again."
        findings.append(warning(_CHECK, detail, fix))
    elif worker_report.read(home).is_behind:
        return [severity(_CHECK, "The worker runs an older Solar.", "Rehearse again once it has restarted.")]
    else:
        report = await _ask_running_worker(installation)
        findings.append(ok(_CHECK, f"The running worker carried it out: {report.versions}, {report.sandbox.name}"))

    if report.sandbox.failure is not None:
        findings.append(_failure(_CHECK, FailedStep("sandbox", report.sandbox.failure), is_strict))
    elif not report.agents:
        fix = f"Install one, then run `{solar()} worker install` from a shell in which it works."
        findings.append(severity(_CHECK, "The worker finds no agent CLI, so nothing was rehearsed.", fix))
    if report.sandbox.no_overlays is not None:
        findings.append(_failure(_CHECK, FailedStep("overlays", report.sandbox.no_overlays), is_strict))
    for name, result in report.agents.items():
        findings += _agent(name, result, is_strict)
    return findings


async def _await_upgrade(home: Home) -> None:
    """Give a worker that is moving to a new version the few seconds that this takes if it is idle."""
    report = worker_report.read(home)
    if not (locks.is_held(home.worker_lock) and report.is_behind and report.upgrades_itself):
        return
    with anyio.move_on_after(_UPGRADE_SECONDS):
        while True:
            await anyio.sleep(_POLL_SECONDS)
            if locks.is_held(home.worker_lock) and not worker_report.read(home).is_behind:
                return


async def _ask_running_worker(installation: Installation) -> RehearsalReport:
    home = installation.home
    request = RehearsalRequest.make(home)
    try:
        await installation.store.write(lambda tx, now: tx.wake(rehearsals.TOPIC))
        with anyio.move_on_after(rehearsals.MOST_SECONDS), anyio.move_on_after(_BEGIN_SECONDS) as idle:
            while True:
                # The files are looked for in the order in which the worker makes them, so none is missed.
                is_open = request.waiting.exists() or request.begun.exists()
                if request.report.exists():
                    return msgspec.json.decode(request.report.read_bytes(), type=RehearsalReport)
                if not (is_open and locks.is_held(home.worker_lock)):
                    fix = f"`{solar()} worker status` and the worker's log say why. Correct that, and rehearse again."
                    raise CheckFailed("The worker stopped or failed during the rehearsal.", fix)
                # The worker may be busy with another caller's request, and this one's turn comes next.
                if RehearsalRequest.any_has_begun(home):
                    idle.deadline = anyio.current_time() + _BEGIN_SECONDS
                await anyio.sleep(_POLL_SECONDS)
        raise CheckFailed("The worker gave no report in time.", "Restart it, and rehearse again.")
    finally:
        request.remove()


def _agent(name: str, result: AgentRehearsal, is_strict: bool) -> list[Finding]:
    check = f"{_CHECK} {name}"
    if result.skipped is not None:
        fix = f"To try it with its real model, which costs money: `{solar()} run --provider {name} --ask Hello`."
        return [warning(check, f"Not rehearsed. {result.skipped}", fix)]
    if result.failed:
        passed = f" Passed: {', '.join(result.passed)}." if result.passed else ""
        return [_failure(check, failed, is_strict, passed) for failed in result.failed]
    detail = f"Passed in {result.seconds} s: {', '.join(result.passed)}"
    if result.not_sealed is not None:
        detail += f". Its real runs do not go through the proxy: {result.not_sealed.removesuffix('.')}"
    return [ok(check, detail)]


def _failure(check: str, failed: FailedStep, is_strict: bool, ending: str = "") -> Finding:
    lack = failed.shortfall
    severity = warning if failed.step in _OPTIONAL_STEPS and not is_strict else problem
    finding = severity(check, f"The step `{failed.step}` failed. {lack.what}{ending}", lack.fix)
    return msgspec.structs.replace(finding, commands=lack.commands, step=failed.step)
