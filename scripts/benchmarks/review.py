"""The console's pages for a large piece of work, each opened for the first time in a new console."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

from benchmarks.client import SOLAR, scratch
from benchmarks.console import signed_in
from benchmarks.goals import Goals

_FILES = 1000
_STEPS = 10_000
_GOAL_MS = 1000
_FUNCTION = 'def scale_{0}(value: int) -> str:\n    """Scale it."""\n    return f"{{value * {0}}} units"\n\n\n'
# This edits ten of the hundred lines in each file.
EDIT = "sed -i '/[02468]}/s/units/items/' *.py"
_ADD_LOCK_FILE = f"""seq -f 'package-%g = "{"0123456789abcdef" * 4}"' 6000 > a.toml"""


def measure(goals: Goals) -> None:
    with scratch() as environment:
        commit_files(environment)
        changed = run(
            environment, f"{EDIT}; {_ADD_LOCK_FILE}; git checkout module_0.py", "--provider=shell", "--worktree"
        )
        _install_busy_agent(environment)
        busy = run(environment, "Work", "--provider=claude")
        commit = changed["result"]["worktree"]["commit"]
        # Each page has to show these words, so that no error page is timed.
        pages = {
            "a diff of 1,000 files": (f"{changed['task_id']}/review", "1,000 files"),
            "a lock file of 500 kB": (f"{changed['task_id']}/file?path=a.toml&commit={commit}", "package-1999"),
            "a run of 10,000 steps": (busy["task_id"], f"pytest tests/test_{_STEPS - 1}.py"),
        }
        for name, (path, words) in pages.items():
            with signed_in(environment) as browser:
                started = time.perf_counter()
                page = browser.get(f"tasks/{path}")
                milliseconds = (time.perf_counter() - started) * 1000
            assert words in page.text, name
            goals.add(f"Console: {name}", "ms", milliseconds, "a second", _GOAL_MS, 1)


def commit_files(environment: dict[str, str]) -> None:
    workspace = Path(environment["SOLAR_WORKSPACE"])
    for number in range(_FILES):
        (workspace / f"module_{number}.py").write_text("".join(map(_FUNCTION.format, range(20))))
    identity = ("-c", "user.name=Bench", "-c", "user.email=bench@example.invalid")
    for arguments in (("init", "-q", "-b", "main"), ("add", "."), ("commit", "-qm", "Begin")):
        subprocess.run(["git", *identity, *arguments], cwd=workspace, env=environment, check=True)


def _install_busy_agent(environment: dict[str, str]) -> None:
    """Put a program in the place of `claude` that only prints the events of a long run."""
    events: list[dict[str, object]] = []
    for number in range(_STEPS):
        command = {"command": f"pytest tests/test_{number}.py"}
        call = {"type": "tool_use", "id": str(number), "name": "Bash", "input": command}
        output = {"type": "tool_result", "tool_use_id": str(number), "content": "...\n3 passed in 0.02s"}
        events.append(
            {"type": "assistant", "message": {"content": [{"type": "text", "text": f"Step {number}."}, call]}}
        )
        events.append({"type": "user", "message": {"content": [output]}})
    events.append({"type": "result", "is_error": False, "result": "Done.", "modelUsage": {}, "usage": {}})
    recording = Path(environment["HOME"], "events.jsonl")
    recording.write_text("".join(f"{json.dumps(event)}\n" for event in events))
    command_line = json.dumps(["/bin/sh", "-c", f"cat {recording}"])
    Path(environment["SOLAR_HOME"], "config.toml").write_text(f"[providers.claude]\ncommand = {command_line}\n")


def run(environment: dict[str, str], *arguments: str) -> Any:
    command = [SOLAR, "--json", "run", *arguments]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return json.loads(done.stdout)["data"]
