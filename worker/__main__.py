"""`python -I -m worker`: how the `solar` command starts the worker. It is not meant to be typed."""

import signal
import sys

# Until the worker installs its own handler, Ctrl-C ends the process with no traceback. That is safe, because the worker
# may crash at any point, and there is no run to drain yet.
signal.signal(signal.SIGINT, signal.SIG_DFL)

from worker.main import main  # noqa: E402

sys.exit(main())
