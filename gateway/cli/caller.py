"""Who this process speaks for, from its options and its environment."""

import os
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from gateway.calls.call import Caller, Role
from gateway.cli import options
from shared.base.errors import Code, Refusal
from shared.git import repositories
from shared.installation.config import ProjectName
from shared.spend import remote
from shared.spend.usage import Name, Tags

T = TypeVar("T")


def caller_for(role: Role, channel: Literal["mcp", "cli", "console"]) -> Caller:
    workspace, project = options.workspace(), options.project()
    run, pairs = os.environ.get("SOLAR_AGENT_RUN_ID"), filter(None, os.environ.get("SOLAR_TAGS", "").split(","))
    tags = {key: value if equals else None for key, equals, value in (pair.partition("=") for pair in pairs)}
    return Caller(
        role,
        channel,
        workspace,
        _valid(project, ProjectName, "--project, SOLAR_PROJECT_ID: a project's id or name.") if project else None,
        _valid(run, Name, "SOLAR_AGENT_RUN_ID: at most 256 characters.") if run else None,
        _valid(tags, Tags, "SOLAR_TAGS: up to ten of key=value, with commas between.") if tags else {},
        remote.address(url) if (url := options.api_url()) else None,
        is_pinned=options.named_workspace() is not None,
        repository=repositories.identity_around(workspace, str(Path.home().resolve())),
    )


def _valid(value: object, kind: type[T], hint: str) -> T:
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=kind)
    except ValueError:
        raise Refusal(Code.CONFIG_INVALID, hint) from None
