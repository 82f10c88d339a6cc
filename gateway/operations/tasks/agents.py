"""Checking the providers that a task names, and storing in it what the name of each ACP agent stands for."""

from msgspec.structs import replace

from gateway.calls.arguments import invalid
from gateway.calls.call import Call
from shared.installation.providers import RECORDS, SHELL
from shared.tasks.spec import Spec


def pin(spec: Spec, call: Call) -> Spec:
    entries = {}
    for setting, names in spec.named_providers.items():
        for name in names:
            if name in RECORDS:
                continue
            entry = call.config.acp_entry(name)
            if entry is None:
                choices = (*call.config.agents, SHELL) if setting == "provider" else call.config.agents
                raise invalid(f"arguments.{setting}", f"one of {', '.join(choices)}.")
            entries[name] = entry
    return replace(spec, acp_agents=tuple(entries.values()))
