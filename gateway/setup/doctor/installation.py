"""Checks of Solar's own parts, and of its registrations."""

import os
import shutil
import sqlite3
from contextlib import suppress

import anyio

from gateway.operations.health import HealthComponent
from gateway.operations.spend.budget import CommonBudgetStatus
from gateway.operations.status import StatusOverview
from gateway.setup.clients import entries, known, registration
from gateway.setup.clients.known import Client
from gateway.setup.clients.syntax import Uneditable
from gateway.setup.doctor.findings import Finding, Installation, ok, problem, warning
from gateway.setup.service import control
from shared.base import money
from shared.base.clock import SECOND
from shared.base.errors import Refusal
from shared.installation import notice_channels, worker_report
from shared.installation import secrets as secrets_file
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.installation.variables import DATABASE_URL
from shared.records import workers
from shared.spend.remote import ledger_outbox
from shared.store import file_copies, file_format
from shared.store.embedded import explain

_TOLERATED_SKEW = 30 * SECOND


async def secrets(installation: Installation) -> list[Finding]:
    names = secrets_file.read(installation.home.secrets)
    return [ok("secrets", f"{installation.home.secrets} sets {', '.join(names)}")] if names else []


async def store(installation: Installation) -> list[Finding]:
    home = installation.home
    components = await _components(installation)
    if not home.is_shared and not await anyio.to_thread.run_sync(_is_intact, home):
        return [problem("store", f"{home.database} is damaged.", f"`{solar()} restore` puts a backup back.")]
    storage = components["storage"]
    if storage.state == "problem":
        findings = [problem("store", storage.detail, f"Make room on that disk, and see that `{solar()} backup` works.")]
    else:
        findings = [ok("store", storage.detail)]
    fix = f"`{solar()} status` shows the tasks, and `task show ID` what each needs."
    for name in ("queue", "continuity", "machines"):
        component = components.get(name)
        if component is not None and component.state != "ok":
            findings.append(warning(name, component.detail, fix))
    if home.is_shared:
        findings += _shared_store_findings(installation)
    return findings


async def _components(installation: Installation) -> dict[str, HealthComponent]:
    """Return the components of the `status` operation's health report, by name."""
    overview = await installation.read("status", StatusOverview)
    return {component.component: component for component in overview.health.components}


def _shared_store_findings(installation: Installation) -> list[Finding]:
    home = installation.home
    findings = []
    if DATABASE_URL not in secrets_file.read(home.secrets):
        detail = f"{DATABASE_URL} is only in this environment, which an MCP client may not pass on."
        findings.append(warning("database", detail, f"Put it in {home.secrets}, with mode 600."))
    if home.has_embedded_data and not _was_moved(home):
        detail = f"The tasks and limits in {home.database} were not copied, and do not apply."
        findings.append(warning("database", detail, f"Run `{solar()} copy-store`, or remove that file."))
    skew = abs(installation.store.skew())
    if skew > _TOLERATED_SKEW:
        detail = f"This machine's clock and PostgreSQL's differ by {skew // SECOND:,} s."
        findings.append(warning("clock", detail, "Set both by NTP. Past 5 minutes, operation ids can be refused."))
    return findings


def _was_moved(home: Home) -> bool:
    with suppress(sqlite3.Error), file_copies.connect(home.database) as connection:
        return file_format.read_format(connection) == file_format.MOVED
    return False


def _is_intact(home: Home) -> bool:
    try:
        with file_copies.connect(home.database) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except sqlite3.Error as error:
        raise explain(error) from None


async def worker(installation: Installation) -> list[Finding]:
    service = await anyio.to_thread.run_sync(control.status, installation.home)
    on_record = await installation.store.read(workers.latest)
    components = await _components(installation)
    health = components["worker"]
    notes = " ".join(service.notes)
    if not service.worker_running:
        severity = problem if service.installed or health.state == "problem" else warning
        return [severity("worker", "None is running, so queued tasks wait.", notes or f"Run `{solar()} worker run`.")]
    # Until a new worker has published itself, the heartbeat on record is the previous worker's.
    is_starting = on_record is None or service.pid not in (None, on_record.pid)
    if health.state == "problem" and not is_starting:
        return [problem("worker", health.detail, "Stop that process, and start the worker again.")]
    how = f"as {service.name}" if service.running else "started by hand"
    detail = f"Solar {service.worker_version}, starting, {how}" if is_starting else f"{health.detail}, {how}"
    if service.worker_is_behind:
        notice = worker_report.read(installation.home).upgrade_notice
        findings = [warning("worker", f"Solar {service.worker_version}, {how}", notice or notes)]
    elif service.installed and notes:
        findings = [warning("worker", detail, notes)]
    else:
        findings = [ok("worker", detail)]
    if "duties" in components:
        fix = "Correct that. The worker then goes on by itself."
        findings.append(problem("duties", components["duties"].detail, fix))
    return findings


