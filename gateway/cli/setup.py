"""`solar setup`."""

from functools import partial

import click

from gateway.calls.envelope import Error
from gateway.cli import doctor, options, render, session
from gateway.cli.clients import RegistrationChanges, clients_option, pinned_workspace
from gateway.cli.nesting import refuse_in_a_run
from gateway.cli.options import SolarCommand
from gateway.setup.clients import known, registration
from gateway.setup.clients.known import Client
from gateway.setup.doctor import server
from gateway.setup.doctor.checks import DoctorReport
from gateway.setup.service import control, wording
from shared.base.errors import Code, Refusal
from shared.installation.config import ConfigFile
from shared.installation.home import Home


class Setup(RegistrationChanges):
    # One of these two.
    service: control.ServiceChange | None = None
    service_error: Error | None = None
    # A dry run has none.
    doctor: DoctorReport | None = None

    def refusal(self) -> Refusal | None:
        # Where there is no manager, there is nothing that a second try could do better.
        if (error := self.service_error) and error.code != str(Code.SERVICE_MANAGER_UNAVAILABLE):
            return error.refusal
        return super().refusal() or (doctor.refusal(self.doctor) if self.doctor else None)

    def show(self) -> None:
        super().show()
        render.line()
        if self.service:
            render.write(wording.installed(self.service, Home.locate()))
        if self.service_error:
            render.line(f"No worker service was installed. {self.service_error.message} {self.service_error.hint}")
        if self.doctor:
            render.line()
            doctor.show(self.doctor)


@click.command(cls=SolarCommand)
@clients_option
@options.dry_run
def setup(clients: list[Client] | None, dry_run: bool) -> None:
    """Register Solar with the clients it finds, install the worker's service, and run `doctor --mcp`.

    It is safe to repeat: what is already right is left as it is.
    """

    def context(home: Home) -> Setup:
        ConfigFile(home.config).current()
        workspace = pinned_workspace()
        if not dry_run:
            refuse_in_a_run(home, needs_store=True)
        register = partial(registration.install, home=home, workspace=workspace, dry_run=dry_run, keep_choices=True)
        done = Setup(dry_run, [register(client) for client in clients or known.present()])
        try:
            done.service = control.install(home, dry_run=dry_run)
        except Refusal as refusal:
            done.service_error = Error.of(refusal)
        if not dry_run:
            done.doctor = doctor.examine(home, server.mcp)
        return done

    session.answer(context, Setup.show, Setup.refusal)
