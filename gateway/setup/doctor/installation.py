"""Checks of Solar's own parts, and of its registrations."""

import os
import shutil
import sqlite3
from contextlib import suppress

import anyio

from gateway.operations.health import Component
from gateway.operations.spend.budget import OfAnyLedger
from gateway.operations.status import StatusOverview
from gateway.setup.clients import entries, known, registration
from gateway.setup.clients.known import Client
from gateway.setup.clients.syntax import Uneditable
from gateway.setup.doctor.findings import Finding, Installation, ok, problem, warning
from gateway.setup.service import control
from shared.base import money
from shared.base.clock import SECOND
from shared.installation import secrets as secrets_file
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.installation.variables import DATABASE_URL
from shared.records import workers
from shared.spend.remote import ledger_outbox
from shared.store import file_copies, file_format
from shared.store.embedded import explain

_TOLERATED_SKEW = 30 * SECOND


async def secrets(subject: Installation) -> list[Finding]:
    names = secrets_file.read(subject.home.secrets)
    return [ok("secrets", f"{subject.home.secrets} sets {', '.join(names)}")] if names else []


async def store(subject: Installation) -> list[Finding]:
    parts = await _components(subject)
    if not subject.home.is_shared and not await anyio.to_thread.run_sync(_is_intact, subject.home):
        return [problem("store", f"{subject.home.database} is damaged.", f"`{solar()} restore` puts a backup back.")]
    storage = parts["storage"]
    fix = f"Make room on that disk, and see that `{solar()} backup` works."
    found = [problem("store", storage.detail, fix) if storage.state == "problem" else ok("store", storage.detail)]
    fix = f"`{solar()} status` shows the tasks, and `task show ID` what each needs."
    troubled = [name for name in ("queue", "continuity", "machines") if name in parts and parts[name].state != "ok"]
    found += [warning(name, parts[name].detail, fix) for name in troubled]
    return found + (_sharing(subject) if subject.home.is_shared else [])


async def _components(subject: Installation) -> dict[str, Component]:
    return {part.component: part for part in (await subject.read("status", StatusOverview)).health.components}


def _sharing(subject: Installation) -> list[Finding]:
    found, secrets_path = [], subject.home.secrets
    if DATABASE_URL not in secrets_file.read(secrets_path):
        detail = f"{DATABASE_URL} is only in this environment, which an MCP client may not pass on."
        found.append(warning("database", detail, f"Put it in {secrets_path}, with mode 600."))
    if subject.home.has_embedded_data and not _was_moved(subject.home):
        detail = f"The tasks and limits in {subject.home.database} were not copied, and do not apply."
        found.append(warning("database", detail, f"Run `{solar()} copy-store`, or remove that file."))
    if (skew := abs(subject.store.skew())) > _TOLERATED_SKEW:
        detail = f"This machine's clock and PostgreSQL's differ by {skew // SECOND:,} s."
        found.append(warning("clock", detail, "Set both by NTP. Past 5 minutes, operation ids can be refused."))
    return found


def _was_moved(home: Home) -> bool:
    with suppress(sqlite3.Error), file_copies.connect(home.database) as connection:
        return file_format.stored(connection) == file_format.MOVED
    return False


def _is_intact(home: Home) -> bool:
    try:
        with file_copies.connect(home.database) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except sqlite3.Error as error:
        raise explain(error) from None


async def worker(subject: Installation) -> list[Finding]:
    service = await anyio.to_thread.run_sync(control.status, subject.home)
    on_record = await subject.store.read(workers.latest)
    parts = await _components(subject)
    part = parts["worker"]
    notes = " ".join(service.notes)
    if not service.worker_running:
        judge = problem if service.installed or part.state == "problem" else warning
        return [judge("worker", "None is running, so queued tasks wait.", notes or f"Run `{solar()} worker run`.")]
    # Until a new worker has published itself, the heartbeat on record is the last one's.
    is_starting = on_record is None or service.pid not in (None, on_record.pid)
    if part.state == "problem" and not is_starting:
        return [problem("worker", part.detail, "Stop that process, and start the worker again.")]
    how = f"as {service.name}" if service.running else "started by hand"
    detail = f"Solar {service.worker_version}, starting, {how}" if is_starting else f"{part.detail}, {how}"
    if service.worker_is_behind:
        found = [warning("worker", f"Solar {service.worker_version}, {how}", notes)]
    else:
        found = [warning("worker", detail, notes) if service.installed and notes else ok("worker", detail)]
    if "duties" in parts:
        found.append(problem("duties", parts["duties"].detail, "Correct that. The worker then goes on by itself."))
    return found


async def budget(subject: Installation) -> list[Finding]:
    if item := await subject.store.read(ledger_outbox.stuck):
        return [problem("budget", item.trouble, item.last_error or "")]
    found = await subject.read("budget_status", OfAnyLedger)
    left, limit = (money.in_words(money.nanodollars(usd)) for usd in (found.remaining_budget, found.budget_limit))
    name = found.project_name or found.project_id
    detail = f"project {name} has {left} left of {limit} {found.budget_period}, {found.budget_mode}"
    room = found.remaining_budget
    if found.sub_limit is not None:
        room = min(room, second := max(0, found.sub_limit - (found.sub_usage or 0)))
        detail += f"; {money.in_words(money.nanodollars(second))} of its {found.sub_period} limit is left"
    if room or found.budget_mode == "alert_only":
        return [ok("budget", detail)]
    return [warning("budget", detail, f"No agent starts until it resets, or `{solar()} budget set` raises it.")]


async def telegram(subject: Installation) -> list[Finding]:
    secrets_file.read(subject.home.secrets)  # A file that is refused is then told of once, and not here too.
    part = (await _components(subject))["telegram"]
    if part.state in ("ok", "idle"):
        return [ok("telegram", part.detail)]
    return [problem("telegram", part.detail, f"Correct that, or run `{solar()} telegram setup` again.")]


async def clients(subject: Installation) -> list[Finding]:
    found = [_registration(client, subject.home) for client in known.present()]
    return found or [warning("clients", "No MCP client was found.", f"Install one, then run `{solar()} mcp install`.")]


def _registration(client: Client, home: Home) -> Finding:
    check, path = f"client {client.name}", client.locate()
    install = f"`{solar()} mcp install --clients {client.name}`"
    try:
        entry = registration.installed(client)
    except (Uneditable, OSError) as error:
        return problem(check, f"{path}: {registration.explain(error)}", f"Correct that, then run {install}.")
    if entry is None or entries.is_foreign(entry):
        return warning(check, f"Solar is not in {path}.", f"Run {install}.")
    if not shutil.which(str(entry.get("command"))):
        return problem(check, f"The program that {path} names for Solar is not there.", f"Run {install}.")
    if (workspace := entries.workspace_of(entry)) and "$" not in workspace and not os.path.isdir(workspace):
        return problem(check, f"{path} pins the workspace {workspace}, which is gone.", f"Run {install}.")
    if not entries.is_current(entry, home):
        return warning(check, f"{path} may start another Solar, or use another SOLAR_HOME.", f"Run {install}.")
    if entries.is_disabled(entry):
        return warning(check, f"Solar is switched off in {path}.", "Switch it on there.")
    return ok(check, f"{path}, for the workspace {workspace}" if workspace else str(path))
