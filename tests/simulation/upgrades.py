"""A newer version takes the store over in mid-history, while processes of the older one are still at work."""

from shared.store import open_store
from tests.support import migrations

_ADDITIVE = """-- additive
    ALTER TABLE tasks ADD COLUMN colour TEXT NOT NULL DEFAULT 'none';
    CREATE TABLE colours (task_id TEXT REFERENCES tasks (id))"""


def _rebuilding_runs(sql):
    """A migration that changes a constraint of a table that others refer to."""
    table, *indexes = (text for (text,) in sql("SELECT sql FROM sqlite_schema WHERE tbl_name = 'runs' AND sql NOTNULL"))
    stricter = table.replace("TABLE runs", "TABLE new_runs").removesuffix(")") + ", CHECK (attempt > 0))"
    copying = "INSERT INTO new_runs SELECT * FROM runs ORDER BY rowid"
    script = ";".join([stricter, copying, "DROP TABLE runs", "ALTER TABLE new_runs RENAME TO runs", *indexes])
    return {"sqlite": script, "postgresql": "ALTER TABLE runs ADD CHECK (attempt > 0)"}


async def upgrade(world, home, stack, *, is_additive):
    """Returns the newer version's store, whose first use has migrated the file."""
    with migrations.added(_ADDITIVE if is_additive else _rebuilding_runs(world.invariants.sql)):
        store = await stack.enter_async_context(open_store(home, world.clock))
        await store.read(id)
    return store
