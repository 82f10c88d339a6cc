"""A peer: huey on SQLite, with every setting at its default. `peer_queues` says how it is driven."""

import sys
import time

from huey import SqliteHuey

role, database = sys.argv[1:]
huey = SqliteHuey(filename=database)


@huey.task()
def job() -> None:
    print(time.monotonic(), flush=True)


if role == "consumer":
    huey.create_consumer().run()
else:
    for _ in sys.stdin:
        enqueued_at = time.monotonic()
        job()
        print(enqueued_at, flush=True)
