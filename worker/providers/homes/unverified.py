"""For the CLIs that load a project's hooks and servers, and document no way to prevent it."""

from collections.abc import Mapping

from worker.base.failure import Failure
from worker.providers.base import RunSettings
from worker.providers.homes.sources import CopySource


def refuse_programs(setting: RunSettings, provider: str, keys_by_name: Mapping[str, tuple[str, ...]]) -> None:
    """Refuse a copy that has one of these names. Where keys are given, a file that names none of them is harmless."""
    if setting.project is None:
        return
    copy = CopySource(setting)
    for folder in copy.levels:
        for name, keys in keys_by_name.items():
            if copy.is_there(folder / name) and not _is_harmless(copy.strict_text(folder / name), keys):
                raise Failure(
                    "provider_unavailable",
                    f"{provider} cannot be kept from using the hooks, servers or permissions in {folder / name}. "
                    "Use claude, codex or gemini in this repository.",
                )


def _is_harmless(content: str | None, keys: tuple[str, ...]) -> bool:
    """A key could also be spelled with an escape."""
    return bool(keys) and content is not None and not any(word in content for word in (*keys, "\\u"))
