"""The child process that carries out the task of `solar run`.

It takes as long to load its modules as the command does, and many of them are the same. So the command starts it
before loading anything else, and the two load side by side. This module must therefore import very little.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from shared.installation.invocation import worker_command

# The key under which the click context holds the process.
CONTEXT_KEY = "solar.runner"


@contextmanager
def started() -> Iterator[subprocess.Popen[bytes]]:
    """Start a runner, which waits for a claim on its standard input. If that closes first, it exits by itself."""
    # The pipe is unbuffered, because the suspend message must be sent before this process stops. The runner gets a
    # session of its own, so that Ctrl-C reaches only this process.
    with subprocess.Popen(
        worker_command("foreground"), stdin=subprocess.PIPE, bufsize=0, start_new_session=True
    ) as runner:
        yield runner
