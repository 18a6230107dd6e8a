"""Bring an answer into the caller's `response_format`."""

import json
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, ValidationError

from evomagentic.agents.manager import MANAGER
from evomagentic.agents.prompting import brief
from evomagentic.backends.models.replies import json_values
from evomagentic.runtime.run import Run


async def shape(run: Run, answer: str, form: type[BaseModel]) -> str | None:
    """Return the answer as JSON that fits `form`, or None. The model is called only if it does not fit already."""

    def accepted(value: Any) -> str:
        text = json.dumps(value, ensure_ascii=False)
        form.model_validate_json(text)
        return text

    for value in json_values(run.files.whole(answer)):
        # With every field optional, any object at all would fit.
        if value.keys() & form.model_json_schema().get("properties", value).keys():
            with suppress(ValidationError):
                return accepted(value)
    return await run.models.ask_for(MANAGER, brief(run, "shape", answer=answer), form.model_json_schema(), accepted)
