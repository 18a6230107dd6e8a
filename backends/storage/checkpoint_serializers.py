"""How values are written into checkpoints. Nothing is pickled."""

from langgraph.checkpoint.base import Checkpoint, empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from evomagentic.backends.storage.database import State
from evomagentic.core.state import STORED_TYPES


def for_runs() -> JsonPlusSerializer:
    return JsonPlusSerializer(allowed_msgpack_modules=STORED_TYPES)


def for_states() -> JsonPlusSerializer:
    return JsonPlusSerializer(allowed_msgpack_modules=())


def checkpoint_of(state: State) -> Checkpoint:
    checkpoint = empty_checkpoint()
    checkpoint["channel_values"] = state
    checkpoint["channel_versions"] = dict.fromkeys(state, checkpoint["id"])
    return checkpoint
