"""The programs that can carry out a task, one to a file. Each has a record in `shared.installation.providers`."""

from shared.installation.providers import ProviderName
from worker.providers.antigravity import Antigravity
from worker.providers.base import Provider
from worker.providers.claude import Claude
from worker.providers.codex import Codex
from worker.providers.cursor import Cursor
from worker.providers.gemini import Gemini
from worker.providers.shell import Shell

PROVIDERS: dict[ProviderName, type[Provider]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "agent": Cursor,
    "agy": Antigravity,
    "shell": Shell,
}
