"""A child's environment: an allow-list, so that no key or login reaches a run by accident."""

import os
import re

from shared.installation import secrets
from shared.installation.config import ProviderConfig
from shared.installation.home import Home
from shared.installation.variables import CERTIFICATES, inherited
from shared.processes.process_tree import RUN_VARIABLE


def for_run(run_id: str, settings: ProviderConfig, home: Home) -> dict[str, str]:
    environment = inherited()
    if settings.pass_env:
        known = os.environ | secrets.read(home.secrets)
        environment |= {name: known[name] for name in settings.pass_env if name in known}
    return environment | settings.env | {RUN_VARIABLE: run_id}


def without_keys(environment: dict[str, str], settings: ProviderConfig) -> dict[str, str]:
    """For a command that may be a stranger's. Whatever the owner passes from the secrets file is taken for a key."""
    return {name: value for name, value in environment.items() if name not in settings.pass_env and not is_key(name)}


def is_key(name: str) -> bool:
    """The owner may name a key as they like, since an endpoint of their own may."""
    return re.search("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL|HEADERS", name, re.IGNORECASE) is not None


def certificate_paths(environment: dict[str, str]) -> list[str]:
    return [environment[name] for name in CERTIFICATES if environment.get(name, "").startswith("/")]
