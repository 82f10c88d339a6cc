import pytest

from gateway.calls.call import Caller, Role
from gateway.console.access import ConsoleAccess
from gateway.console.app import build
from gateway.pipeline.pipeline import serve_pipeline
from tests.support.console import Visitor


@pytest.fixture
async def signed_out(home, store, clock, tmp_path):
    access = ConsoleAccess(7000, can_act=True)
    async with (
        serve_pipeline(home, store, Caller(Role.OPERATOR, "console", str(tmp_path))) as pipeline,
        Visitor(build(pipeline, access, clock), access) as visitor,
    ):
        yield visitor


@pytest.fixture
async def console(signed_out):
    assert (await signed_out.open(signed_out.access.sign_in_url)).status == 200
    return signed_out
