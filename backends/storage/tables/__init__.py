"""The database as the latest migration leaves it. Each module holds the tables of one part of the product."""

# ruff: noqa: F403
from evomagentic.backends.storage.tables.conversation_tables import *
from evomagentic.backends.storage.tables.log_tables import *
from evomagentic.backends.storage.tables.memory_tables import *
from evomagentic.backends.storage.tables.policy_tables import *
from evomagentic.backends.storage.tables.schema import metadata as metadata
from evomagentic.backends.storage.tables.skill_tables import *

FORMAT = "6"
