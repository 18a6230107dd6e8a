"""The form of the progress ledger that both peers' prompts ask for."""

from collections.abc import Iterable

from evomagentic.core.schemas import Schema


def ledger_schema(agents: Iterable[str]) -> Schema:
    """As with the team's own ledger, the next speaker has to be on the team."""
    flag = _reasoned({"type": "boolean"})
    return _closed(
        is_request_satisfied=flag,
        is_in_loop=flag,
        is_progress_being_made=flag,
        next_speaker=_reasoned({"type": "string", "enum": list(agents)}),
        instruction_or_question=_reasoned({"type": "string"}),
    )


def _reasoned(answer: Schema) -> Schema:
    return _closed(reason={"type": "string"}, answer=answer)


def _closed(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
