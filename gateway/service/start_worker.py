"""Starting the worker. A service runs this module, which adds the secret variables that a unit must not hold."""

import os
import sys

from gateway.service import secret_variables
from shared.base.errors import Refusal
from shared.installation.home import Home
from shared.installation.invocation import worker_command

DRAIN_SECONDS = 20


def main() -> None:
    try:
        environment = os.environ | secret_variables.read(Home.locate())
    except Refusal as refusal:
        sys.exit(f"Error: {refusal}")
    # The worker replaces this process, so that the service manager can signal it and see its exit status.
    os.execve(sys.executable, worker_command("serve", *sys.argv[1:]), environment)


if __name__ == "__main__":
    main()
