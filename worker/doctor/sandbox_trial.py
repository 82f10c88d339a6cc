"""Probing the sandbox in full for `doctor`, with the remedy for whatever it lacks."""

from shared.base import ids
from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.machine import PLATFORM_SANDBOX
from shared.installation.provider_checks import SandboxTrial
from worker.base.scratch import Scratch
from worker.doctor import remedies
from worker.providers import provider_named
from worker.sandbox import SANDBOX, nesting, probe


async def run(home: Home, config: Config) -> SandboxTrial:
    name = await remedies.bubblewrap_version() if PLATFORM_SANDBOX == "bubblewrap" else PLATFORM_SANDBOX
    scratch = Scratch(home.run_scratch(ids.random_id()))
    try:
        problem, has_overlays = await probe.run_in_full(scratch)
        if problem is not None:
            return SandboxTrial(name=name, failure=remedies.for_no_sandbox(problem))
        trial = SandboxTrial(name=name, has_overlays=has_overlays)
        if SANDBOX.remaps and not has_overlays:
            trial.no_overlays = remedies.for_no_overlays(name)
        agents = config.installed_agents()
        nested_agents = [
            agent for agent in agents if provider_named(agent, config.acp_entry(agent)).reads_in_own_sandbox
        ]
        nesting_problem = await nesting.find_problem(scratch) if nested_agents else None
        if nesting_problem is not None:
            trial.no_nesting = remedies.for_no_nesting(nesting_problem, nested_agents)
        return trial
    finally:
        await scratch.remove()
