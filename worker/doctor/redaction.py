"""Removing the user's secrets from what a program printed, since `doctor`'s report is meant for a bug report."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias
from urllib.parse import urlsplit

from shared.base.errors import Refusal
from shared.installation import secrets
from shared.installation.config import Config
from shared.installation.home import Home
from worker.base.failure import Failure
from worker.run import environment, model_access

Redactor: TypeAlias = Callable[[str], str]

# A shorter value is a switch or an ordinary word, and hiding it would garble the text.
_MIN_SECRET_CHARS = 8


async def for_installation(home: Home, config: Config) -> Redactor:
    """Return a function that hides the secrets file's values, the agents' keys, and any variable that may be a key."""
    values: list[str] = []
    with suppress(Refusal):
        values += secrets.read(home.secrets).values()
    variables = [*os.environ.items()]
    for name in config.installed_agents():
        settings = config.provider(name)
        variables += settings.env.items()
        values += [os.environ.get(passed, "") for passed in settings.pass_env]
        with suppress(Failure, Refusal, OSError):
            access = await model_access.find(name, config, home)
            variables += access.variables.items()
            values += access.secrets
    for name, value in variables:
        if environment.is_key(name):
            values.append(value)
        with suppress(ValueError):
            values.append(urlsplit(value).password or "")
    longest_first = sorted({value for value in values if len(value) >= _MIN_SECRET_CHARS}, key=len, reverse=True)

    def redact(printed: str) -> str:
        for value in longest_first:
            printed = printed.replace(value, "[hidden]")
        return printed

    return redact
