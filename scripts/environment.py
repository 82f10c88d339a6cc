"""Install this checkout into `.venv`, with nothing but the standard library."""

import fcntl
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def install(extras: str) -> None:
    print(f"Setting up {VENV} ...", flush=True)
    # A virtual environment names its own path in every script, so one that has moved is made anew.
    origin = VENV / "origin"
    if not (PYTHON.exists() and origin.exists() and origin.read_text() == str(ROOT)):
        venv.create(VENV, clear=True, symlinks=True, with_pip=True)
        origin.write_text(str(ROOT))
    project = f".[{extras}]" if extras else "."
    pip = ["pip", "install", "--quiet", "--disable-pip-version-check", "-c", "constraints.txt", "-e", project]
    for module in (pip, ["compileall", "-q", "gateway", "shared", "worker"]):
        subprocess.run([PYTHON, "-I", "-m", *module], cwd=ROOT, check=True)


def main(stamp: Path, wanted: str, extras: str) -> None:
    # Several clients may start Solar at once: one installs, and the others find the stamp.
    with (ROOT / ".venv.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted):
            install(extras)
            stamp.write_text(wanted)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
    except subprocess.CalledProcessError:
        sys.exit("Set-up failed; see above. It needs PyPI, and on Debian or Ubuntu the python3-venv package.")
