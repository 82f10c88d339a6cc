"""Checking the providers that a task names, and storing in it what the name of each ACP agent stands for."""

from msgspec.structs import replace

from gateway.calls.arguments import invalid
from gateway.calls.call import Call
from shared.installation.providers import RECORDS, SHELL
from shared.tasks import risk
from shared.tasks.spec import Spec


def pin(spec: Spec, call: Call) -> Spec:
    entries = []
    for name in dict.fromkeys(risk.providers_of(spec)):
        if name in RECORDS:
            continue
        entry = call.config.acp_entry(name)
        if entry is None:
            raise invalid("arguments.provider", f"one of {', '.join((*call.config.agents, SHELL))}.")
        entries.append(entry)
    return replace(spec, acp_agents=tuple(entries))
