"""The three tools of the `agent` profile, and how a call to one becomes a request to the pipeline."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from mcp import types
from msgspec import Meta

from gateway.calls import arguments
from gateway.calls.arguments import Arguments
from gateway.calls.call import Request
from gateway.library.model import ReadDocument
from gateway.operations.fields import Cursor, Moment, OperationId, PageLimit, Query, between, line
from gateway.operations.tasks.views import ViewName
from shared.base import limits
from shared.installation.providers import AGENTS
from shared.tasks.states import Status

INSTRUCTIONS = """\
Solar runs work in the background with another agent or a shell script, and keeps the result after this session ends.
1. solar_execute task.create with queue=true.
2. If the answer says awaiting_approval, solar_execute task.authorize_run: the user is asked. Never answer for them.
3. solar_search scope=tasks with task_id and wait_seconds returns the result.
4. For a code change, report result.verdict, which is Solar's own finding. task.land asks the user, and lands it.
Each answer's `next` or `hint` names the next step. Report success only from a result. \
If a reply is lost, look in operation.list before repeating a change."""


class SearchToolArguments(Arguments, frozen=True, kw_only=True):
    scope: Literal["tasks", "inbox", "operations", "resources", "capabilities", "docs", "spend"]
    query: Query | None = None
    preferred_namespace: str | None = None
    state: Annotated[Status, Meta(description="Only tasks in this state.")] | None = None
    since: Moment | None = None
    task_id: Annotated[str, Meta(description="Read this one task.")] | None = None
    wait_seconds: Annotated[int, between(1, limits.WAIT_SECONDS, "With task_id: wait for its result.")] | None = None
    view: (
        Annotated[ViewName, Meta(description="With task_id; detail by default. log is live output; diff is its work.")]
        | None
    ) = None
    section: Annotated[str, Meta(description="With view=instructions: one heading's title.")] | None = None
    attempt: Annotated[int, Meta(description="With view=result, error or log: an earlier run.")] | None = None
    uri: Annotated[str, Meta(description="With scope=resources: read this one.")] | None = None
    limit: PageLimit | None = None
    cursor: Cursor | None = None


class ExecuteToolArguments(Arguments, frozen=True, kw_only=True):
    operation: Annotated[str, Meta(description="Its name, such as task.create.")]
    arguments: Annotated[dict[str, Any], Meta(description="The operation's own arguments.")] | None = None
    operation_id: OperationId | None = None
    recover_only: Annotated[bool, Meta(description="Read what operation_id did, and start nothing.")] | None = None
    approval_id: Annotated[str, line(200, "From recovery.approval_id, once the user has approved it.")] | None = None


def _search_request(tool_arguments: dict[str, Any]) -> Request:
    """Choose the operation that answers a `solar_search` call, from its scope and its other arguments."""
    args = arguments.decode(tool_arguments, SearchToolArguments, root="")
    # Each operation's own closed schema refuses the keys that its scope does not use.
    forwarded = {
        name: getattr(args, name) for name in tool_arguments if name != "scope" and getattr(args, name) is not None
    }
    if args.scope == "operations":
        operation = "operation.search"
    elif args.scope == "inbox":
        operation = "inbox"
    elif args.scope == "spend":
        operation = "spend.summary"
    elif args.scope == "capabilities":
        operation = "capability.search"
    elif args.scope == "docs":
        operation = "docs.search"
    elif args.scope == "resources":
        operation = "resource.list" if args.uri is None else "resource.read"
    elif args.task_id is None:
        if forwarded.keys() & {"wait_seconds", "view", "section", "attempt"}:
            raise arguments.invalid("task_id", "required with wait_seconds, view, section or attempt.")
        operation = "task.list"
    elif args.wait_seconds is None:
        operation = "task.get"
    elif args.cursor is not None:
        # The client has repeated its waiting call with a cursor, to get the result's next page.
        operation = "task.get"
        forwarded["view"] = "result"
        del forwarded["wait_seconds"]
    else:
        operation = "task.wait"
        forwarded["timeout_seconds"] = forwarded.pop("wait_seconds")
        if args.view == "result":
            del forwarded["view"]
    return Request(operation=operation, arguments=forwarded)


