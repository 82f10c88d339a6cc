"""What a server offers. It is chosen when the process starts, and no call can change it."""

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

_BESIDE = ("operation_id", "recover_only")


class ToolProfile(Struct, frozen=True):
    instructions: str
    definitions: Callable[[], list[types.Tool]]
    routes: dict[str, Callable[[dict[str, Any]], Request]]
    renamed: dict[str, Replacement] = {}
    has_resources: bool = False


def named(name: str, caller: Caller) -> ToolProfile:
    if name == "agent":
        return ToolProfile(
            tools.INSTRUCTIONS, tools.definitions, tools.ROUTES, renamed.REPLACEMENTS, has_resources=True
        )
    from gateway.operations.spend.tools import ADVICE, READS, WRITERS

    offered = [
        found
        for found in registry.offered_to(caller.role)
        if found.name in READS or (name == "guardrails" and found.name in WRITERS)
    ]
    routes: dict[str, Callable[[dict[str, Any]], Request]] = {found.name: partial(_request, found) for found in offered}
    instructions = (
        ADVICE
        if name == "guardrails"
        else "Solar's budgets and costs, in US dollars at list prices. These tools only read."
    )
    return ToolProfile(instructions, lambda: [*map(_definition, offered)], routes)


def _request(found: AnyOperation, given: dict[str, Any]) -> Request:
    if found.authority is Authority.READ:
        return Request(operation=found.name, arguments=given)
    beside = {name: given.pop(name) for name in _BESIDE if name in given}
    args = arguments.decode(beside | {"operation": found.name}, tools.ExecuteToolArguments, root="")
    return Request(
        operation=found.name, arguments=given, operation_id=args.operation_id, recover_only=bool(args.recover_only)
    )


def _definition(found: AnyOperation) -> types.Tool:
    schema, reads = found.input_schema, found.authority is Authority.READ
    if not reads:
        beside = {name: arguments.schema_of(tools.ExecuteToolArguments)["properties"][name] for name in _BESIDE}
        beside["operation_id"] = beside["operation_id"] | {
            "description": "A UUIDv7. With it, a repeated call has no second effect."
        }
        schema = schema | {"properties": schema["properties"] | beside}
    # The ledger may be another machine's.
    hints = types.ToolAnnotations(
        read_only_hint=reads, idempotent_hint=reads, destructive_hint=not reads, open_world_hint=True
    )
    return types.Tool(name=found.name, description=found.description, input_schema=schema, annotations=hints)
