"""Building the `Caller` that this process acts as, from its options and its environment."""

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
    workspace = options.workspace()
    project = options.project()
    if project:
        project = _validate(project, ProjectName, "--project, SOLAR_PROJECT_ID: a project's id or name.")
    agent_run_id = os.environ.get("SOLAR_AGENT_RUN_ID") or None
    if agent_run_id:
        agent_run_id = _validate(agent_run_id, Name, "SOLAR_AGENT_RUN_ID: at most 256 characters.")
    tags = _tags_from_environment()
    api_url = options.api_url()
    return Caller(
        role=role,
        channel=channel,
        workspace=workspace,
        project=project,
        agent_run_id=agent_run_id,
        tags=tags,
        api_url=remote.canonical_url(api_url) if api_url else None,
        is_pinned=options.named_workspace() is not None,
        repository=repositories.identity_around(workspace, str(Path.home().resolve())),
    )


def _tags_from_environment() -> dict[str, str]:
    tags: dict[str, str | None] = {}
    for pair in os.environ.get("SOLAR_TAGS", "").split(","):
        if pair.strip():
            key, equals_sign, value = pair.partition("=")
            # A pair with no equals sign gets None, which the validation refuses.
            tags[key.strip()] = value.strip() if equals_sign else None
    if not tags:
        return {}
    return _validate(tags, Tags, "SOLAR_TAGS: up to ten of key=value, with commas between.")


def _validate(value: object, kind: type[T], hint: str) -> T:
    try:
        return msgspec.json.decode(msgspec.json.encode(value), type=kind)
    except ValueError:
        raise Refusal(Code.CONFIG_INVALID, hint) from None
