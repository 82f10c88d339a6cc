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


class SetupResult(RegistrationChanges):
    # Exactly one of `service` and `service_error` is set.
    service: control.ServiceChange | None = None
    service_error: Error | None = None
    # A dry run does not run the doctor.
    doctor: DoctorReport | None = None

    def refusal(self) -> Refusal | None:
        error = self.service_error
        # A machine with no service manager is not a failure, because a second try could do no better.
        if error and error.code != str(Code.SERVICE_MANAGER_UNAVAILABLE):
            return error.refusal
        registration_refusal = super().refusal()
        if registration_refusal:
            return registration_refusal
        return doctor.refusal_for(self.doctor) if self.doctor else None

    def show(self) -> None:
        super().show()
        render.line()
        if self.service:
            render.write(wording.describe_install(self.service, Home.locate()))
        if self.service_error:
            render.line(f"No worker service was installed. {self.service_error.message} {self.service_error.hint}")
        if self.doctor:
            render.line()
            doctor.show_report(self.doctor)


@click.command(cls=SolarCommand)
@clients_option
@options.dry_run_option
def setup(clients: list[Client] | None, dry_run: bool) -> None:
    """Register Solar with the clients it finds, install the worker's service, and run `doctor --mcp --rehearse`.

    It is safe to repeat: what is already right is left as it is.
    """

    def work(home: Home) -> SetupResult:
        ConfigFile(home.config).current()  # A mistake in the settings is refused before anything changes.
        workspace = pinned_workspace()
        if not dry_run:
            refuse_in_a_run(home, needs_store=True)
        register = partial(registration.install, home=home, workspace=workspace, dry_run=dry_run, keep_choices=True)
        result = SetupResult(dry_run, [register(client) for client in clients or known.present_clients()])
        try:
            result.service = control.install(home, dry_run=dry_run)
        except Refusal as refusal:
            result.service_error = Error.from_refusal(refusal)
        if not dry_run:
            result.doctor = doctor.examine(home, server.mcp, rehearse=True, is_strict=False)
        return result

    session.run_standalone(work, SetupResult.show, SetupResult.refusal)
