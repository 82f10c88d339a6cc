"""Writes the pages of the manual that follow from the code. A test fails until this has been run after a change."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from gateway.calls.call import Role
from gateway.mcp import renamed
from gateway.operations import registry
from gateway.operations.kinds import AnyOperation
from shared.base.errors import Code, Exit

DOCS = Path(__file__).parents[1] / "docs"


def pages() -> dict[str, str]:
    every = registry.offered_to(Role.OPERATOR)
    for_clients = [found for found in every if Role.CLIENT in found.roles]
    on_tasks = [found for found in for_clients if found.name.startswith("task.")]
    on_ledger = [found for found in for_clients if found.is_forwarded]
    others = [found for found in for_clients if found not in on_tasks and found not in on_ledger]
    return {
        "operations.md": f"""\
# Operations

An operation is something that a client can ask of Solar through [`solar_execute`](mcp.md#tools). For one operation's
arguments, result and refusals, and whether it needs a person, call `solar_docs` like this:

```json
{{"id": "operation:task.create"}}
```

`scripts/reference.py` writes this page.

## Tasks

{_summaries(on_tasks)}

## Budgets and costs

{_summaries(on_ledger)}

## Everything else

{_summaries(others)}

## For the owner alone

The command line and the console call these, and no MCP client is offered them:

{_names(found.name for found in every if Role.CLIENT not in found.roles)}
""",
        "errors.md": f"""\
# Errors

When Solar refuses a call, it gives a code, a message, and a hint that says what to do next. This page lists the codes
by the command's exit status. For example, this exits with 5, and its `error.code` is `task_not_found`:

```sh
solar --json task show ffffffff
```

A run that fails has [codes of its own](tasks.md#runs). `scripts/reference.py` writes this page.

{_codes_by_status()}
""",
        "mcp-tool-migration.md": f"""\
# Earlier tool names

Solar's [three tools](mcp.md#tools) replace these nine. A call to an earlier name executes nothing, and answers
`tool_renamed`. `scripts/reference.py` writes this page.

{_table(("Name", "Instead"), ((f"`{name}`", renamed.hint(new)) for name, new in renamed.REPLACEMENTS.items()))}
""",
    }


def _summaries(operations: Iterable[AnyOperation]) -> str:
    return "\n".join(f"- `{found.name}`: {found.summary}" for found in operations)


def _codes_by_status() -> str:
    sections = []
    for status in Exit:
        title = status.name.replace("_", " ").lower()
        codes = _names(str(code) for code in Code if code.exit_status is status)
        sections.append(f"## Status {status.value}: {title}\n\n{codes}")
    return "\n\n".join(sections)


def _names(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), width=120)


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, ("---",) * len(heading), *rows))


if __name__ == "__main__":
    for name, content in pages().items():
        (DOCS / name).write_text(content, "utf-8")
