"""Prompts are Jinja templates beside the code that sends them. A missing variable is an error."""

from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined, Template

_ENVIRONMENT = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render(template: str, /, **values: Any) -> str:
    """Fill in a template named by its path in the package, such as `agents/prompts/plan`."""
    return _load(template).render(values).strip()


@cache
def _load(template: str) -> Template:
    folder, _, rest = template.partition("/")
    return _ENVIRONMENT.from_string((files(f"evomagentic.{folder}") / f"{rest}.jinja").read_text(encoding="utf-8"))
