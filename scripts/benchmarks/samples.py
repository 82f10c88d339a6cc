"""A valid call of each operation, and the command that makes it."""

import secrets
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from benchmarks import history
from benchmarks.client import create, execute, wait
from benchmarks.installation import ADD_A_FILE, CHAT_ID, MANDATE, Installation
from shared.base import clock, ids
from shared.records import restores
from shared.spend.remote.routes import ROUTES
from shared.store import Tx

Arguments = dict[str, Any]

UNTIMED = (
    # It only refuses.
    "plan_preview",
    # Parts of others: of `approve ID`, of a check over HTTP, and of the console's pages.
    *("approval.show", "ledger.note_uncounted", "task.lookup", "task.runs", "task.tail"),
    *("budget.waits", "task.preview", "workspace.reach"),
)

_MODEL = {"provider": "openai", "model": "gpt-4o"}
_CHECK = _MODEL | {"estimated_input_tokens": 1000}
_SURFACE = dict.fromkeys(("provider", "client_shape", "mode", "surface", "rule_kind", "posture"), "other")


def _ref(task: Any) -> Arguments:
    return {"task_id": task["task_id"], "expected_row_version": task["row_version"]}


def _draft(site: Installation) -> Arguments:
    return _ref(site.client.data(create(provider="shell", queue=False)))


def _waiting(site: Installation) -> Arguments:
    return _ref(site.client.data(create(provider="shell")))


def _ended(site: Installation, script: str = "true") -> Arguments:
    return _ref(site.client.data(wait(site.client.queue(provider="shell", instructions=script))))


def _finished(site: Installation) -> Arguments:
    return {"task_id": _ended(site)["task_id"]}


def _hold(site: Installation) -> Arguments:
    return {"reservation_id": site.client.data(execute("budget_check", _CHECK))["reservation_id"]}


def _run(site: Installation) -> Arguments:
    return {"run": site.client.data(execute("list_agent_runs", {}))["runs"][0]["id"]}


def _proposal(site: Installation) -> Arguments:
    proposed = site.client.data(execute("async_execution.propose", {"global_capacity": 2}))
    return {name: proposed[name] for name in ("revision", "proposal_digest")}


def _allowed(site: Installation) -> Arguments:
    return _ref(site.client.queue(provider="shell", schedule={"cron": "@yearly"}))


def _made(site: Installation, operation: str, field: str) -> Arguments:
    """One field of what that operation's own sample answers."""
    return {field: site.send(ROUTES[operation], arguments(operation, site)).json()[field]}


def _in_a_repository(site: Installation) -> Arguments:
    subprocess.run(["git", "init", "--quiet", site.environment["SOLAR_WORKSPACE"]], env=site.environment, check=True)
    return {}


def _change(site: Installation, provider: str = "shell") -> Arguments:
    """A task that has added a file on its branch. The stand-in agent does the same as the script."""
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.invalid")
    _in_a_repository(site)
    commit = ["git", *identity, "commit", "--quiet", "--allow-empty", "--message=Go on"]
    subprocess.run(commit, cwd=site.environment["SOLAR_WORKSPACE"], env=site.environment, check=True)
    task = site.client.queue(provider=provider, instructions=ADD_A_FILE, worktree=True)
    site.client.result(task)
    return {"task_id": task["task_id"]}


def _contest(site: Installation) -> Any:
    _change(site)
    task = site.client.queue(rivals=["claude", "claude:haiku"])
    site.client.result(task)
    return task


def _trusted(site: Installation) -> Arguments:
    site.client.data(execute("workspace.trust", _in_a_repository(site)))
    return {}


def _secret(site: Installation) -> Arguments:
    return {"digest": secrets.token_hex(32)}


def _member(site: Installation) -> Arguments:
    site.join(email := f"{secrets.token_hex(4)}@example.com")
    return {"email": email}


def _stoppable(site: Installation) -> Arguments:
    site.client.data(execute("budget_check", _CHECK | {"agent_run_id": (run := ids.random_id())}))
    return {"run": run}


def _hold_request(site: Installation) -> Arguments:
    return {"wish": _MODEL | {"run_id": ids.random_id(), "name": "A run", "tags": {}, "nanodollars": 10**9}}


