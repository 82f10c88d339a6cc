"""The fields that a caller writes into a task, and how they become its content."""

import os
from typing import Annotated, Any, TypeVar

import anyio
import msgspec
from msgspec import UNSET, UnsetType

from gateway.arguments import Arguments, invalid
from gateway.call import Call
from gateway.operations.fields import AbsolutePath, Id, ModelName, Slug, between, line, text
from shared import workers
from shared.config import AGENTS, ProviderName
from shared.errors import Code, Refusal
from shared.store import Store
from shared.tasks.model import Content, Priority, Spec

Title = Annotated[str, line(200, "One line for people. The agent never sees it.")]
Instructions = Annotated[str, text(60_000, "The whole prompt; for provider shell, a sh script.")]

_DEFAULT_TIMEOUT_SECONDS = 3600


class SpecFields(Arguments, frozen=True, kw_only=True):
    """A field that is left out keeps its value or takes its default. Null clears one that may be empty."""

    provider: ProviderName | UnsetType = UNSET
    folder: AbsolutePath | UnsetType = UNSET
    priority: Priority | UnsetType = UNSET
    timeout_seconds: Annotated[int, between(1, 604_800, "Awake time for one run; 3600 by default.")] | UnsetType = UNSET
    model: ModelName | UnsetType | None = UNSET
    object: Annotated[str, line(500, "One line: what the work is about.")] | UnsetType | None = UNSET
    scope: Annotated[str, line(500, "One line: how far it reaches.")] | UnsetType | None = UNSET
    effect: Annotated[str, line(500, "One line: what it should bring about.")] | UnsetType | None = UNSET
    planet: Slug | UnsetType | None = UNSET
    agent: Slug | UnsetType | None = UNSET
    responsibility: Slug | UnsetType | None = UNSET

    def applied_to(self, base: dict[str, Any]) -> Spec:
        given = {name: value for name in SpecFields.__struct_fields__ if (value := getattr(self, name)) is not UNSET}
        spec = Spec(**base | given)
        if spec.provider == "shell" and spec.model is not None:
            raise invalid("arguments.model", "only for an agent. Leave it out, or null, with provider shell.")
        return spec


class NewTask(SpecFields, frozen=True, kw_only=True):
    title: Title
    instructions: Instructions
    revises_task_id: Id | None = None

    def content(self, workspace: str, source: Spec | None) -> Content:
        defaults = {"folder": workspace, "priority": "normal", "timeout_seconds": _DEFAULT_TIMEOUT_SECONDS}
        spec = self.applied_to(msgspec.structs.asdict(source) if source else defaults)
        return Content(self.title, self.instructions, spec)


Fields = TypeVar("Fields", bound=SpecFields)
New = TypeVar("New", bound=NewTask)


async def resolve_folder(store: Store, args: Fields, call: Call) -> Fields:
    """Store the real path, so that what a person approves is where the task runs."""
    if args.folder is UNSET:
        return args
    return msgspec.structs.replace(args, folder=await anyio.to_thread.run_sync(_real_folder, args.folder))


async def resolve_new_task(store: Store, args: New, call: Call) -> New:
    if args.revises_task_id is None:
        if args.folder is UNSET and call.caller.workspace == "/":
            raise Refusal(Code.FOLDER_INVALID, "arguments.folder: required, because the workspace is /.")
        if args.provider is UNSET:
            args = msgspec.structs.replace(args, provider=await _default_provider(store, call))
    return await resolve_folder(store, args, call)


def _real_folder(folder: str) -> str:
    real = os.path.realpath(folder)
    if not (os.path.isdir(real) and real.isprintable()):  # noqa: PTH112 (Path.is_dir raises for an overlong name)
        raise Refusal(Code.FOLDER_INVALID)
    return real


async def _default_provider(store: Store, call: Call) -> ProviderName:
    if call.config.default_provider:
        return call.config.default_provider
    # A desktop client may start its gateway with a bare PATH, so the worker's word counts too.
    worker = await store.glance(workers.latest)
    for name in AGENTS:
        if (worker and name in worker.agents) or call.config.command(name):
            return name
    raise Refusal(Code.PROVIDER_UNAVAILABLE)
