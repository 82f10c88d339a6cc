"""The worker's entry point: it runs the mode that the command line names, and returns the exit status."""

import argparse
import gc
import logging
import os
import signal
import sys

import msgspec

from shared.base.concurrency import run_on_uvloop
from shared.base.errors import Refusal
from shared.installation.home import Home
from worker.base.failure import unwrap_group

_MODES = ("serve", "foreground", "recover", "try", "rehearse", "check", "cleanup", "remove-copies", "notify")


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=_MODES)
    parser.add_argument("--drain-seconds", type=float, default=0)
    parser.add_argument("--repository")
    parser.add_argument("--no-refresh", action="store_true")
    # A running worker passes this option to the version that is to replace it, so every later version must accept it.
    parser.add_argument("--check", action="store_true")
    options = parser.parse_args()
    level = logging.INFO if options.mode == "serve" else logging.WARNING
    logging.basicConfig(level=level, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    status = 0
    try:
        _run(options, Home.locate())
    except* Refusal as group:
        refusal = unwrap_group(group)
        assert isinstance(refusal, Refusal)
        print(f"Error: {refusal}", file=sys.stderr)
        status = refusal.code.exit_status
    return status


def _run(options: argparse.Namespace, home: Home) -> None:
    """Run the chosen mode. The imports are lazy, so that each mode loads only its own modules."""
    if options.mode == "serve":
        _serve(options, home)
    elif options.mode == "foreground":
        # A person waits for this process, so it collects garbage rarely: its imports make many objects and free few.
        # The freeze below skips the collection at exit.
        gc.set_threshold(200_000)
        from worker import foreground

        run_on_uvloop(foreground.run(home))
        gc.freeze()
    elif options.mode == "try":
        from worker.doctor import provider_trials

        trials = run_on_uvloop(provider_trials.try_all(home, options.repository, may_refresh=not options.no_refresh))
        sys.stdout.buffer.write(msgspec.json.encode(trials))
    elif options.mode == "rehearse":
        from worker.doctor import rehearsal

        sys.stdout.buffer.write(msgspec.json.encode(run_on_uvloop(rehearsal.run_alone(home))))
    elif options.mode == "check":
        from worker import lone_check

        run_on_uvloop(lone_check.run(home))
    elif options.mode == "cleanup":
        from worker.duties import cleanup

        run_on_uvloop(cleanup.run_alone(home))
    elif options.mode == "remove-copies":
        from worker import copy_removal

        sys.stdout.buffer.write(msgspec.json.encode(run_on_uvloop(copy_removal.remove_all(home))))
    elif options.mode == "notify":
        from worker.notices import trial

        sys.stdout.buffer.write(msgspec.json.encode(run_on_uvloop(trial.try_every_channel(home))))
    else:
        from worker.duties import recovery

        run_on_uvloop(recovery.run_alone(home))


def _serve(options: argparse.Namespace, home: Home) -> None:
    from worker.lifecycle.installed_files import InstalledFiles

    # The files are recorded before most of them are imported, so that an upgrade during the start is noticed too.
    installed = InstalledFiles()

    from worker import supervisor
    from worker.duties import upgrade

    # Under `stty tostop`, a line of the log would suspend a worker in the background, and leave its runs going.
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    if options.check:
        run_on_uvloop(supervisor.check(home))
        return
    must_restart = run_on_uvloop(supervisor.serve(home, options.drain_seconds, installed))
    if must_restart:
        # The new version replaces this process, so that a service manager or a shell still sees the same job.
        os.execv(sys.executable, upgrade.own_command())
