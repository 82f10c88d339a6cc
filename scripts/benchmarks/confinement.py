"""What a private copy and the sandbox add to a run, beside making the same place by hand."""

import shutil
import subprocess
import time
from datetime import datetime
from pathlib import Path

from benchmarks import peers
from benchmarks.client import ERAS, SOLAR, Client, connect, scratch, worker
from benchmarks.goals import Goals

# It answers with the time at which it started. In a worktree, it also edits a file.
_AGENT = """#!/bin/sh
now=$(date +%s.%N); test -e node_modules/0/0.js || exit 1
{ echo edited >>src/0/0.js; } 2>/dev/null
echo '{"type": "result", "is_error": false, "result": "'$now'", "modelUsage": {}}'
"""
_SRT = "@anthropic-ai/sandbox-runtime@0.0.78"
_RUNS = 3
# The goals are set for the second size. Each has ten times as many files in node_modules as it tracks.
_TRACKED_FILES = (500, 5_000)
_GOALS_AT = 5_000


def measure(goals: Goals) -> None:
    for files in _TRACKED_FILES:
        with scratch() as environment:
            furnish(environment, files)
            with worker(environment), connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _):
                claim_to_start(client, ask={})  # A worker loads the prices at its first run.
                for number in range(_RUNS):
                    _compare(goals, client, environment, files, number)


def _compare(goals: Goals, client: Client, environment: dict[str, str], files: int, number: int) -> None:
    def add(work: str, ours: float, peer: str, theirs: float, goal: float) -> None:
        goals.add(f"{work}, {files:,} files", "ms", ours, peer, theirs, goal if files == _GOALS_AT else None)

    by_hand = f"{environment['HOME']}/by-hand-{number}"
    checkout = _milliseconds(environment, "git", "worktree", "add", "--quiet", by_hand)
    copied = checkout + _milliseconds(environment, "cp", "-a", "node_modules", by_hand)
    start = claim_to_start(client, worktree=True)
    add("Claim to the agent's start, worktree", start, "git worktree add, cp -a", copied, 1 / 10)
    whole = _milliseconds(environment, SOLAR, "run", "Edit.", "--provider=claude", "--worktree")
    add("A whole solar run --worktree", whole, "those and srt", copied + srt(environment), 1 / 3)
    add("Claim to the agent's start, ask", claim_to_start(client, ask={}), "git worktree add", checkout, 1.5)


def furnish(environment: dict[str, str], files: int) -> None:
    home, workspace = Path(environment["HOME"]), Path(environment["SOLAR_WORKSPACE"])
    contents = {
        home / "bin" / "claude": _AGENT,
        home / ".claude" / ".credentials.json": '{"claudeAiOauth": {"accessToken": "a", "refreshToken": "r"}}',
        home / ".gitconfig": "[user]\nname = Bench\nemail = bench@example.invalid\n",
        workspace / ".gitignore": "node_modules\n.env\n",
        workspace / ".env": "KEY=made-up\n",
    }
    for folder, count in (("src", files), ("node_modules", 10 * files)):
        contents |= {workspace / folder / f"{n // 25}/{n % 25}.js": f"// {n}\n" * 100 for n in range(count)}
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    (home / "bin" / "claude").chmod(0o755)
    environment["PATH"] = f"{home}/bin:{environment['PATH']}"
    # Packed, as in a clone.
    for command in ("init --quiet", "add .", "-c gc.auto=0 commit --quiet --message=First", "gc --quiet"):
        _milliseconds(environment, "git", *command.split())
    time.sleep(1)
    _milliseconds(environment, "git", "status")  # Git reads again any file that is as new as its index.


def _milliseconds(environment: dict[str, str], *command: str) -> float:
    subprocess.run(["sync"], check=True)  # So that nobody is timed while the last one's files are written out.
    started = time.perf_counter()
    subprocess.run(command, cwd=environment["SOLAR_WORKSPACE"], env=environment, capture_output=True, check=True)
    return (time.perf_counter() - started) * 1000


def srt(environment: dict[str, str]) -> float:
    """It needs a loopback for its proxy, and gets no other network."""
    node = Path(shutil.which("node") or "node").parent
    script = 'ip link set lo up; before=$(date +%s%N); "$0" true && echo $(($(date +%s%N) - before))'
    command = ["env", f"PATH={node}:/usr/bin:/bin:/usr/sbin", "sh", "-c", script, peers.node_program(_SRT, "srt")]
    with peers.start(command, environment["HOME"], stdout=subprocess.PIPE) as process:
        return int(process.communicate()[0]) / 1e6


def claim_to_start(client: Client, **fields: object) -> float:
    subprocess.run(["sync"], check=True)
    result = client.result(client.queue(provider="claude", **fields))
    return (float(result["text"]) - datetime.fromisoformat(result["started_at"]).timestamp()) * 1000
