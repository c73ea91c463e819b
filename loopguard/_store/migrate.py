"""Alembic, imported only when a file is new or out of date."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

_PACKAGE = Path(__file__).parent.parent
# The wheel carries the revisions inside the package; a checkout has them beside it.
_SHIPPED = _PACKAGE / "_migrations"
SCRIPTS = _SHIPPED if _SHIPPED.is_dir() else _PACKAGE.parent / "migrations"

_one_at_a_time = threading.Lock()  # Alembic keeps the running migration in module globals


def knows(revision: str) -> bool:
    return any(script.revision == revision for script in ScriptDirectory(SCRIPTS).walk_revisions())


def upgrade(connection: Connection) -> None:
    """Bring the schema up to date in one transaction, so that a crash leaves it as it was."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
    with _one_at_a_time:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        command.upgrade(config, "head")
        connection.commit()
