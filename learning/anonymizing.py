"""Take callers' text and files out of the rows of an export. The operator's stay, and so does what holds no text."""

from typing import Any

from evomagentic.backends.storage.learned_rows import Rows, without_orphans
from evomagentic.skills.procedures.procedure import Procedure

Row = dict[str, Any]


def anonymized(rows: Rows) -> Rows:
    """Any row with a subject goes, and what belongs to it."""
    kept = {name: [row for row in table if not row.get("subject")] for name, table in rows.items()}
    # The operator's skills answer callers too, and a use holds the answer.
    kept["skill_uses"] = [row | {"text": ""} for row in rows["skill_uses"]]
    kept["procedures"] = [row | {"body": _public(Procedure.model_validate(row["body"]))} for row in rows["procedures"]]
    searchable = {row["id"] for name in ("experiences", "facts", "skills") for row in kept[name]}
    searchable |= {row["run_id"] for table in kept.values() for row in table if "run_id" in row and "subject" in row}
    kept["passages"] = [row for row in rows["passages"] if row["key"] in searchable]
    return without_orphans(kept)


def _public(procedure: Procedure) -> Row:
    """Without the wordings that only one or two callers have used."""
    templates = tuple(template for template in procedure.templates if template not in procedure.private)
    wordings = tuple(wording for wording in procedure.wordings if wording.template in templates)
    public = procedure.model_copy(update={"templates": templates, "wordings": wordings, "private": ()})
    return public.model_dump(mode="json")
