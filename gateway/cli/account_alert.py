"""`solar budget account-alert`: one alert on what all projects spend together."""

from typing import Any

import click

from gateway.cli import fields, render
from gateway.cli.options import SolarCommand, SolarGroup
from gateway.cli.session import CliSession, in_session
from gateway.operations.spend.account_alert import AccountAlertState
from gateway.operations.spend.limits import RuleChange


@click.group("account-alert", cls=SolarGroup, invoke_without_command=True)
@click.pass_context
def account_alert(context: click.Context) -> None:
    """Show or change the alert on what all projects together spend in a month."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@account_alert.command()
@in_session
async def show(session: CliSession) -> None:
    """Show the alert, and what this month has cost."""
    session.show(_show, await session.call("get_account_alert", AccountAlertState, with_last_fired=True))


@account_alert.command("set")
@click.argument("spend_threshold_usd", metavar="USD", type=fields.DOLLARS)
@in_session
async def set_alert(session: CliSession, /, **values: Any) -> None:
    """Alert once a month, when all projects together have spent this much."""
    session.show(_show, await session.call("budget.account_alert.set", AccountAlertState, **values))


def _change_command(action: str, summary: str) -> SolarCommand:
    @in_session
    async def change(session: CliSession, /, **values: Any) -> None:
        state = await session.call("budget.account_alert.change", AccountAlertState, action=action, **values)
        session.show(_show, state)

    snooze_options = fields.options_for(RuleChange, without=("action",)) if action == "snooze" else []
    return SolarCommand(action, callback=change, params=snooze_options, help=summary)


for _action, _summary in (
    ("remove", "Remove the alert."),
    ("pause", "Turn the alert off until it is resumed."),
    ("resume", "Turn a paused alert on again."),
    ("snooze", "Mute the alert for a while."),
    ("unsnooze", "End a snooze."),
):
    account_alert.add_command(_change_command(_action, _summary))


def _show(state: AccountAlertState) -> None:
    alert = "not set"
    if state.spend_threshold_usd is not None:
        alert = f"at {render.usd(state.spend_threshold_usd)} a month, {'on' if state.enabled else 'paused'}"
    render.fields(
        {
            "alert": alert,
            "spent this month": render.usd(state.spent_usd),
            "snoozed until": state.snoozed_until,
            "last fired": state.last_fired.emitted_at if state.last_fired else None,
        }
    )
