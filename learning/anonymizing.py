"""Take callers' text and files out of the rows of an export. The operator's stay, and so does what holds no text."""

from typing import Any

from evomagentic.backends.storage.learned_rows import Rows, without_orphans
from evomagentic.memory.facts import KnownFact
from evomagentic.memory.methods import MethodStep, cues_of
from evomagentic.skills.procedures.procedure import Procedure

Row = dict[str, Any]


def anonymized(rows: Rows) -> Rows:
    """Any row with a subject goes, but for methods and the operator's notes, which lose their callers' words."""
    kept = {name: [row for row in table if not row.get("subject")] for name, table in rows.items()}
    kept["methods"] += [_method(row) for row in rows["methods"] if row["subject"]]
    notes = [_note(row) for row in rows["facts"] if row["subject"] and _is_general(KnownFact(**row))]
    # The operator's skills answer callers too, and a use holds the answer.
    kept["skill_uses"] = [row | {"text": ""} for row in rows["skill_uses"]]
    kept["procedures"] = [row | {"body": _public(Procedure.model_validate(row["body"]))} for row in rows["procedures"]]
    searchable = {row["id"] for name in ("experiences", "facts", "skills") for row in kept[name]}
    searchable |= {row["run_id"] for row in kept["type_examples"]}
    texts = {(note["id"], note["text"]) for note in notes}
    kept["passages"] = [
        row for row in rows["passages"] if row["key"] in searchable or (row["key"], row["text"]) in texts
    ]
    kept["facts"] += notes
    return without_orphans(kept)


def _public(procedure: Procedure) -> Row:
    """Without the wordings that only one or two callers have used."""
    templates = tuple(template for template in procedure.templates if template not in procedure.private)
    wordings = tuple(wording for wording in procedure.wordings if wording.template in templates)
    public = procedure.model_copy(update={"templates": templates, "wordings": wordings, "private": ()})
    return public.model_dump(mode="json")


def _method(row: Row) -> Row:
    """Of its request, only the words that are in its tools' names are left."""
    cues = cues_of(frozenset(row["intent"]), [MethodStep(**step) for step in row["steps"]])
    return row | {"subject": f"run={row['run_id']}", "intent": sorted(cues)}


def _is_general(fact: KnownFact) -> bool:
    return fact.common and fact.origin is not None and not fact.origin.personal


def _note(row: Row) -> Row:
    return row | {"subject": f"run={row['run_id']}", "signature": None, "origin": {"layout": row["origin"]["layout"]}}
