"""Checking the providers that a task names, and storing in it what the name of each ACP agent stands for."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gateway.calls.arguments import invalid
from gateway.calls.call import Call
from shared.installation.providers import RECORDS, SHELL, ProviderName
from shared.records import workers
from shared.store import Store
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
                raise invalid(
                    f"arguments.{setting}", f"one of {', '.join(choices)}, or an ACP agent that you add to config.toml."
                )
            entries[name] = entry
    return replace(spec, acp_agents=tuple(entries.values()))


async def installed(store: Store, names: Iterable[ProviderName], call: Call) -> Iterator[ProviderName]:
    """Return those of the agents that are installed. Each is looked for only when it is asked for."""
    # A desktop client may start its gateway with a bare PATH, so the agents that the worker found count too.
    worker = await store.read_inline(workers.latest)
    return (name for name in names if (worker and name in worker.machine.agents) or call.config.command(name))
