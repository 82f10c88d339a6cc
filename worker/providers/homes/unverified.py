"""A guard for the CLIs that load a project's hooks and servers, and document no way to prevent it."""

from collections.abc import Mapping
from pathlib import PurePath

from worker.base.failure import Failure
from worker.providers.base import RunSettings
from worker.providers.homes.sources import CopySource


def refuse_programs(settings: RunSettings, provider: str, keys_by_name: Mapping[str, tuple[str, ...]]) -> None:
    """Fail the run if its copy has a file with one of these names.

    If keys are listed for a name, the file is refused only if it may contain one of them.
    """
    path = find_programs(settings, keys_by_name)
    if path is not None:
        raise Failure(
            "provider_unavailable",
            f"{provider} cannot be kept from using the hooks, servers or permissions in {path}. "
            "Use claude, codex or gemini in this repository.",
        )


def find_programs(settings: RunSettings, keys_by_name: Mapping[str, tuple[str, ...]]) -> PurePath | None:
    """Return the first such file, in the task's folder or above it."""
    if settings.project is None:
        return None
    copy = CopySource(settings)
    for folder in copy.levels:
        for name, keys in keys_by_name.items():
            if copy.exists(folder / name) and not _is_harmless(copy.strict_text(folder / name), keys):
                return folder / name
    return None


def _is_harmless(content: str | None, keys: tuple[str, ...]) -> bool:
    if not keys or content is None:
        return False
    # A Unicode escape could spell any key, so a file that has one is not harmless.
    return not any(word in content for word in (*keys, "\\u"))