async def budget(installation: Installation) -> list[Finding]:
    stuck_message = await installation.store.read(ledger_outbox.oldest_failed)
    if stuck_message:
        return [problem("budget", stuck_message.problem_summary, stuck_message.last_error or "")]
    status = await installation.read("budget_status", CommonBudgetStatus)
    left = _format_usd(status.remaining_budget)
    limit = _format_usd(status.budget_limit)
    name = status.project_name or status.project_id
    detail = f"The project `{name}` has {left} left of its {status.budget_period} limit of {limit}"
    spendable = status.remaining_budget
    if status.sub_limit is not None:
        sub_limit_left = max(0, status.sub_limit - (status.sub_usage or 0))
        spendable = min(spendable, sub_limit_left)
        detail += f", and {_format_usd(sub_limit_left)} of its {status.sub_period} limit"
    only_alerts = status.budget_mode == "alert_only"
    detail += ". Reaching a limit raises an alert, but stops no work" if only_alerts else ". Work stops at a limit"
    if spendable or only_alerts:
        return [ok("budget", detail)]
    return [warning("budget", detail, f"No agent starts until it resets, or `{solar()} budget set` raises it.")]


def _format_usd(usd: float) -> str:
    return money.in_words(money.nanodollars(usd))


async def telegram(installation: Installation) -> list[Finding]:
    # If the secrets file is refused, this raises the same fault as the `secrets` check, so it is reported only once.
    secrets_file.read(installation.home.secrets)
    health = (await _components(installation))["telegram"]
    if health.state in ("ok", "idle"):
        return [ok("telegram", health.detail)]
    return [problem("telegram", health.detail, f"Correct that, or run `{solar()} telegram setup` again.")]


async def notices(installation: Installation) -> list[Finding]:
    components = await _components(installation)
    health = components.get("notices")
    if health is None:
        detail = f"Nothing tells you when a task ends or needs you. That is optional. {notice_channels.how_to_set_up()}"
        return [ok("notices", "Notices go only to Telegram" if components["telegram"].state == "ok" else detail)]
    if health.state == "ok":
        refused = await anyio.to_thread.run_sync(_refused_by_apprise, installation.home)
        mistakes = [problem("notices", f"{name} is not valid.", notice_channels.NOT_ACCEPTED) for name in refused]
        return mistakes or [ok("notices", health.detail)]
    severity = warning if health.state == "idle" else problem
    return [severity("notices", health.detail, f"Correct that, then run `{solar()} notify test`.")]


def _refused_by_apprise(home: Home) -> list[str]:
    """Return the names of the addresses that Apprise cannot parse. Nothing is sent."""
    channels = []
    with suppress(Refusal):  # Another check reports a secrets file that cannot be read.
        channels = notice_channels.addresses(home)
    if not channels:
        return []
    import apprise

    return [channel.name for channel in channels if apprise.Apprise.instantiate(channel.target[0]) is None]


async def clients(installation: Installation) -> list[Finding]:
    present = known.present_clients()
    if not present:
        return [warning("clients", "No MCP client was found.", f"Install one, then run `{solar()} mcp install`.")]
    return [_registration(client, installation.home) for client in present]


def _registration(client: Client, home: Home) -> Finding:
    check = f"client {client.name}"
    path = client.locate()
    install = f"`{solar()} mcp install --clients {client.name}`"
    try:
        entry = registration.installed(client)
    except (Uneditable, OSError) as error:
        return problem(check, f"{path}: {registration.explain(error)}", f"Correct that, then run {install}.")
    if entry is None or entries.is_foreign(entry):
        return warning(check, f"Solar is not in {path}.", f"Run {install}.")
    if not shutil.which(str(entry.get("command"))):
        return problem(check, f"The program that {path} names for Solar is not there.", f"Run {install}.")
    workspace = entries.workspace_of(entry)
    if workspace and "$" not in workspace and not os.path.isdir(workspace):
        return problem(check, f"{path} pins the workspace {workspace}, which is gone.", f"Run {install}.")
    if not entries.is_current(entry, home):
        return warning(check, f"{path} may start another Solar, or use another SOLAR_HOME.", f"Run {install}.")
    if entries.is_disabled(entry):
        return warning(check, f"Solar is switched off in {path}.", "Switch it on there.")
    pin = f", for the workspace {workspace}" if workspace else ""
    return ok(check, f"Solar is registered in {path}{pin}")
