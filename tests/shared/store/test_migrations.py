import hashlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.upkeep.migrate import migrate
from gateway.upkeep.move import move
from shared.base.errors import Code, Refusal
from shared.installation.home import Home
from shared.store import open_store, schema, sql_text
from shared.store.schema import VERSION
from tests.support import migrations, postgres
from tests.support.outsider import connected

pytestmark = pytest.mark.anyio

FAMILY = """
    CREATE TABLE parents (id TEXT PRIMARY KEY, size INTEGER, CONSTRAINT is_small CHECK (size < 10));
    CREATE TABLE children (parent_id TEXT REFERENCES parents (id));
    INSERT INTO parents VALUES ('a', 1); INSERT INTO children VALUES ('a');
"""
WIDER = {
    "sqlite": """
        CREATE TABLE new_parents (id TEXT PRIMARY KEY, size INTEGER, CONSTRAINT is_small CHECK (size < 100));
        INSERT INTO new_parents SELECT * FROM parents;
        DROP TABLE parents;
        ALTER TABLE new_parents RENAME TO parents;
    """,
    "postgresql": "ALTER TABLE parents DROP CONSTRAINT is_small, ADD CONSTRAINT is_small CHECK (size < 100)",
}


def upgrade(home, *scripts, with_backup=False, force=False):
    with migrations.added(*scripts):
        return migrate(home, with_backup=with_backup, force=force)


def sql(home, statement):
    with connected(home) as other:
        return other.execute(statement).fetchall()


def stored_format(home):
    return sql(home, "SELECT version FROM schema_version" if home.is_shared else "PRAGMA user_version")[0][0]


async def refusal(call):
    with pytest.raises(Refusal) as refused:
        await call
    return refused.value.code


def test_a_released_migration_never_changes():
    digest = hashlib.sha256(schema.MIGRATIONS[0].files[""].read_bytes()).hexdigest()
    assert digest == "c4fbf5c006dc7ff464f3547e5b063add0c436c0e03ddc6ff7d95f620862ee6ed"


