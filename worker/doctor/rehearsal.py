"""Rehearsing each installed agent CLI: a small task goes through the steps of a real run, against a scripted model.

The task is fixed, and works in a repository of its own inside its scratch folder. It is never stored, and has no hold
on the ledger. It runs only in a sandbox that has just passed its probe, whose one way out leads to the scripted model.
The user's login is looked for, and then left alone: the run goes under a made-up one.
"""

import platform
import time
from functools import partial

import anyio

from shared import __version__
from shared.installation.config import ConfigFile
from shared.installation.home import Home
from shared.installation.machine import assumed_machine
from shared.installation.provider_checks import SandboxTrial, Shortfall
from shared.installation.providers import AgentName
from shared.installation.rehearsals import AgentRehearsal, FailedStep, RehearsalReport
from shared.records.workers import RunSite
from shared.store import Store, open_store
from shared.tasks import hosts
from worker.base.failure import Failure, catch_failure
from worker.doctor import made_up_access, redaction, sandbox_trial
from worker.doctor.interruption import unwinding_on_signal
from worker.doctor.redaction import Redactor
from worker.doctor.rehearsed_run import RehearsedRun
from worker.logins.access import ModelAccess
from worker.providers import provider_named
from worker.run import environment, model_access
from worker.sandbox import SANDBOX


async def run(store: Store, home: Home) -> RehearsalReport:
    site = RunSite(assumed_machine(home), ConfigFile(home.config).current())
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    versions = f"Solar {__version__}, {system}, Python {platform.python_version()}"
    report = RehearsalReport(versions, await sandbox_trial.run(home, site.config), {})
    if report.sandbox.failure is not None:
        return report
    redact = await redaction.for_installation(home, site.config)
    async with anyio.create_task_group() as tasks:
        for name in site.config.installed_agents():
            report.agents[name] = AgentRehearsal()
            tasks.start_soon(_Rehearser(name, report.agents[name], store, home, site, redact).run, report.sandbox)
    return report


async def run_alone(home: Home) -> RehearsalReport:
    """Rehearse in a process that is not a worker."""
    async with unwinding_on_signal(), open_store(home) as store:
        return await run(store, home)


class _Rehearser:
    """Rehearses one agent, and fills in its result."""

    def __init__(
        self, name: AgentName, result: AgentRehearsal, store: Store, home: Home, site: RunSite, redact: Redactor
    ) -> None:
        self._name = name
        self._result = result
        self._store = store
        self._home = home
        self._site = site
        self._redact = redact
        self._provider = provider_named(name, site.config.acp_entry(name))
        self._users_variables: dict[str, str] = {}
        self._users_access = ModelAccess()

    async def run(self, sandbox: SandboxTrial) -> None:
        result = self._result
        record = self._site.config.record(self._name)
        if not (record.is_verified and record.has_readable_api):
            result.skipped = "The scripted model does not know its API or its tools."
            return
        began = time.monotonic()
        login_failure = await catch_failure(self._find_login())
        if hosts.ANY in self._users_access.hosts:
            result.skipped = self._users_access.not_sealed
            return
        result.not_sealed = self._users_access.not_sealed
        if login_failure is None:
            result.passed.append("login")
        else:
            fix = self._provider.login_help
            result.failed.append(FailedStep("login", Shortfall(self._redact(login_failure.message), fix)))

        writer = self._new_run(sandbox, reads_only=False)
        failed = await writer.carry_out()
        result.passed += writer.passed
        if failed is None and self._provider.reads_in_own_sandbox and SANDBOX.nests:
            failed = await self._rehearse_reader(sandbox)
        if failed is not None:
            result.failed.append(failed)
        result.seconds = round(time.monotonic() - began, 1)

    async def _rehearse_reader(self, sandbox: SandboxTrial) -> FailedStep | None:
        if sandbox.no_nesting is not None:
            return FailedStep("nesting", sandbox.no_nesting)
        failed = await self._new_run(sandbox, reads_only=True).carry_out()
        if failed is not None:
            return FailedStep("nesting", failed.shortfall)
        self._result.passed.append("nesting")
        return None

    async def _find_login(self) -> None:
        """Raise `Failure` if a confined run would have no login. No key helper is run, and no login is refreshed."""
        config = self._site.config
        self._users_variables = environment.for_provider(self._name, config, self._home, run_id="")
        self._users_access = access = await model_access.find(self._name, config, self._home)
        login = self._provider.login
        if access.endpoint is not None:
            is_missing = not access.has_credential
        elif access.uses_stored_login and login is not None:
            is_missing = await anyio.to_thread.run_sync(login.read, self._users_variables) is None
        else:
            is_missing = False  # The CLI finds a cloud's keys by itself.
        if is_missing:
            raise Failure("provider_authentication", f"Solar found no login in: {', '.join(access.looked_in)}.")

    def _new_run(self, sandbox: SandboxTrial, *, reads_only: bool) -> RehearsedRun:
        record = self._site.config.record(self._name)
        return RehearsedRun(
            self._name,
            self._store,
            self._home,
            self._site,
            access_to=partial(made_up_access.in_place_of, self._users_access, record, self._users_variables),
            redact=self._redact,
            has_overlays=sandbox.has_overlays,
            reads_only=reads_only,
        )
