"""A real worker in which chosen functions raise an exception that nothing expects.

    faults = Faults(solar)
    faults.worker("worker.duties.timers:Timers.run_once", "worker.run.launch:add_agent")
    faults.arm("worker.run.launch:add_agent", times=1)

A target is `module:attribute`, and is replaced there, so name a function as its caller looks it up. It works as usual
until it is armed, and can be armed and disarmed while the worker runs. One worker can so serve many cases in turn.

This file is also the program that starts such a worker. It talks to the test through files.
"""

import functools
import inspect
import json
import pkgutil
import runpy
import sys
import time
from pathlib import Path


class InjectedFault(Exception):
    pass


class Faults:
    def __init__(self, solar):
        self._solar = solar
        self._folder = solar.root / "faults"
        self._folder.mkdir(exist_ok=True)

    def worker(self, *targets, drain_seconds=20, **options):
        """Start a worker in which these can be armed, and wait until it is ready."""
        arguments = ("-I", __file__, self._folder, ",".join(targets), "serve", f"--drain-seconds={drain_seconds}")
        return self._solar.start_worker(*arguments, program=sys.executable, **options)

    def arm(self, target, *, times=None, after=False, matching=""):
        """Make it raise, `times` times or until it is disarmed.

        With `after`, it does its work first. With `matching`, only a call that has that text in the `repr` of its
        arguments raises, such as a task's id.
        """
        (self._folder / f"{target}.raised").unlink(missing_ok=True)
        draft = self._folder / "draft"
        draft.write_text(json.dumps({"times": times, "after": after, "matching": matching}))
        draft.replace(self._folder / target)

    def disarm(self, target):
        (self._folder / target).unlink()

    def raised(self, target):
        """The monotonic times at which it has raised since it was armed."""
        return _raised(self._folder, target)


def _raised(folder, target):
    record = folder / f"{target}.raised"
    return [float(line) for line in record.read_text().split()] if record.exists() else []


def _inject(folder, target):
    def raise_if_armed(arguments, *, after):
        try:
            armed = json.loads((folder / target).read_text())
        except FileNotFoundError:
            return
        is_spent = len(_raised(folder, target)) == armed["times"]
        if armed["after"] == after and not is_spent and (not armed["matching"] or armed["matching"] in repr(arguments)):
            with (folder / f"{target}.raised").open("a") as record:
                record.write(f"{time.monotonic()}\n")
            raise InjectedFault(target)

    module, _, path = target.partition(":")
    holder_path, _, name = path.rpartition(".")
    holder = pkgutil.resolve_name(f"{module}:{holder_path}")
    original = getattr(holder, name)

    def plain(*arguments, **keywords):
        raise_if_armed((arguments, keywords), after=False)
        result = original(*arguments, **keywords)
        raise_if_armed((arguments, keywords), after=True)
        return result

    async def awaited(*arguments, **keywords):
        raise_if_armed((arguments, keywords), after=False)
        result = await original(*arguments, **keywords)
        raise_if_armed((arguments, keywords), after=True)
        return result

    faulty = functools.wraps(original)(awaited if inspect.iscoroutinefunction(original) else plain)
    is_unbound = isinstance(inspect.getattr_static(holder, name), staticmethod | classmethod)
    setattr(holder, name, staticmethod(faulty) if is_unbound else faulty)


if __name__ == "__main__":
    folder, targets = Path(sys.argv.pop(1)), sys.argv.pop(1)
    for target in targets.split(","):
        _inject(folder, target)
    runpy.run_module("worker", run_name="__main__")
