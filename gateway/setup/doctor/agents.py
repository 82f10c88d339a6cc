"""Trying the agent CLIs as the worker would start them. The worker's own code does that, in its environment."""

import os
import subprocess
from contextlib import suppress

import anyio
import msgspec
import psutil

from gateway.service import secret_variables
from gateway.setup.doctor.findings import CheckFailed, Finding, Installation, ok, problem, warning
from gateway.setup.service import control
from shared.base import limits, paths
from shared.base.errors import Refusal
from shared.git import repositories
from shared.installation.config import Config
from shared.installation.invocation import solar, worker_command
from shared.installation.provider_checks import AgentTrial, SandboxTrial, TrialReport
from shared.installation.providers import DEFAULT_AGENTS
from shared.records import workers

_INSTALL_FIX = f"Install one of {', '.join(DEFAULT_AGENTS)}. Until then, only shell tasks run."


async def providers(installation: Installation) -> list[Finding]:
    starter, environment = await worker_environment(installation)
    root = repositories.root_around(installation.caller.workspace, paths.user_home())
    arguments = ["try", f"--repository={root}"] if root else ["try"]
    if installation.leaves_logins_alone:
        arguments.append("--no-refresh")
    trials = msgspec.json.decode(await run_worker(arguments, environment), type=TrialReport)
    findings = [*_sandbox(trials.sandbox), *_agents(installation.config, trials, starter)]
    if trials.shortfalls == []:
        findings.append(ok("repository", f"A confined agent has the files, dependencies and tools of {root}"))
    findings += [warning("repository", shortfall.what, shortfall.fix) for shortfall in trials.shortfalls or ()]
    return findings


def _agents(config: Config, trials: TrialReport, starter: str) -> list[Finding]:
    """Return a finding for each agent CLI that was tried, or that should have been found and was not."""
    findings = []
    found_by_this_shell = config.installed_agents()
    for name in config.agents:
        setting = "acp" if config.acp_entry(name) else "command"
        is_configured = name == config.default_provider or config.provider(name).command or setting == "acp"
        trial = trials.agents.get(name)
        if trial:
            findings.append(_provider(name, trial, starter))
        elif name in found_by_this_shell:
            findings.append(problem(name, f"This shell finds it, and {starter} does not.", _path_fix()))
        elif is_configured:
            fix = f"Install it, or set providers.{name}.{setting} in config.toml to its path."
            findings.append(problem(name, f"config.toml names it, and {starter} does not find it.", fix))
    return findings or [warning("providers", "No agent CLI is installed.", _INSTALL_FIX)]


async def worker_environment(installation: Installation) -> tuple[str, dict[str, str]]:
    """Return a phrase that names what would start the agents, and its environment.

    That is the running worker, or else the installed service, or else a worker started from this shell.
    """
    home = installation.home
    service = await anyio.to_thread.run_sync(control.status, home)
    if service.worker_running:
        with suppress(Refusal, psutil.Error):
            worker = await installation.store.read(workers.latest)
            pid = service.pid or (worker.pid if worker else None)
            variables = psutil.Process(pid).environ() if pid else None
            if variables:
                return "the worker", variables | {"SOLAR_HOME": str(home.root)}
    if service.installed:
        return "the service", service.environment | secret_variables.read(home)
    return "a worker started here", os.environ | {"SOLAR_HOME": str(home.root)}


async def run_worker(arguments: list[str], environment: dict[str, str]) -> bytes:
    """Run one of the worker's modes in a process of its own, and return its output."""
    command = worker_command(*arguments)
    with anyio.move_on_after(limits.HELPER_SECONDS) as deadline:
        done = await anyio.run_process(command, stdin=subprocess.DEVNULL, env=environment, cwd="/", check=False)
    if deadline.cancelled_caught:
        raise CheckFailed("Trying the agents did not end.", "Check for a disk or a mount that does not answer.")
    if done.returncode:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CheckFailed(f"The worker did not start: {last_line}", "Correct that, then check again.")
    return done.stdout


def _sandbox(trial: SandboxTrial) -> list[Finding]:
    findings = []
    if trial.failure is None:
        how = "without copying or changing them" if trial.has_overlays else "by making a copy of them"
        findings.append(ok("sandbox", f"{trial.name} works. A run uses your installed dependencies {how}"))
    for check, lack in (("sandbox", trial.failure), ("nesting", trial.no_nesting), ("overlays", trial.no_overlays)):
        if lack is not None:
            findings.append(warning(check, lack.what, lack.fix, lack.commands))
    return findings


def _provider(name: str, trial: AgentTrial, starter: str) -> Finding:
    if trial.failure and not trial.sandboxed:
        return problem(name, f"It does not start for {starter}: {trial.failure}", _path_fix())
    if trial.failure:
        fix = f"Add the folders that it needs to providers.{name}.sandbox_paths in config.toml."
        return problem(name, f"It starts, but not inside the sandbox: {trial.failure}", fix)
    starts = f"{trial.version} starts for {starter}"
    if trial.sandboxed:
        starts += ", and inside the sandbox"
    if not trial.has_login:
        return warning(name, f"{starts}. No login was found for a confined run.", trial.login_help)
    if trial.not_sealed:
        return ok(name, f"{starts}, with a login. Its runs are not sealed: {trial.not_sealed.removesuffix('.')}")
    return ok(name, f"{starts}, with a login")


def _path_fix() -> str:
    return f"From a shell in which it works, run `{solar()} worker install`, or start `worker run` again."