@pytest.mark.parametrize("names", [["0002_a.sql"], ["0001_a.sql", "0001_b.sql"], ["0001_a.sqlite.sql"]])
def test_a_gap_a_shared_number_or_half_a_pair_is_refused(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(ValueError, match="should be migration"):
        schema.find_migrations(tmp_path)


@given(st.lists(st.text("a;'\"-/*\n?:", max_size=8), min_size=1, max_size=4), st.sampled_from(["", ";", "; -- it's"]))
def test_a_script_is_split_at_its_statements_and_its_literals_are_left_alone(texts, ending):
    literals = ["'" + text.replace("'", "''") + "'" for text in texts]
    script = "; /* ?'; */ ".join(f"SELECT {literal}, ? -- '?;\n" for literal in literals) + ending
    with closing(sqlite3.connect(":memory:")) as connection:
        filled = sql_text.substitute(r"\?", lambda _: "7", script)
        rows = [row for statement in sql_text.statements(filled) for row in connection.execute(statement)]
    assert rows == [(text, 7) for text in texts]


async def test_every_statement_runs_and_no_literal_is_rewritten(store, home):
    script = """
        -- It's a comment; with TEXT.
        CREATE TABLE notes (id INTEGER, kind TEXT DEFAULT 'TEXT', note TEXT DEFAULT 'an INTEGER; :now?', at BIGINT);
        INSERT INTO notes (id, at) VALUES (1, :now); UPDATE notes SET note = note || CAST(id AS TEXT)"""
    before = store.now()
    upgrade(home, script)
    ((kind, note, at),) = sql(home, "SELECT kind, note, at FROM notes")
    assert (kind, note, stored_format(home)) == ("TEXT", "an INTEGER; :now?1", VERSION + 1)
    assert at > before


async def test_a_constraint_of_a_table_that_others_refer_to_can_change(store, home):
    upgrade(home, FAMILY)
    if home.is_shared:
        upgrade(home, FAMILY, WIDER)
    with migrations.added(FAMILY, WIDER):
        async with open_store(home) as later:
            await later.write(lambda tx, now: tx.execute("INSERT INTO parents VALUES ('b', 50)"))
            for forbidden in ("INSERT INTO parents VALUES ('c', 500)", "INSERT INTO children VALUES ('nobody')"):
                with pytest.raises(Exception, match=r"(?i)constraint"):
                    await later.write(lambda tx, statement, now: tx.execute(statement), forbidden)
    assert sql(home, "SELECT size FROM children JOIN parents ON id = parent_id") == [(1,)]


@pytest.mark.parametrize("fault", ["DELETE FROM parents", "UPDATE parents SET size = 10", "DROP TABLE absent"])
async def test_a_migration_that_fails_or_leaves_a_dangling_reference_changes_nothing(store, home, fault):
    upgrade(home, FAMILY)
    with pytest.raises(Refusal, match=f"Migration {VERSION + 3}") as refused:
        upgrade(home, FAMILY, "INSERT INTO parents VALUES ('b', 2)", fault, with_backup=not home.is_shared)
    assert refused.value.code is Code.MIGRATION_FAILED
    assert (sql(home, "SELECT * FROM parents"), stored_format(home)) == ([("a", 1)], VERSION + 1)
    assert list(home.backups.glob("*")) == []


async def test_a_reference_that_dangled_before_does_not_keep_a_store_from_opening(home):
    upgrade(home)
    sql(home, "INSERT INTO result_chunks VALUES ('no such run', 0, '')")
    assert upgrade(home, FAMILY).to_format == VERSION + 1


async def test_an_embedded_store_is_backed_up_once_and_migrated_at_its_first_use(home):
    upgrade(home, FAMILY)
    (unfinished := home.backups / ".upgrade-killed").mkdir(parents=True)
    with migrations.added(FAMILY, "UPDATE parents SET size = 2"):
        for _ in range(2):
            async with open_store(home) as later:
                assert await later.read_inline(lambda tx: tx.value("SELECT size FROM parents")) == 2
    (backup,) = home.backups.iterdir()
    with closing(sqlite3.connect(backup)) as copy:
        assert copy.execute("SELECT size, user_version FROM parents, pragma_user_version").fetchall() == [
            (1, VERSION + 1)
        ]
    assert (backup.stat().st_mode & 0o777, unfinished.exists()) == (0o600, False)


def test_processes_that_start_together_migrate_once_and_take_one_backup(home):
    upgrade(home, FAMILY)

    async def use():
        async with open_store(home) as later:
            return await later.read(lambda tx: tx.value("SELECT size FROM parents"))

    with migrations.added(FAMILY, "UPDATE parents SET size = size + 1"), ThreadPoolExecutor(8) as threads:
        assert list(threads.map(anyio.run, [use] * 8)) == [2] * 8
    assert len(list(home.backups.iterdir())) == 1


async def test_a_store_that_cannot_be_backed_up_is_not_migrated(store, home):
    await store.read(id)
    home.backups.touch()
    with pytest.raises(Refusal) as refused:
        upgrade(home, FAMILY, with_backup=True)
    assert (refused.value.code, stored_format(home)) == (Code.BACKUP_FAILED, VERSION)


async def test_an_additive_migration_leaves_older_processes_running_and_any_other_shuts_them_out(gateway, home):
    additive = "-- additive\nALTER TABLE tasks ADD COLUMN colour TEXT"
    await gateway.ended()
    upgrade(home, additive)
    assert (await gateway.ended())["status"] == "completed"
    async with open_store(home) as started_since:
        assert await started_since.read(lambda tx: tx.value("SELECT COUNT(*) FROM tasks")) == 2

    upgrade(home, additive, FAMILY, "-- additive\nCREATE TABLE more (id TEXT)")
    assert await gateway.refusal("task.list") == "restart_required"
    async with open_store(home) as too_old:
        assert await refusal(too_old.read(id)) is Code.STORE_TOO_NEW
    with migrations.added(additive, FAMILY):
        async with open_store(home) as new_enough:
            assert await new_enough.write(lambda tx, now: tx.execute("DELETE FROM children")) == 1


@pytest.mark.only_on("postgresql")
async def test_only_the_migrate_command_migrates_a_shared_database(gateway, home):
    with migrations.added(FAMILY):
        async with open_store(home) as later:
            assert await refusal(later.read(id)) is Code.MIGRATION_REQUIRED
            assert await refusal(later.write(lambda tx, now: None)) is Code.MIGRATION_REQUIRED
            assert (await gateway.ended())["status"] == "completed"
            migrate(home, with_backup=False, force=False)
            assert await later.read(lambda tx: tx.value("SELECT size FROM parents")) == 1


@pytest.mark.only_on("postgresql")
def test_both_databases_end_up_with_the_same_columns_indexes_and_byte_order(tmp_path, url):
    embedded, shared = Home(tmp_path / "embedded"), Home(tmp_path / "shared", url)
    for home in (embedded, shared):
        upgrade(home)
    ours = "table_schema = 'solar' AND table_name NOT IN ('commits', 'schema_version')"
    columns = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    assert set(sql(embedded, columns)) == set(
        sql(shared, f"SELECT table_name, column_name FROM information_schema.columns WHERE {ours}")
    )
    indexes = "SELECT indexname FROM pg_indexes WHERE schemaname = 'solar' EXCEPT SELECT conname FROM pg_constraint"
    assert set(sql(embedded, "SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL")) == set(
        sql(shared, indexes)
    )
    unlike = "data_type = 'integer' OR (data_type = 'text' AND collation_name IS DISTINCT FROM 'C')"
    assert sql(shared, f"SELECT column_name FROM information_schema.columns WHERE {ours} AND ({unlike})") == []


@pytest.mark.only_on("postgresql")
def test_a_store_with_a_rebuilt_table_can_be_copied_to_postgresql(tmp_path, url):
    emptied = "DELETE FROM children; DELETE FROM parents"
    upgrade(embedded := Home(tmp_path / "solar"), FAMILY, WIDER, emptied)
    sql(embedded, "INSERT INTO parents VALUES ('b', 50)")
    sql(embedded, "INSERT INTO children VALUES ('b')")
    with migrations.added(FAMILY, WIDER, emptied):
        move(Home(embedded.root, url))
    assert postgres.sql(url, "SELECT size FROM children JOIN parents ON id = parent_id") == [(50,)]
