"""Bring a database to the current format."""

import threading
from pathlib import Path

from sqlalchemy import Connection, inspect, text

from evomagentic.backends.storage.tables import FORMAT
from evomagentic.core.errors import InputError

# Alembic keeps its context in module globals.
_migrating = threading.Lock()


def is_current(connection: Connection, name: str) -> bool:
    """Whether the database has the current format. Raise InputError if it has a newer one."""
    if not inspect(connection).has_table("alembic_version"):
        return False
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    if found is not None and (not found.isdigit() or int(found) > int(FORMAT)):
        raise InputError(f"{name} has format {found}, from a newer evomagentic. Upgrade, or use another home.")
    return found == FORMAT


def migrate(connection: Connection, to: str = FORMAT) -> None:
    """Migrate the database within the caller's transaction, so that a crash cannot leave it half done."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with _migrating:
        command.upgrade(config, to)
