"""What registration needs of a settings file's language."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeAlias

Table: TypeAlias = dict[str, Any]

SERVER = "solar"


class Uneditable(Exception):
    """A settings file cannot be edited. The message says why, and quotes none of the file, which may hold keys."""


class Syntax(ABC):
    """The language of a settings file. An edit changes the bytes of Solar's entry, and no others."""

    # The top-level key that holds the table of servers.
    servers: ClassVar[str]

    @abstractmethod
    def parse(self, text: str) -> Table: ...

    @abstractmethod
    def snippet(self, entry: Table) -> str:
        """Return the text of a whole file that has nothing but this entry."""

    @abstractmethod
    def put(self, text: str, entry: Table) -> str: ...

    @abstractmethod
    def remove(self, text: str, *, tidy: bool) -> str:
        """Return the text without Solar's entry. With `tidy`, a table of servers that is left empty goes too."""

    def entry_in(self, text: str) -> Table | None:
        servers = self.parse(text).get(self.servers, {})
        if not isinstance(servers, dict) or not isinstance(servers.get(SERVER, {}), dict):
            raise Uneditable(f"{self.servers} is not a table of servers by name.")
        return servers.get(SERVER)

    def edited(self, text: str, entry: Table | None, *, tidy: bool) -> str:
        """Return the text with this entry, or with none. It is parsed again to prove that nothing else has changed."""
        changed = self.remove(text, tidy=tidy) if entry is None else self.put(text, entry)
        try:
            has_entry = self.entry_in(changed) == entry
            if has_entry and self._other_settings(changed) == self._other_settings(text):
                return changed
        except Uneditable:
            pass
        raise Uneditable(f"{self.servers} is written in a way that Solar cannot edit safely, such as inline or twice.")

    def _other_settings(self, text: str) -> tuple[Table, Table]:
        settings = self.parse(text)
        servers = settings.pop(self.servers, {})
        return settings, {name: server for name, server in servers.items() if name != SERVER}