def _held_run(site: Installation, **more: object) -> Arguments:
    site.send(ROUTES["ledger.hold_run"], wished := _hold_request(site))
    return {"run_id": wished["wish"]["run_id"], **more}


def _unaccounted(site: Installation) -> Arguments:
    site.send(ROUTES["ledger.end_run"], held := _held_run(site, is_unaccounted=True))
    return {"run": held["run_id"]}


def _receipts(site: Installation) -> Arguments:
    facts = {"status": "success", "input_tokens": 900, "output_tokens": 90, "latency_ms": 1, "is_model_fallback": False}
    sender = {"timestamp": clock.to_datetime(clock.now()).isoformat(), "sdk_instance_id": "bench"}
    return {"events": [_MODEL | facts | sender | {"call_id": ids.random_id()} for _ in range(32)]}


def _stopped_mandate(site: Installation) -> Arguments:
    for _ in range(3):
        with suppress(RuntimeError):
            site.client.data(execute("action.run", {"skill": "exit", "action": "1"}))
    return {"name": MANDATE}


def _account_alert(site: Installation) -> Arguments:
    _made(site, "budget.account_alert.set", "enabled")
    return {"action": "pause"}


def _paused(site: Installation) -> Arguments:
    with closing(sqlite3.connect(history.store_of(site.environment), isolation_level=None)) as connection:
        # Dated at the epoch's start, since an id from before a restore starts no effect.
        restores.record_restore(tx := Tx(connection), (restores.latest(tx) or 0) + 1)
    return {}


# Each that needs something to act on makes that anew, before the clock starts.
_ARGUMENTS: dict[str, Arguments | Callable[[Installation], Arguments]] = {
    "action.run": {"skill": "exit", "action": "0"},
    "approval.deny": _waiting,
    "approval.grant": _waiting,
    "approval.revoke": _allowed,
    "async_execution.apply": _proposal,
    "async_execution.propose": {"global_capacity": 2},
    "budget.account_alert.change": _account_alert,
    "budget.account_alert.set": {"spend_threshold_usd": 1_000_000},
    "budget.rule.add": {"condition": {"type": "budget_threshold", "percent": 80}},
    "budget.rule.change": lambda site: _made(site, "budget.rule.add", "rule_key") | {"action": "pause"},
    "budget.set": {"limit_usd": 1_000_000},
    "budget.stop_run": _stoppable,
    "budget.withdraw_estimate": _unaccounted,
    "budget_check": _CHECK,
    "budget_check_batch": {"checks": [_CHECK] * 32},
    "budget_confirm": lambda site: _hold(site) | {"input_tokens": 900},
    "budget_release": _hold,
    "capability.search": {"query": "review a change"},
    "docs.read": {"id": "operation:task.create"},
    "docs.search": {"query": "consent"},
    "get_agent_run": _run,
    "key.create": _secret,
    "key.revoke": lambda site: _made(site, "key.create", "key_id"),
    "key.rotate": lambda site: _made(site, "key.create", "key_id") | _secret(site),
    "ledger.end_run": _held_run,
    "ledger.hold_run": _hold_request,
    "ledger.ingest": _receipts,
    "ledger.latest_alerts": {"rules": [{"rule_key": "budget_threshold-100"}]},
    "list_tag_values": {"key": "task"},
    "mandate.resume": _stopped_mandate,
    "prices.remove": lambda site: _made(site, "prices.set", "model") | {"provider": "openai"},
    "prices.set": {"provider": "openai", "model": "own", "input": 1, "output": 2},
    "record_call": _MODEL | {"input_tokens": 900},
    "report_untracked_surfaces": {"surfaces": [_SURFACE]},
    "resource.read": {"uri": "solar://health"},
    "resume": _paused,
    "simulate_costs": _MODEL,
    "task.approve": _draft,
    "task.archive": lambda site: _draft(site) | {"reason": "Done with."},
    "task.authorize_run": _waiting,
    "task.cancel": _waiting,
    "task.create": {"title": "A task", "instructions": "true", "provider": "shell"},
    "task.diff": _change,
    "task.discard": _change,
    "task.get": _finished,
    "task.land": _change,
    "task.rivals": lambda site: {"task_id": _contest(site)["task_id"]},
    "task.reply": lambda site: _change(site, "claude") | {"text": "More."},
    "task.plan": _draft,
    "task.requeue": lambda site: _ended(site, "false"),
    "task.return_to_draft": _waiting,
    "task.run_now": _allowed,
    "task.schedule": lambda site: _draft(site) | {"cron": "0 9 * * 1-5"},
    "task.update": lambda site: _draft(site) | {"title": "Another"},
    "task.wait": _finished,
    "workspace.revoke_trust": _trusted,
    "workspace.trust": _in_a_repository,
    "team.invite": lambda site: _secret(site) | {"email": "invited@example.com"},
    "team.remove": _member,
    "team.set_role": lambda site: _member(site) | {"role": "admin"},
    "telegram.send": {"chat_id": CHAT_ID, "text": "A message."},
}

