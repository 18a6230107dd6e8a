"""JSON schemas in the strict form that every provider's constrained output takes."""

from collections.abc import Mapping
from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}


def object_of(properties: Mapping[str, Schema] | None = None, /, **more: Schema) -> Schema:
    fields = {**(properties or {}), **more}
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