def _docs_request(tool_arguments: dict[str, Any]) -> Request:
    return Request(operation="docs.read", arguments=tool_arguments)


def _execute_request(tool_arguments: dict[str, Any]) -> Request:
    args = arguments.decode(tool_arguments, ExecuteToolArguments, root="")
    operation_arguments = args.arguments or {}
    misplaced = {"operation_id", "recover_only", "approval_id"} & operation_arguments.keys()
    if misplaced:
        raise arguments.invalid(min(misplaced), "it goes beside arguments, not inside them.")
    return Request(
        operation=args.operation,
        arguments=operation_arguments,
        operation_id=args.operation_id,
        recover_only=bool(args.recover_only),
        approval_id=args.approval_id,
    )


ROUTES: dict[str, Callable[[dict[str, Any]], Request]] = {
    "solar_search": _search_request,
    "solar_docs": _docs_request,
    "solar_execute": _execute_request,
}

_SEARCH_DESCRIPTION = """\
Read from Solar; changes nothing.
scope=tasks: list tasks, or read one by task_id. To get a task's result: \
{"scope":"tasks","task_id":ID,"wait_seconds":50}; the answer is in data.result.text. If it is still running, call again.
scope=inbox: what needs the user.
scope=capabilities: find a skill by your goal (query). scope=docs: the manual.
scope=operations: what solar_execute can run.
scope=resources: health, counts and the audit.
scope=spend: the budget and recent costs; with task_id, that task's.
Long answers come in pages: repeat the call with cursor set to next_cursor (for a result, with view=result)."""

_DOCS_DESCRIPTION = (
    "Read a skill, a doc, or an operation's exact arguments. A long text comes as an outline: ask for a section."
)

_EXECUTE_DESCRIPTION = f"""\
Run one Solar operation. To hand a code change to a background agent, on a branch of its own:
{{"operation":"task.create","arguments":{{"title":"...","instructions":"...","worktree":true,"queue":true}}}}
The agent sees only `instructions`, so make them complete. Solar then runs "check" (a shell command; by default the \
one in .solar.toml) and gives result.verdict. After one workspace.trust {{}}, such tasks need no consent.
Optional: provider ({", ".join(AGENTS)}, or shell to run the instructions as a sh script), model, folder, priority, \
timeout_seconds, budget_usd, from_ref, include_uncommitted, setup, hosts (it has no other network).
In place of worktree, "ask":true is a read-only question and "review":{{"commit":"HEAD"}} a code review (also base, \
working_tree): these need no consent inside the workspace.
Add "schedule":{{"cron":"0 9 * * 1-5"}} or {{"run_at":ISO_TIME}} to run it later; "depends_on":[ID] to run after others.
If the answer has awaiting_approval=true, ask the user through:
{{"operation":"task.authorize_run","arguments":{{"task_id":ID,"expected_row_version":ROW_VERSION}}}}
Then get the result with solar_search, or task.wait {{"task_id":ID}}.
task.reply {{"task_id":ID,"text":"..."}} answers result.question, asks for more, or steers a run. task.land \
{{"task_id":ID}} asks the user, then merges the work; task.discard drops it.
task.approve (queue a draft), task.cancel, task.requeue, task.return_to_draft and task.archive take task_id and \
expected_row_version; task.update adds the fields to change.
telegram.send takes chat_id and text, and asks the user. action.run takes skill and action.
To make a change safe to repeat, first get an id from operation.new and send it as operation_id."""


def definitions() -> list[types.Tool]:
    def tool(name: str, title: str, description: str, schema: type, *, reads: bool) -> types.Tool:
        hints = types.ToolAnnotations(
            title=title,
            read_only_hint=reads,
            idempotent_hint=reads,
            destructive_hint=not reads,
            open_world_hint=not reads,
        )
        return types.Tool(
            name=name, description=description, input_schema=arguments.schema_of(schema), annotations=hints
        )

    return [
        tool("solar_search", "Search Solar", _SEARCH_DESCRIPTION, SearchToolArguments, reads=True),
        tool("solar_docs", "Read Solar's docs", _DOCS_DESCRIPTION, ReadDocument, reads=True),
        tool("solar_execute", "Run a Solar operation", _EXECUTE_DESCRIPTION, ExecuteToolArguments, reads=False),
    ]
