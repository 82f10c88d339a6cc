"""A guard for the commands that change the machine outside the pipeline: a running task may not use them."""

import os

from gateway.cli import options
from gateway.pipeline import nesting
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import open_store


def refuse_in_a_run(home: Home, *, needs_store: bool) -> None:
    """Refuse if a running task started this process.

    If the store cannot be opened, the question has no answer. That is a refusal too when `needs_store` is set.
    """

    async def descends_from_a_run() -> bool:
        async with open_store(home) as store:
            return await nesting.descends_from_a_run(store)

    try:
        has_store = home.is_shared or os.path.exists(home.database)  # noqa: PTH110 (Path.exists may raise)
        is_nested = has_store and options.run_async(descends_from_a_run())
    except Refusal:
        if needs_store:
            raise
        return
    if is_nested:
        raise Refusal(Code.NESTED_CALLER)
