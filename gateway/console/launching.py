"""Opening the console in the user's browser."""

import html
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def has_display() -> bool:
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


@contextmanager
def opened_in_browser(sign_in_url: str) -> Iterator[None]:
    """Send the browser to the link, if the desktop has a way to.

    Every user of a machine can read a command line, and the link signs in whoever follows it first. So the browser is
    given a private file that leads to the link. The file is removed when the block ends.
    """
    with tempfile.TemporaryDirectory(prefix="solar-console-") as folder:
        page = Path(folder, "open.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(sign_in_url)}">')
        opener = "open" if sys.platform == "darwin" else "xdg-open"
        quiet = subprocess.DEVNULL
        with suppress(OSError):
            # In a session of its own, a browser that this starts outlives the console's Ctrl-C.
            subprocess.Popen([opener, page], stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        yield
