"""What a caller may choose for one run, within the operator's settings."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from evomagentic.core.config_files import CEILINGS
from evomagentic.core.errors import InputError, faults_of
from evomagentic.core.settings import LONGEST_NAME, NAME, Settings


class Context(BaseModel, extra="allow", use_attribute_docstrings=True):
    """A run's options. Any other key is passed to your tools, and is never shown to the model."""

    namespace: str | None = Field(None, min_length=1, max_length=LONGEST_NAME, pattern=NAME)
    """The namespace that the run belongs to."""
    subject: str | None = Field(None, max_length=LONGEST_NAME, pattern=NAME)
    """Whom the run is for, such as an app's customer."""
    max_rounds: int | None = Field(None, gt=0)
    """The most turns that agents may take."""
    max_replans: int | None = Field(None, ge=0)
    """The most new plans after the first."""
    max_tokens: int | None = Field(None, gt=0)
    """No model call starts once the run has used this many tokens."""
    max_cost: float | None = Field(None, gt=0)
    """No model call starts once the run has cost this many dollars."""
    timeout: float | None = Field(None, gt=0)
    """Seconds that the run may work."""


def narrow(settings: Settings, context: Any) -> Settings:
    """The settings of one run. Inside another graph, `context` is the parent's and may be of any type."""
    given = context if isinstance(context, Mapping) else {n: getattr(context, n, None) for n in Context.model_fields}
    try:
        chosen = Context.model_validate({name: given.get(name) for name in Context.model_fields})
    except ValidationError as error:
        raise InputError(f"The run's context is not valid: {faults_of(error)}.") from error
    update = chosen.model_dump(exclude_none=True)
    for name in CEILINGS:
        if name in update and (ceiling := getattr(settings, name)) is not None:
            update[name] = min(update[name], ceiling)
    return settings.model_copy(update=update)