# A command's words are filled in from its operation's arguments.
COMMANDS = {
    "approval.deny": "deny {task_id}",
    "approval.grant": "approve {task_id}",
    "approval.list": "--json approve",
    "approval.revoke": "revoke {task_id}",
    "approval.unspent": "approvals",
    "async_execution.get": "pool",
    "audit.list": "audit",
    "budget.account_alert.change": "budget account-alert pause",
    "budget.account_alert.set": "budget account-alert set 1000000",
    "budget.rule.add": "budget rule add budget-threshold --percent 80",
    "budget.rule.change": "budget rule pause {rule_key}",
    "budget.set": "budget set 1000000",
    "budget.stop_run": "budget stop-run {run}",
    "budget.withdraw_estimate": "budget withdraw-estimate {run}",
    "budget_check": "budget check --provider {provider} --model {model} --estimated-input-tokens 1000",
    "budget_confirm": "budget confirm --reservation-id {reservation_id} --input-tokens 900",
    "budget_release": "budget release --reservation-id {reservation_id}",
    "budget_status": "budget status",
    "get_account_alert": "budget account-alert",
    "get_costs": "costs",
    "inbox": "inbox",
    "key.create": "key create",
    "key.list": "key list",
    "key.revoke": "key revoke {key_id}",
    "key.rotate": "key rotate {key_id}",
    "list_agent_runs": "budget runs",
    "list_alert_events": "budget alerts",
    "list_budget_rules": "budget rule list",
    "list_priced_models": "prices search gpt",
    "list_projects": "budget projects",
    "list_team_invites": "team invites",
    "list_team_members": "team list",
    "mandate.list": "mandate list",
    "mandate.resume": "mandate resume {name}",
    "prices.list": "prices list",
    "prices.remove": "prices remove {model} --provider {provider}",
    "prices.set": "prices set {model} --provider {provider} --input 1 --output 2",
    "record_call": "budget record --provider {provider} --model {model} --input-tokens 900",
    "resume": "resume",
    "status": "status",
    "task.approve": "task approve {task_id}",
    "task.archive": "task archive {task_id} --reason Done.",
    "task.cancel": "task cancel {task_id}",
    "task.create": "task create true --provider shell",
    "task.diff": "task diff {task_id}",
    "task.discard": "task discard {task_id}",
    "task.get": "task show {task_id}",
    "task.land": "task land {task_id}",
    "task.outcomes": "costs --outcomes",
    "task.rivals": "task rivals {task_id}",
    "task.reply": "task reply {task_id} {text}",
    "task.list": "task list",
    "task.plan": "task plan {task_id}",
    "task.requeue": "task requeue {task_id}",
    "task.return_to_draft": "task return-to-draft {task_id}",
    "task.run": "run true --provider shell",
    "task.run_now": "task run-now {task_id}",
    "task.schedule": "task schedule {task_id} --cron @daily",
    "task.update": "task update {task_id} --title Another",
    "task.authorize_run": "task authorize-run {task_id}",
    "task.wait": "task wait {task_id}",
    "team.invite": "team invite {email}",
    "team.remove": "team remove {email}",
    "team.set_role": "team set-role {email} {role}",
    "workspace.revoke_trust": "trust --revoke",
    "workspace.trust": "trust",
}


def arguments(operation: str, site: Installation) -> Arguments:
    sample = _ARGUMENTS.get(operation, {})
    return sample(site) if callable(sample) else sample
