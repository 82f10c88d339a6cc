"""Editing TOML in place, by whole statements. A TOML library would take the comments that follow a table with it."""

import re
import tomllib
from collections.abc import Iterator

from gateway.setup.clients.syntax import SERVER, Syntax, Table, Uneditable

# Strings and comments, to step over them, and what decides where a statement ends.
_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}' + r"|'''.*?'{3,5}" + r'|"(?:\\.|[^"\\])*"' + r"|'[^']*'|#[^\n]*|[\[\]{}\n]", re.DOTALL
)


class Toml(Syntax):
    servers = "mcp_servers"

    def parse(self, text: str) -> Table:
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise Uneditable(f"It is not valid TOML: {error}.") from None
        except RecursionError:
            raise Uneditable("It is nested too deeply.") from None

    def snippet(self, entry: Table) -> str:
        import tomlkit

        return tomlkit.dumps({self.servers: {SERVER: entry}})

    def put(self, text: str, entry: Table) -> str:
        return self._rewritten(text, self.snippet(entry))

    def remove(self, text: str, *, tidy: bool) -> str:
        return self._rewritten(text, "")

    def _rewritten(self, text: str, ours: str) -> str:
        """Without the statements of the old entry, and with `ours` where its table was, or else at the end."""
        newline = "\r\n" if "\r\n" in text else "\n"
        # A last line with no end is lent one, which is taken back.
        lent = newline if text and not text.endswith("\n") else ""
        path = [self.servers, SERVER]
        kept: list[str] = []
        table: list[str] = []
        place = None
        for statement in _statements(text + lent):
            keys = _keys(statement)
            if is_header := statement.lstrip().startswith("["):
                table, keys = keys, []
            if not (is_header or keys) or (table + keys)[:2] != path:
                kept.append(statement)
            elif is_header:
                if ours and place is None:
                    place = len(kept)
                elif len(kept) > (place or 0) and not kept[-1].strip():
                    kept.pop()
        if ours:
            ours = (f"\n{ours}" if kept and place is None else ours).replace("\n", newline)
            kept.insert(len(kept) if place is None else place, ours)
        return "".join(kept).removesuffix(lent)


def _statements(text: str) -> Iterator[str]:
    """The lines of a valid text, with those of one value together."""
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and depth == 0:
            yield text[start : (start := token.end())]


def _keys(statement: str) -> list[str]:
    """The path to what a header or an assignment defines. A comment or an empty line has none."""
    keys, node = [], tomllib.loads(statement)
    while isinstance(node, dict) and len(node) == 1:
        ((key, node),) = node.items()
        keys.append(key)
    return keys
