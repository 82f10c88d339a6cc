"""A child's environment: an allow-list, so that no key or login reaches a run by accident."""

import os
import re

from shared.installation import secrets
from shared.installation.config import Config, ProviderConfig
from shared.installation.home import Home
from shared.installation.providers import ProviderName
from shared.installation.variables import CERTIFICATES, inherited
from shared.processes.process_tree import RUN_VARIABLE


def for_provider(name: ProviderName, config: Config, home: Home, run_id: str) -> dict[str, str]:
    """Return the variables that a provider would have outside the sandbox, in the user's own home."""
    variable = config.record(name).home_variable
    moved = {variable: os.environ[variable]} if variable and os.environ.get(variable) else {}
    return moved | for_run(run_id, config.provider(name), home)


def for_run(run_id: str, config: ProviderConfig, home: Home) -> dict[str, str]:
    environment = inherited()
    if config.pass_env:
        known = os.environ | secrets.read(home.secrets)
        environment |= {name: known[name] for name in config.pass_env if name in known}
    return environment | config.env | {RUN_VARIABLE: run_id}


def without_keys(environment: dict[str, str], config: ProviderConfig) -> dict[str, str]:
    """Return the environment for a command that a stranger may have written. All of `pass_env` counts as keys."""
    return {name: value for name, value in environment.items() if name not in config.pass_env and not is_key(name)}


def is_key(name: str) -> bool:
    """Return whether a variable may hold a key. The test is broad, as an owner's own endpoint may use any name."""
    return re.search("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|HEADERS", name, re.IGNORECASE) is not None


def certificate_paths(environment: dict[str, str]) -> list[str]:
    return [environment[name] for name in CERTIFICATES if environment.get(name, "").startswith("/")]
