"""What registration needs of a settings file's language."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeAlias

Table: TypeAlias = dict[str, Any]

SERVER = "solar"


class Uneditable(Exception):
    """Says what stands in the way. It quotes nothing of the file, which may hold keys."""


class Syntax(ABC):
    """An edit changes the bytes of Solar's entry, and no others."""

    # The key under which the servers are.
    servers: ClassVar[str]

    @abstractmethod
    def parse(self, text: str) -> Table: ...

    @abstractmethod
    def snippet(self, entry: Table) -> str:
        """A whole file that has nothing but this entry."""

    @abstractmethod
    def put(self, text: str, entry: Table) -> str: ...

    @abstractmethod
    def remove(self, text: str, *, tidy: bool) -> str:
        """With `tidy`, the table of servers goes too if nothing else is in it."""

    def entry_in(self, text: str) -> Table | None:
        servers = self.parse(text).get(self.servers, {})
        if not isinstance(servers, dict) or not isinstance(servers.get(SERVER, {}), dict):
            raise Uneditable(f"{self.servers} is not a table of servers by name.")
        return servers.get(SERVER)

    def edited(self, text: str, entry: Table | None, *, tidy: bool) -> str:
        """The text with this entry, or with none. It is parsed again, to prove that nothing else has changed."""
        changed = self.remove(text, tidy=tidy) if entry is None else self.put(text, entry)
        try:
            if self.entry_in(changed) == entry and self._rest(changed) == self._rest(text):
                return changed
        except Uneditable:
            pass
        raise Uneditable(f"{self.servers} is written in a way that Solar cannot edit safely, such as inline or twice.")

    def _rest(self, text: str) -> tuple[Table, Table]:
        settings = self.parse(text)
        servers = settings.pop(self.servers, {})
        return settings, {name: server for name, server in servers.items() if name != SERVER}
