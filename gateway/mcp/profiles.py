"""The sets of tools that a server can offer. A profile is chosen when the process starts, and no call can change it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mcp import types
from msgspec import Struct

from gateway.calls import arguments
from gateway.calls.call import Caller, Request
from gateway.mcp import renamed, tools
from gateway.mcp.renamed import Replacement
from gateway.operations import registry
from gateway.operations.kinds import AnyOperation, Authority

# `solar_execute` takes these beside an operation's arguments. A tool for one write operation takes them among its own.
_JOURNAL_FIELDS = ("operation_id", "recover_only")


class ToolProfile(Struct, frozen=True):
    instructions: str
    definitions: Callable[[], list[types.Tool]]
    # For each tool's name, the function that turns the tool's arguments into a request.
    routes: dict[str, Callable[[dict[str, Any]], Request]]
    renamed: dict[str, Replacement] = {}
    has_resources: bool = False


def build_profile(name: str, caller: Caller) -> ToolProfile:
    """Build a profile. `agent` has three general tools; `read` and `guardrails` have one for each operation offered."""
    if name == "agent":
        return ToolProfile(
            instructions=tools.INSTRUCTIONS,
            definitions=tools.definitions,
            routes=tools.ROUTES,
            renamed=renamed.REPLACEMENTS,
            has_resources=True,
        )
    from gateway.operations.spend.tools import ADVICE, READS, WRITERS

    if name == "guardrails":
        operation_names = {*READS, *WRITERS}
        instructions = ADVICE
    else:
        operation_names = set(READS)
        instructions = "Solar's budgets and costs, in US dollars at list prices. These tools only read."
    offered = [operation for operation in registry.offered_to(caller.role) if operation.name in operation_names]
    routes: dict[str, Callable[[dict[str, Any]], Request]] = {
        operation.name: partial(_build_request, operation) for operation in offered
    }
    return ToolProfile(
        instructions=instructions, definitions=lambda: list(map(_tool_definition, offered)), routes=routes
    )


def _build_request(operation: AnyOperation, tool_arguments: dict[str, Any]) -> Request:
    if operation.authority is Authority.READ:
        return Request(operation=operation.name, arguments=tool_arguments)
    journal_arguments = {name: tool_arguments.pop(name) for name in _JOURNAL_FIELDS if name in tool_arguments}
    args = arguments.decode(journal_arguments | {"operation": operation.name}, tools.ExecuteToolArguments, root="")
    return Request(
        operation=operation.name,
        arguments=tool_arguments,
        operation_id=args.operation_id,
        recover_only=bool(args.recover_only),
    )


def _tool_definition(operation: AnyOperation) -> types.Tool:
    schema = operation.input_schema
    is_read = operation.authority is Authority.READ
    if not is_read:
        execute_properties = arguments.schema_of(tools.ExecuteToolArguments)["properties"]
        journal_properties = {name: execute_properties[name] for name in _JOURNAL_FIELDS}
        journal_properties["operation_id"] = journal_properties["operation_id"] | {
            "description": "A UUIDv7. With it, a repeated call has no second effect."
        }
        schema = schema | {"properties": schema["properties"] | journal_properties}
    # Every tool has the open-world hint, because the ledger may be on another machine.
    hints = types.ToolAnnotations(
        read_only_hint=is_read, idempotent_hint=is_read, destructive_hint=not is_read, open_world_hint=True
    )
    return types.Tool(name=operation.name, description=operation.description, input_schema=schema, annotations=hints)
