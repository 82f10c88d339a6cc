"""The operating system's confinement of a whole agent CLI: bubblewrap on Linux, Seatbelt on macOS."""

from shared.workers import PLATFORM_SANDBOX
from worker.sandbox.bubblewrap import Bubblewrap
from worker.sandbox.seatbelt import Seatbelt
from worker.sandbox.view import Access, Mount, Sandbox, View

__all__ = ["SANDBOX", "Access", "Mount", "Sandbox", "View"]

SANDBOX: Sandbox = Seatbelt() if PLATFORM_SANDBOX == "seatbelt" else Bubblewrap()
