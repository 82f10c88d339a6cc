"""What the seal adds to a run's start and to each call, beside sandbox-runtime and LiteLLM's proxy."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from benchmarks import confinement, peers
from benchmarks.client import ERAS, SOLAR, Client, connect, scratch, worker
from benchmarks.goals import Goals

_LITELLM = "litellm[proxy]==1.108.0"
_HERE = Path(__file__).parent
_MODEL_PORT, _LITELLM_PORT = 8099, 4000
_KEY = "sk-made-up-0123456789abcdef"
_STARTED_AGENT = """#!/bin/sh
echo '{"type": "result", "is_error": false, "result": "'$(date +%s.%N)'", "modelUsage": {}}'
"""
# The goal is set for the first size.
_REQUEST_BYTES = (50_000, 1_000_000)
_CALLS = 40
_SHORT_REPLY, _LONG_REPLY, _HUGE_REPLY = 20, 2000, 2_000_000


def measure(goals: Goals) -> None:
    _compare_starts(goals)
    with ExitStack() as stack:
        environment = stack.enter_context(scratch())
        inside = stack.enter_context(model(environment))
        _start_litellm(stack, inside, environment)
        furnish(environment, f"#!/usr/bin/python3\n{(_HERE / 'timed_agent.py').read_text()}")
        # The run is under a hard limit, so each of its calls is checked against the ledger.
        subprocess.run([SOLAR, "budget", "set", "1000"], env=environment, check=True, capture_output=True)
        process = psutil.Process(stack.enter_context(worker(environment, inside)).pid)
        client, _ = stack.enter_context(connect([SOLAR, "mcp"], environment, ERAS[-1]))

        def added(request_bytes: int, reply_events: int, figure: int) -> tuple[float, float]:
            prompt = f"{request_bytes} {_CALLS} {reply_events}"
            direct, theirs = (_times(inside, port, prompt)[figure] for port in (_MODEL_PORT, _LITELLM_PORT))
            return _sealed_times(client, prompt)[figure] - direct, theirs - direct

        for size in _REQUEST_BYTES:
            ours, theirs = added(size, _SHORT_REPLY, 0)
            goal = 1 / 4 if size == _REQUEST_BYTES[0] else None
            goals.add(f"Added before the first byte, {size // 1000:,} kB request", "ms", ours, "LiteLLM", theirs, goal)
        ours, theirs = added(_REQUEST_BYTES[0], _LONG_REPLY, 1)
        goals.add(f"Added to a whole reply of {_LONG_REPLY:,} events", "ms", ours, "LiteLLM", theirs)
        before = _peak_megabytes(process)
        _sealed_times(client, f"{_REQUEST_BYTES[0]} 1 {_HUGE_REPLY}")
        goals.add(
            "Worker's peak memory, 250 MB reply", "MB", _peak_megabytes(process), "250 kB reply", before, margin=10
        )


@contextmanager
def model(environment: dict[str, str]) -> Iterator[list[str]]:
    """Start the instant model in a network of its own, and yield the prefix that runs a command there."""
    with peers.own_network([sys.executable, str(_HERE / "instant_model.py"), str(_MODEL_PORT)], environment) as started:
        yield started[1]


def _compare_starts(goals: Goals) -> None:
    """The time is from the claim, so it includes the probe, the private home and an empty copy."""
    with scratch() as environment:
        furnish(environment, _STARTED_AGENT)
        with worker(environment), connect([SOLAR, "mcp"], environment, ERAS[-1]) as (client, _):
            confinement.claim_to_start(client, ask={})  # A worker loads the prices at its first run.
            for _ in range(5):
                ours = confinement.claim_to_start(client, ask={})
                goals.add("Claim to a sealed agent's start", "ms", ours, "srt", confinement.srt(environment), 1 / 5)


def furnish(environment: dict[str, str], agent: str) -> None:
    program = Path(environment["HOME"], "bin", "claude")
    program.parent.mkdir()
    program.write_text(agent)
    program.chmod(0o755)
    environment["PATH"] = f"{program.parent}:{environment['PATH']}"
    Path(environment["SOLAR_HOME"]).mkdir()
    variables = f'ANTHROPIC_API_KEY = "{_KEY}", ANTHROPIC_BASE_URL = "http://127.0.0.1:{_MODEL_PORT}"'
    Path(environment["SOLAR_HOME"], "config.toml").write_text(f"[providers.claude]\nenv = {{ {variables} }}")


def _start_litellm(stack: ExitStack, inside: list[str], environment: dict[str, str]) -> None:
    """It has no database, so it checks no budget. JSON is also YAML."""
    upstream = {"model": "anthropic/claude-sonnet-4-5", "api_base": f"http://127.0.0.1:{_MODEL_PORT}", "api_key": _KEY}
    config = Path(environment["HOME"], "litellm.yaml")
    models = [{"model_name": "claude-sonnet-4-5", "litellm_params": upstream}]
    config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": _KEY}}))
    program = Path(peers.python(_LITELLM)).with_name("litellm")
    command = [*inside, program, f"--config={config}", "--host=127.0.0.1", f"--port={_LITELLM_PORT}"]
    variables = environment | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    log = config.with_suffix(".log")
    output = stack.enter_context(log.open("w"))
    process = stack.enter_context(
        subprocess.Popen(command, env=variables, cwd=config.parent, stdout=output, stderr=output)
    )
    stack.callback(process.terminate)
    while "Uvicorn running" not in log.read_text():
        if process.poll() is not None:
            raise RuntimeError(log.read_text())
        time.sleep(0.1)


def _times(inside: list[str], port: int, prompt: str) -> list[float]:
    variables = {"ANTHROPIC_API_KEY": _KEY, "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}
    command = [shutil.which(inside[0]) or inside[0], *inside[1:], "/usr/bin/python3", _HERE / "timed_agent.py"]
    printed = subprocess.check_output(command, input=prompt.encode(), env=variables)
    return [*map(float, json.loads(printed)["result"].split())]


def _sealed_times(client: Client, prompt: str) -> list[float]:
    return [*map(float, client.result(client.queue(provider="claude", ask={}, instructions=prompt))["text"].split())]


def _peak_megabytes(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1000
