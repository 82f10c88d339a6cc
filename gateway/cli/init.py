"""`solar init`."""

from typing import Any

import click

from gateway.cli import fields, options, render
from gateway.cli.options import SolarCommand
from gateway.cli.session import run_standalone
from gateway.operations.fields import normalize_hosts
from gateway.operations.tasks.content import SpecFields
from gateway.setup.project.initialize import Initialized, initialize
from gateway.setup.project.proposals import Proposal
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.installation.invocation import solar
from shared.tasks.spec import RepositorySettings

_SETTINGS = ("setup", "check", "hosts")


@click.command(
    cls=SolarCommand, params=[option for option in fields.options_for(SpecFields) if option.name in _SETTINGS]
)
@options.dry_run_option
def init(dry_run: bool, **values: Any) -> None:
    """Work out how this project is set up and checked, try that once in the sandbox, and write .solar.toml.

    It goes by the project's files and its tools' own settings. Whatever you give here, or have in the file, stays.
    """
    if isinstance(values["hosts"], str):
        raise click.BadParameter("give names with commas between.", param_hint="--hosts")

    def work(home: Home) -> Initialized:
        hosts = normalize_hosts(tuple(values["hosts"] or ()))
        given = RepositorySettings(setup=values["setup"], check=values["check"], hosts=hosts)
        return options.run_async(initialize(options.workspace(), given, _announce, dry_run=dry_run))

    run_standalone(work, _show, _failure_of)


def _announce(proposal: Proposal) -> None:
    reach = f"It can reach {', '.join(proposal.hosts)}." if proposal.hosts else "It has no network."
    render.line(f"Trying the check in the sandbox, on the current commit. {reach}", to_stderr=True)


def _failure_of(outcome: Initialized) -> Refusal | None:
    return None if outcome.is_written or outcome.trial is None else Refusal(Code.TRIAL_FAILED)


def _show(outcome: Initialized) -> None:
    render.fields({"setup": outcome.setup, "check": outcome.check, "hosts": ", ".join(outcome.hosts)})
    lines = [outcome.trial.in_words()] if outcome.trial else []
    lines += outcome.notes
    failure = _failure_of(outcome)
    if failure:
        lines.append(f"Nothing was written. {failure.hint}")
    elif outcome.is_written:
        lines.append(f"It is in {outcome.path}. Next: `{solar()} trust`, then `{solar()} do TEXT`.")
    else:
        lines.append("Nothing was tried or written.")
    render.line("\n".join(lines))
