"""A guard for the CLIs that load a project's hooks and servers, and document no way to prevent it."""

from collections.abc import Mapping

from worker.base.failure import Failure
from worker.providers.base import RunSettings
from worker.providers.homes.sources import CopySource


def refuse_programs(settings: RunSettings, provider: str, keys_by_name: Mapping[str, tuple[str, ...]]) -> None:
    """Fail the run if its copy has a file with one of these names.

    If keys are listed for a name, the file is refused only if it may contain one of them.
    """
    if settings.project is None:
        return
    copy = CopySource(settings)
    for folder in copy.levels:
        for name, keys in keys_by_name.items():
            if copy.exists(folder / name) and not _is_harmless(copy.strict_text(folder / name), keys):
                raise Failure(
                    "provider_unavailable",
                    f"{provider} cannot be kept from using the hooks, servers or permissions in {folder / name}. "
                    "Use claude, codex or gemini in this repository.",
                )


def _is_harmless(content: str | None, keys: tuple[str, ...]) -> bool:
    if not keys or content is None:
        return False
    # A Unicode escape could spell any key, so a file that has one is not harmless.
    return not any(word in content for word in (*keys, "\\u"))
