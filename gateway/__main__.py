"""The entry point of the `solar` command.

Clients start it as `python -I -m gateway`, which fixes the interpreter and ignores PYTHONPATH.
"""

import signal


def main() -> None:
    # This comes before every other import, so that Ctrl-C during one prints no traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from gateway.cli import main as cli

    cli.main()


if __name__ == "__main__":
    main()
