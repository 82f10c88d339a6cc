"""`solar serve`."""

import click

from gateway.cli import options
from gateway.cli.options import SolarCommand
from shared.installation.home import Home
from shared.spend.remote import is_loopback

_FILE = click.Path(exists=True, dir_okay=False)


@click.command(cls=SolarCommand)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 takes any free one.")
@click.option("--tls-cert", type=_FILE, help="Serve https, with this certificate chain in PEM.")
@click.option("--tls-key", type=_FILE, help="Its private key, unless that is in the same file.")
@click.option("--behind-proxy", is_flag=True, help="Allow plain http beyond loopback: a proxy in front does the TLS.")
def serve(host: str, port: int, tls_cert: str | None, tls_key: str | None, behind_proxy: bool) -> None:
    """Serve this ledger to a team, and print its URL. `key create` and `team invite` let others in."""
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key goes with --tls-cert.")
    if not (is_loopback(host) or tls_cert or behind_proxy):
        raise click.UsageError("Keys would cross the network in the clear. Give --tls-cert, or --behind-proxy.")
    from gateway.server import listener

    options.log_to_stderr()
    place = listener.ListenAddress(host, port, tls_cert, tls_key)
    options.run_async(listener.serve(Home.locate(), place, click.echo))
