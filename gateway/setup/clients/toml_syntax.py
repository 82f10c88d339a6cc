"""Editing TOML in place, by whole statements. A TOML library would remove the comments after a table along with it."""

import re
import tomllib
from collections.abc import Iterator

from gateway.setup.clients.syntax import SERVER, Syntax, Table, Uneditable

# Brackets, braces and line ends decide where a statement ends. Strings and comments are matched only to be skipped.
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

    def _rewritten(self, text: str, new_table: str) -> str:
        """Drop the statements of Solar's old entry, and put `new_table` where its table was, or else at the end."""
        newline = "\r\n" if "\r\n" in text else "\n"
        # If the last line has no line end, one is added here and removed again at the end.
        added_newline = newline if text and not text.endswith("\n") else ""
        entry_path = [self.servers, SERVER]
        kept: list[str] = []
        current_table: list[str] = []
        insert_at = None
        for statement in _statements(text + added_newline):
            keys = _keys(statement)
            is_header = statement.lstrip().startswith("[")
            if is_header:
                current_table = keys
                keys = []
            is_comment_or_blank = not is_header and not keys
            if is_comment_or_blank or (current_table + keys)[:2] != entry_path:
                kept.append(statement)
            elif is_header:
                if new_table and insert_at is None:
                    insert_at = len(kept)
                elif len(kept) > (insert_at or 0) and not kept[-1].strip():
                    # The blank line above a dropped header is dropped with it.
                    kept.pop()
        if new_table:
            if insert_at is None:
                insert_at = len(kept)
                if kept:
                    new_table = f"\n{new_table}"
            kept.insert(insert_at, new_table.replace("\n", newline))
        return "".join(kept).removesuffix(added_newline)


def _statements(text: str) -> Iterator[str]:
    """Yield the lines of valid TOML, keeping together the lines of a value that spans several."""
    start = 0
    depth = 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        elif token[0] == "\n" and depth == 0:
            yield text[start : token.end()]
            start = token.end()


def _keys(statement: str) -> list[str]:
    """Return the path of keys that a header or an assignment defines. A comment or an empty line has none."""
    keys = []
    node = tomllib.loads(statement)
    while isinstance(node, dict) and len(node) == 1:
        ((key, node),) = node.items()
        keys.append(key)
    return keys
