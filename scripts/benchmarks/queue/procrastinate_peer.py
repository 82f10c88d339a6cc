"""A peer: procrastinate on PostgreSQL, with every setting at its default. `peer_queues` says how it is driven."""

import logging
import sys
import time

from procrastinate import App, PsycopgConnector

# Its warning about an app in `__main__` is for tasks that have no name of their own.
logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)

role, database = sys.argv[1:]
app = App(connector=PsycopgConnector(conninfo=database))


# Its faster kind of task: a plain function would first be handed to a thread.
@app.task(name="job")
async def job() -> None:
    print(time.monotonic(), flush=True)


if role == "consumer":
    app.run_worker()
else:
    with app.open():
        app.schema_manager.apply_schema()
        for _ in sys.stdin:
            enqueued_at = time.monotonic()
            job.defer()
            print(enqueued_at, flush=True)
