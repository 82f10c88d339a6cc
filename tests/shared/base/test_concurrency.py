import anyio
import pytest

from shared.base.concurrency import background

pytestmark = pytest.mark.anyio


async def run_beside(task, block):
    async with background() as tasks:
        tasks.start_soon(task)
        await anyio.wait_all_tasks_blocked()
        return await block()


async def fail():
    raise KeyError from OSError()


async def fail_when_cancelled():
    try:
        await anyio.sleep_forever()
    finally:
        raise ValueError


async def test_its_tasks_end_with_the_block():
    with anyio.fail_after(5):
        assert await run_beside(anyio.sleep_forever, anyio.lowlevel.checkpoint) is None


@pytest.mark.parametrize(("task", "block"), [(anyio.sleep_forever, fail), (fail, anyio.sleep_forever)])
async def test_a_lone_exception_comes_out_as_itself_with_its_own_cause(task, block):
    with pytest.raises(KeyError) as raised:
        await run_beside(task, block)
    assert isinstance(raised.value.__cause__, OSError)


async def test_neither_of_two_exceptions_is_lost():
    with pytest.RaisesGroup(KeyError, ValueError):
        await run_beside(fail_when_cancelled, fail)
