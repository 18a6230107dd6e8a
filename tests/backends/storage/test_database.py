import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine, inspect

from evomagentic import Settings
from evomagentic.backends.storage import formats
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import FORMAT, metadata
from evomagentic.core.errors import InputError
from support.command import command
from support.scripted import solved


def test_the_migrations_make_the_tables_that_the_code_uses(either_database, tmp_path):
    with Home.of(Settings(home=tmp_path / "100% mine?")).engine.connect() as connection:
        context = MigrationContext.configure(connection)
        assert (context.get_current_revision(), compare_metadata(context, metadata)) == (FORMAT, [])


def schema_of(connection):
    """Each table's columns and indexes, and whether it reuses the numbers of deleted rows."""
    found, ddl = inspect(connection), dict(connection.exec_driver_sql("SELECT name, sql FROM sqlite_master").all())
    return {
        name: (
            [{**column, "type": str(column["type"])} for column in found.get_columns(name)],
            found.get_indexes(name, include_auto_indexes=True),
            "AUTOINCREMENT" in ddl[name],
        )
        for name in found.get_table_names()
    }


@pytest.mark.parametrize("sample", sorted(Path(__file__).parents[2].glob("homes/format_*")), ids=lambda path: path.stem)
def test_a_released_format_is_made_exactly_as_its_release_made_it(sample, tmp_path):
    with zipfile.ZipFile(sample) as archive:
        path = archive.extract("home/evomagentic.db", tmp_path / "sample")
    with create_engine(f"sqlite:///{path}", poolclass=NullPool).begin() as released:
        expected = schema_of(released)
    with create_engine("sqlite://", poolclass=NullPool).begin() as connection:
        formats.migrate(connection, sample.stem.removeprefix("format_"))
        assert schema_of(connection) == expected


def test_many_can_open_a_new_home_at_once(either_database):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: Home.of(Settings()).journal("a").put(str(n), {"n": n}), range(8)))
    home = Home.of(Settings())
    assert [home.journal("a").get(str(n)) for n in range(8)] == [{"n": n} for n in range(8)]
    assert home.journal("b").get("0") is None


def test_a_home_of_a_newer_format_is_refused_untouched(either_database, server):
    def everything():
        with home.engine.connect() as connection:
            return [
                connection.exec_driver_sql(f"SELECT * FROM {name}").all()
                for name in ("alembic_version", *metadata.tables)
            ]

    command("run", "What is 6 times 7?", *server.will(*solved()).flags)
    home = Home.of(Settings())
    with home.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    before = everything()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("evomagentic.backends.storage.home._servers", {})
        for arguments in (("run", "Again.", *server.flags), ("runs", "prune", "--older-than", "0"), ("memory", "list")):
            outcome = command(*arguments)
            assert outcome.code == 2 and "format 99, from a newer evomagentic" in outcome.err
    assert everything() == before and list(home.folders.names())


def test_any_text_and_number_can_be_stored(either_database, server):
    (journal := Home.of(Settings()).journal("a")).put("b", value := {"Infinity": [-float("inf"), 'a " NaN']})
    assert journal.get("b") == value
    odd = "a\0b \U0001f9a4 %s %(x)s \\u0000 '; --"
    result = command("run", odd, "--type", odd, "--learn", "all", "--json", *server.will(*solved(odd)).flags)
    assert result.code == 0 and "could not" not in result.err, result.err
    assert command("feedback", result.json["run_id"], "--bad", "--note", odd, "--answer", odd).code == 0
    assert odd[3:] in command("runs", "show", result.json["run_id"], "--json").json["outcome"]["note"]


def test_a_damaged_database_is_named_and_left_alone(tmp_path):
    (tmp_path / "evomagentic.db").write_text("not a database, but long enough to be read as one")
    with pytest.raises(InputError, match=r"evomagentic\.db"):
        Home(tmp_path).runs.latest("default", None, 1)
    assert (tmp_path / "evomagentic.db").read_text().startswith("not a database")
