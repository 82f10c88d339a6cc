"""The nine tool names of the interface's earlier catalogue. They execute nothing, and point to their replacements."""

from msgspec import Struct


class Replacement(Struct, frozen=True, omit_defaults=True):
    tool: str
    operation: str | None = None
    scope: str | None = None


class RenamedTool(Struct, frozen=True):
    """The data of the refusal that a call to an old tool name gets."""

    legacy_tool: str
    replacement: Replacement
    executed: bool = False
    migration: str = "solar_docs with id=core-doc:mcp-tool-migration"


REPLACEMENTS = {
    "solar_capability_search": Replacement("solar_search", scope="capabilities"),
    "solar_capability_describe": Replacement("solar_docs"),
    "solar_task_status": Replacement("solar_search", scope="tasks"),
    "solar_task_create": Replacement("solar_execute", "task.create"),
    "solar_task_approve": Replacement("solar_execute", "task.approve"),
    "solar_task_cancel": Replacement("solar_execute", "task.cancel"),
    "solar_task_requeue": Replacement("solar_execute", "task.requeue"),
    "solar_telegram_send": Replacement("solar_execute", "telegram.send"),
    "solar_action_run": Replacement("solar_execute", "action.run"),
}


def hint(replacement: Replacement) -> str:
    if replacement.operation:
        return f"Call {replacement.tool} with operation={replacement.operation}."
    if replacement.scope:
        return f"Call {replacement.tool} with scope={replacement.scope}."
    return f"Call {replacement.tool}."
