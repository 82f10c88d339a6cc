"""Trying the agent CLIs as the worker would start them. The worker's own code does that, in its environment."""

import os
import subprocess
from contextlib import suppress

import anyio
import msgspec
import psutil

from gateway.service import secret_variables
from gateway.service.start_worker import worker_command
from gateway.setup.doctor.findings import Finding, Installation, ok, problem, warning
from gateway.setup.service import control
from shared.base import limits, paths
from shared.base.errors import Refusal
from shared.git import repositories
from shared.installation.invocation import solar
from shared.installation.machine import PLATFORM_SANDBOX
from shared.installation.provider_checks import Trial, Trials
from shared.installation.providers import AGENTS, DEFAULT_AGENTS
from shared.records import workers

_INSTALL = f"Install one of {', '.join(DEFAULT_AGENTS)}. Until then, only shell tasks run."


async def providers(subject: Installation) -> list[Finding]:
    whose, environment = await _workers_environment(subject)
    root = repositories.root_around(subject.caller.workspace, paths.user_home())
    command = worker_command("try", *([f"--repository={root}"] if root else []))
    with anyio.move_on_after(limits.HELPER_SECONDS) as deadline:
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, env=environment, cwd="/", check=False)
    if deadline.cancelled_caught:
        return [problem("providers", "Trying them did not end.", "Check for a disk or a mount that does not answer.")]
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        return [problem("providers", f"The worker did not start: {complaint}", "Correct that, then check again.")]
    trials = msgspec.json.decode(done.stdout, type=Trials)
    found = [_sandbox(trials)]
    here = subject.config.installed_agents()
    for name in AGENTS:
        is_wanted = name == subject.config.default_provider or subject.config.provider(name).command
        if trial := trials.agents.get(name):
            found.append(_provider(name, trial, whose))
        elif name in here:
            found.append(problem(name, f"This shell finds it, and {whose} does not.", _repair_path()))
        elif is_wanted:
            fix = f"Install it, or set providers.{name}.command in config.toml to its path."
            found.append(problem(name, f"config.toml names it, and {whose} does not find it.", fix))
    if not found[1:]:
        found.append(warning("providers", "No agent CLI is installed.", _INSTALL))
    if trials.shortfalls == []:
        found.append(ok("repository", f"A confined agent has the files, dependencies and tools of {root}"))
    return [*found, *(warning("repository", lack.what, lack.fix) for lack in trials.shortfalls or ())]


async def _workers_environment(subject: Installation) -> tuple[str, dict[str, str]]:
    """Whose it is, and the variables: of the worker that runs, else of the service, else of one started here."""
    home = subject.home
    service = await anyio.to_thread.run_sync(control.status, home)
    if service.worker_running:
        with suppress(Refusal, psutil.Error):
            worker = await subject.store.read(workers.latest)
            pid = service.pid or (worker.pid if worker else None)
            if pid and (variables := psutil.Process(pid).environ()):
                return "the worker", variables | {"SOLAR_HOME": str(home.root)}
    if service.installed:
        return "the service", service.environment | secret_variables.read(home)
    return "a worker started here", os.environ | {"SOLAR_HOME": str(home.root)}


def _sandbox(trials: Trials) -> Finding:
    if trials.sandbox_problem:
        return warning("sandbox", "None works, so every task needs consent.", trials.sandbox_problem)
    how = "borrowed under overlays" if trials.has_overlays else "copied for each run, since it has no overlays"
    return ok("sandbox", f"{PLATFORM_SANDBOX} passed its probe. Dependencies are {how}")


def _provider(name: str, trial: Trial, whose: str) -> Finding:
    if trial.failure and not trial.sandboxed:
        return problem(name, f"It does not start for {whose}: {trial.failure}", _repair_path())
    if trial.failure:
        fix = f"Add the folders that it needs to providers.{name}.sandbox_paths in config.toml."
        return problem(name, f"It starts, but not inside the sandbox: {trial.failure}", fix)
    starts = f"{trial.version} starts for {whose}{', and inside the sandbox' if trial.sandboxed else ''}"
    if not trial.has_login:
        return warning(name, f"{starts}. No login was found for a confined run.", trial.login_help)
    return ok(name, f"{starts}, with a login")


def _repair_path() -> str:
    return f"From a shell in which it works, run `{solar()} worker install`, or start `worker run` again."
