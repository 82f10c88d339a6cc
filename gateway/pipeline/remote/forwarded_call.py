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
    # The server keeps the answer under the call's operation id, so our own journal need not.
    is_journalled: bool = False

    @property
    def operation_id(self) -> str:
        assert self.trace.operation_id is not None
        return self.trace.operation_id

    async def send(self, name: str, arguments: dict[str, Any]) -> LedgerReply:
        route = ROUTES[name]
        self.exchange.require(route.needs)
        given = {name: value for name, value in arguments.items() if name != "project_id"}
        if "{project_id}" in route.path:
            given["project_id"] = await self.project(arguments.get("project_id"))
        return await self.exchange.send(route, given)

    async def change(self, name: str, arguments: dict[str, Any]) -> LedgerReply:
        """Send the request that the call's operation id stands for."""
        answer = await self.send(name, arguments | {"operation_id": self.operation_id})
        self.is_journalled = answer.is_solar
        return answer

    async def project(self, named: str | None) -> str:
        if selected := named or self.call.project:
            return selected
        credential = self.exchange.credential
        if credential and credential.kind == "key":
            if whose := await self.exchange.whose_key():
                return whose.project_id
            raise Refusal(
                Code.PROJECT_REQUIRED, "The server does not say whose key this is. Check its URL, or give --project."
            )
        raise Refusal(Code.PROJECT_REQUIRED)


def given(args: Arguments) -> dict[str, Any]:
    """As JSON has them, without the defaults."""
    arguments: dict[str, Any] = msgspec.to_builtins(args)
    return arguments
