"""The second release's skills that call tools become ready, and serve again after one command."""

import secrets
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa

from evomagentic import LearningMiddleware, Settings
from evomagentic.backends.storage import formats
from evomagentic.backends.storage.tables import skill_evidence
from evomagentic.skills.review import summaries
from support import order_desk
from support.command import command

SAMPLE = Path(__file__).parents[1] / "homes" / "format_5.zip"
DESK = ("--namespace", "desk")


@pytest.mark.parametrize(
    "bring",
    [None, ("import", "desk-all-subjects.zip"), ("import", "desk.zip"), ("skills", "import", "skills/desk")],
    ids=["home", "export with its runs", "export without", "folders"],
)
def test_they_wait_for_approval_and_then_serve(bring, monkeypatch):
    shutil.unpack_archive(SAMPLE)
    monkeypatch.setenv("EVOMAGENTIC_HOME", str(Path("another" if bring else "home").absolute()))
    assert not bring or command(*bring, *DESK).code == 0
    learning = LearningMiddleware(settings=Settings(namespace="desk", learn="skills", read_only=["get_order"]))
    desk = order_desk.Desk(learning)

    assert [skill["state"] for skill in command("skills", "list", "--json", *DESK).json] == ["ready", "ready"]
    assert len(command("skills", "approve", "--all", "--json", *DESK).json) == 2

    result = desk.ask(order_desk.refund_request(162), "buyer-162")["result"]
    learning.wait()
    assert (bool(result.used.skill), desk.shop.writes) == (True, order_desk.refund_of(162))
    # That release stored a wording without its "Please", which only the runs can give back.
    has_runs = bring in (None, ("import", "desk-all-subjects.zip"))
    assert desk.ask(f"{'Please cancel' if has_runs else 'Cancel'} order 230.", "buyer-230")["result"].used.skill
    learning.wait()


def test_the_migration_moves_them_on_postgresql_too(postgres_server):
    shutil.unpack_archive(SAMPLE)
    old, schema = sa.create_engine("sqlite:///home/evomagentic.db"), f"test_{secrets.token_hex(6)}"
    engine = sa.create_engine(sa.make_url(postgres_server.url).set(drivername="postgresql+psycopg"))
    with old.connect() as source, engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {schema}; SET LOCAL search_path TO {schema}")
        formats.migrate(connection, "5")
        for name in ("skills", "skill_versions", "procedures", "procedure_runs", "traces", "cursors"):
            rows = source.execute(sa.Table(name, sa.MetaData(), autoload_with=source).select()).mappings().all()
            connection.execute(sa.Table(name, sa.MetaData(), autoload_with=connection).insert(), [*map(dict, rows)])
        formats.migrate(connection)

        assert [skill.state for skill in summaries(connection, "desk")] == ["ready", "ready"]
        assert "Please cancel order 200." in connection.scalars(sa.select(skill_evidence.c.request)).all()
    old.dispose()
    engine.dispose()
