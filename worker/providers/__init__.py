"""The programs that can carry out a task, one to a file."""

from shared.config import ProviderName
from worker.providers.base import Failure, Provider
from worker.providers.claude import Claude
from worker.providers.codex import Codex
from worker.providers.shell import Shell

__all__ = ["PROVIDERS", "Failure"]

PROVIDERS: dict[ProviderName, type[Provider]] = {"claude": Claude, "codex": Codex, "shell": Shell}
