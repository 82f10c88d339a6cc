"""The worker's modes, and its exit status."""

import argparse
import logging
import sys

import msgspec
import uvloop

from shared.errors import Refusal
from shared.home import Home
from worker import foreground, supervisor, trials
from worker.duties import recovery
from worker.failure import innermost


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("mode", choices=("serve", "foreground", "recover", "try"))
    parser.add_argument("--drain-seconds", type=float, default=0)
    parser.add_argument("--echo", action="store_true")
    options = parser.parse_args()
    level = logging.INFO if options.mode == "serve" else logging.WARNING
    logging.basicConfig(level=level, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    status = 0
    try:
        home = Home.locate()
        if options.mode == "serve":
            uvloop.run(supervisor.serve(home, options.drain_seconds))
        elif options.mode == "foreground":
            uvloop.run(foreground.run(home, options.echo))
        elif options.mode == "try":
            sys.stdout.buffer.write(msgspec.json.encode(uvloop.run(trials.try_all(home))))
        else:
            uvloop.run(recovery.run_alone(home))
    except* Refusal as group:
        refusal = innermost(group)
        assert isinstance(refusal, Refusal)
        print(f"Error: {refusal}", file=sys.stderr)
        status = refusal.code.exit_status
    return status
