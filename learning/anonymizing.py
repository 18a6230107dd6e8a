"""Take callers' text and files out of the rows of an export. The operator's stay, and so does what holds no text."""

from typing import Any

from evomagentic.backends.storage.learned_rows import Rows, without_orphans
from evomagentic.skills.folders import without_private_wordings
from evomagentic.skills.skill import Skill

Row = dict[str, Any]


def anonymized(rows: Rows) -> Rows:
    """Any row with a subject goes, and what belongs to it."""
    kept = {name: [row for row in table if not row.get("subject")] for name, table in rows.items()}
    # The operator's skills answer callers too, and a use holds the answer.
    kept["skill_uses"] = [row | {"text": ""} for row in rows["skill_uses"]]
    kept["skill_versions"] = [row | {"body": _public(row["body"])} for row in rows["skill_versions"]]
    searchable = {row["id"] for name in ("experiences", "facts", "skills") for row in kept[name]}
    searchable |= {row["run_id"] for table in kept.values() for row in table if "run_id" in row and "subject" in row}
    kept["passages"] = [row for row in rows["passages"] if row["key"] in searchable]
    return without_orphans(kept)


def _public(skill: Row) -> Row:
    return without_private_wordings(Skill.model_validate(skill)).model_dump(mode="json")
