"""Whether an ACP agent may use a tool that it asks about. What the task declared decides, since nobody is there."""

import posixpath
from typing import Any

from shared.base import paths
from shared.tasks.spec import RunProfile, Spec
from worker.providers.base import RunSettings

_READING_KINDS = ("read", "search", "think")


def may_use(tool_call: dict[str, Any], spec: Spec, settings: RunSettings) -> bool:
    kind = tool_call.get("kind")
    if settings.profile is RunProfile.UNRESTRICTED:
        return True
    if settings.profile is RunProfile.TEXT_REVIEW:
        return False
    if kind == "fetch":
        return spec.web_search or bool(spec.allowed_hosts(sandboxed=settings.sandboxed))
    if not settings.reads_only:
        return True
    return kind in _READING_KINDS and _stays_in_its_folders(tool_call, settings)


def _stays_in_its_folders(tool_call: dict[str, Any], settings: RunSettings) -> bool:
    folders = (settings.folder, *settings.other_folders)
    named = (posixpath.join(settings.folder, location["path"]) for location in tool_call.get("locations", ()))
    return all(any(paths.is_within(posixpath.normpath(path), folder) for folder in folders) for path in named)
