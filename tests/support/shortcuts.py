"""Work that hundreds of tests would each repeat, done once in a process."""

import functools
import secrets

import typer.main
from sqlalchemy import create_engine, inspect, update

from evomagentic.backends.storage import formats, tables

_migrate = formats.migrate


def take_shortcuts(monkeypatch):
    monkeypatch.setattr(formats, "migrate", _copy_or_migrate)
    monkeypatch.setattr(typer.main, "get_command", _command_of)


_command_of = functools.cache(typer.main.get_command)


@functools.cache
def _new_database():
    """The statements that make what the migrations make."""
    with create_engine("sqlite://").connect() as connection:
        _migrate(connection)
        connection.commit()
        statements = list(connection.connection.driver_connection.iterdump())
    return [statement for statement in statements if statement not in ("BEGIN TRANSACTION;", "COMMIT;")]


def _copy_or_migrate(connection, to=tables.FORMAT):
    """Only a new SQLite home is copied. An older one, and every one in PostgreSQL, goes through the migrations."""
    if to != tables.FORMAT or connection.dialect.name != "sqlite" or inspect(connection).get_table_names():
        _migrate(connection, to)
        return
    for statement in _new_database():
        connection.connection.driver_connection.execute(statement)
    connection.execute(update(tables.identity).values(id=secrets.token_hex(8)))
