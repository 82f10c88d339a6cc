"""Later versions of Solar: this one's code, with more migrations."""

import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from shared.store import schema


@contextmanager
def added(*migrations):
    """A store that is opened in this block has these too. Each is a script, or a script for each database."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(Path(schema.__file__).with_name("migrations"), folder, dirs_exist_ok=True)
        for number, migration in enumerate(migrations, start=schema.VERSION + 1):
            forms = migration if isinstance(migration, dict) else {"": migration}
            for database, script in forms.items():
                name = ".".join(filter(None, (f"{number:04}_later", database, "sql")))
                Path(folder, name).write_text(script)
        with patch.object(schema, "MIGRATIONS", schema.find_migrations(Path(folder))):
            yield
