"""One call on its way to a remote ledger."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.calls.arguments import Arguments
from gateway.calls.call import Call
from gateway.pipeline.trace import Trace
from shared.base.errors import Code, Refusal
from shared.spend.remote.client import Exchange, LedgerReply
from shared.spend.remote.routes import ROUTES
from shared.store import Store


class ForwardedCall(Struct):
    exchange: Exchange
    store: Store
    call: Call
    trace: Trace
    # Whether the server keeps the result under the call's operation id, so that the local journal need not.
    is_journalled: bool = False

    @property
    def operation_id(self) -> str:
        assert self.trace.operation_id is not None
        return self.trace.operation_id

    async def send(self, name: str, arguments: dict[str, Any]) -> LedgerReply:
        """Send one request to the named route. The project is filled in only if the route's path has one."""
        route = ROUTES[name]
        self.exchange.require(route.needs)
        sent = {key: value for key, value in arguments.items() if key != "project_id"}
        if "{project_id}" in route.path:
            sent["project_id"] = await self.resolve_project(arguments.get("project_id"))
        return await self.exchange.send(route, sent)

    async def send_change(self, name: str, arguments: dict[str, Any]) -> LedgerReply:
        """Send the request that the call's operation id stands for."""
        reply = await self.send(name, arguments | {"operation_id": self.operation_id})
        self.is_journalled = reply.is_solar
        return reply

    async def resolve_project(self, named: str | None) -> str:
        """Return the project that the call names, or else the selected one, or else the one that owns the key."""
        selected = named or self.call.project
        if selected:
            return selected
        credential = self.exchange.credential
        if credential and credential.kind == "key":
            key_owner = await self.exchange.fetch_key_owner()
            if key_owner:
                return key_owner.project_id
            hint = "The server does not say whose key this is. Check its URL, or give --project."
            raise Refusal(Code.PROJECT_REQUIRED, hint)
        raise Refusal(Code.PROJECT_REQUIRED)


def json_arguments(args: Arguments) -> dict[str, Any]:
    """Return the arguments as JSON values, without those that are at their defaults."""
    arguments: dict[str, Any] = msgspec.to_builtins(args)
    return arguments
