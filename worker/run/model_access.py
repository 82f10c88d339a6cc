"""Asking a provider how it reaches its model for this user."""

import anyio

from shared.installation.config import Config
from shared.installation.home import Home
from shared.installation.providers import ProviderName
from worker.logins.access import ModelAccess
from worker.providers import provider_named
from worker.run import environment


async def find(name: ProviderName, config: Config, home: Home) -> ModelAccess:
    variables = environment.for_provider(name, config, home, run_id="")
    provider = provider_named(name, config.acp_entry(name))
    return await anyio.to_thread.run_sync(provider.find_access, variables, config.provider(name))
