"""What an agent finds in its private home, beside its login."""

from pathlib import Path

from worker.providers.base import Provider, Setting


def furnish(home: Path, provider: Provider, setting: Setting, users_variables: dict[str, str]) -> None:
    """Write the CLI's settings into the private home. It blocks."""
    for path, content in provider.home_files(setting, users_variables).items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_bytes(content)
