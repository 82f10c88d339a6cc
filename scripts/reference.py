"""Writes the pages of the manual that follow from the code. A test fails until this has been run after a change."""

from collections.abc import Iterable
from pathlib import Path

from gateway.calls.call import Role
from gateway.mcp import renamed
from gateway.operations import registry
from gateway.operations.kinds import AnyOperation
from shared.base.errors import Code

DOCS = Path(__file__).parents[1] / "docs"


def pages() -> dict[str, str]:
    every = registry.offered_to(Role.OPERATOR)
    heading = ("Operation", "Needs", "Does", "Arguments")
    return {
        "operations.md": f"""\
# Operations

`scripts/reference.py` writes this page from the registry. `solar_docs` with `operation:NAME` gives an operation's whole
contract. Arguments in bold are required.

## For any client

{_table(heading, (_row(found) for found in every if Role.CLIENT in found.roles))}

## For the owner alone

The command line and the console call these. No MCP client is offered them.

{_table(heading, (_row(found) for found in every if Role.CLIENT not in found.roles))}
""",
        "errors.md": f"""\
# Errors

`scripts/reference.py` writes this page from the table of codes. A refusal often has a more exact hint.

{_table(("Code", "Exit status", "Message", "Usual hint"), map(_error, Code))}
""",
        "mcp-tool-migration.md": f"""\
# Earlier tool names

Each of these executes nothing, and answers `tool_renamed`. `scripts/reference.py` writes this page.

{_table(("Name", "Instead"), ((f"`{name}`", renamed.hint(new)) for name, new in renamed.REPLACEMENTS.items()))}
""",
    }


def _row(found: AnyOperation) -> tuple[str, ...]:
    schema = found.input_schema
    names = (f"**{name}**" if name in schema.get("required", ()) else name for name in schema["properties"])
    return f"`{found.name}`", found.authority.name.lower(), found.summary, ", ".join(names)


def _error(code: Code) -> tuple[str, ...]:
    return f"`{code}`", str(int(code.exit_status)), code.message, code.hint


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ("---",) * len(heading), *rows))


if __name__ == "__main__":
    for name, content in pages().items():
        (DOCS / name).write_text(content, "utf-8")
