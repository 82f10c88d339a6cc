"""The operating system's confinement of a whole agent CLI: bubblewrap on Linux, Seatbelt on macOS."""

from shared.installation.machine import PLATFORM_SANDBOX
from worker.sandbox.bubblewrap import Bubblewrap
from worker.sandbox.seatbelt import Seatbelt
from worker.sandbox.view import Mount, MountAccess, Sandbox, SandboxView

__all__ = ["SANDBOX", "Mount", "MountAccess", "Sandbox", "SandboxView"]

SANDBOX: Sandbox = Seatbelt() if PLATFORM_SANDBOX == "seatbelt" else Bubblewrap()
