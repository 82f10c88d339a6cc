import pytest
from mcp import Client, StdioServerParameters, types

from tests.support.installation import SOLAR
from tests.support.raw_client import ref

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(("mode", "version"), [("legacy", "2025-11-25"), ("auto", "2026-07-28")])
async def test_create_consent_wait_and_recover(solar, mode, version):
    forms = []

    async def agree(context, params):
        forms.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": True})

    def connect():
        server = StdioServerParameters(command=SOLAR, args=["mcp"], env=solar.environment, cwd=solar.workspace)
        return Client(server, mode=mode, elicitation_callback=agree)

    async def execute(client, operation, arguments=None, **beside):
        result = await client.call_tool(
            "solar_execute", {"operation": operation, "arguments": arguments or {}, **beside}
        )
        assert not result.is_error, result
        return result.structured_content["data"]

    solar.worker()
    async with connect() as client:
        assert client.protocol_version == version
        creating, consenting = (await execute(client, "operation.new", {"count": 2}))["operation_ids"]
        arguments = {"title": "Sum", "instructions": "expr 6 \\* 7", "provider": "shell", "queue": True}
        task = await execute(client, "task.create", arguments, operation_id=creating)
        authorized = await execute(client, "task.authorize_run", ref(task), operation_id=consenting)
        waited = await execute(client, "task.wait", {"task_id": task["task_id"]})
        assert (waited["status"], waited["result"]["text"]) == ("completed", "42\n")
    async with connect() as client:
        assert await execute(client, "task.create", operation_id=creating, recover_only=True) == task
        assert await execute(client, "task.authorize_run", ref(task), operation_id=consenting) == authorized
    assert len(forms) == 1
    assert "expr 6 \\* 7" in forms[0]
