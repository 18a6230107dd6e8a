import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from evomagentic import Settings, feedback
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import FORMAT, metadata
from evomagentic.core.errors import InputError
from support.scripted import script, solve, solved


def test_the_migrations_make_the_tables_that_the_code_uses(tmp_path):
    with Home(tmp_path / "100% mine?").engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, metadata)) == (FORMAT, [])


def test_a_home_of_format_1_keeps_its_runs_and_they_take_feedback(tmp_path):
    result = solve(script(*solved()), settings={"home": tmp_path})
    with sqlite3.connect(tmp_path / "evomagentic.db") as connection:
        added = metadata.tables.keys() - {"runs", "journal"}
        connection.executescript("".join(f"DROP TABLE {name};" for name in added))
        connection.execute("UPDATE alembic_version SET version_num = '1'")
    feedback(result.run_id, False, settings=Settings(home=tmp_path))
    stored = Home(tmp_path).runs.find(result.run_id).result
    assert (stored.answer, stored.correct) == ("42", False)


def test_many_can_open_a_new_home_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Home(tmp_path).journal("a").put(str(n), {"n": n}), range(8)))
    assert [Home(tmp_path).journal("a").get(str(n)) for n in range(8)] == [{"n": n} for n in range(8)]
    assert Home(tmp_path).journal("b").get("0") is None


def test_a_damaged_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "evomagentic.db").write_text("not a database, but long enough to be read as one")
    with pytest.raises(InputError, match=r"evomagentic\.db"):
        Home(tmp_path).runs.latest("default", None, 1)
    assert (tmp_path / "evomagentic.db").read_text().startswith("not a database")
