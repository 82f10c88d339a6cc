"""A child's environment: an allow-list, so that no key or login reaches a run by accident."""

import os

from shared import secrets
from shared.config import ProviderConfig
from shared.home import Home
from shared.processes import RUN_VARIABLE
from shared.variables import CERTIFICATES, inherited


def for_run(run_id: str, settings: ProviderConfig, home: Home) -> dict[str, str]:
    environment = inherited()
    if settings.pass_env:
        known = os.environ | secrets.read(home.secrets)
        environment |= {name: known[name] for name in settings.pass_env if name in known}
    return environment | settings.env | {RUN_VARIABLE: run_id}


def certificate_paths(environment: dict[str, str]) -> list[str]:
    return [environment[name] for name in CERTIFICATES if environment.get(name, "").startswith("/")]
