"""Prompts are Jinja templates beside the code that sends them. A missing variable is an error."""

from importlib.resources import files
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined


def render(template: str, /, **values: Any) -> str:
    """Fill in a template named by its path in the package, such as `agents/prompts/plan`."""
    return _ENVIRONMENT.get_template(template).render(values).strip()


def _source(template: str) -> str:
    folder, _, rest = template.partition("/")
    return (files(f"evomagentic.{folder}") / f"{rest}.jinja").read_text(encoding="utf-8")


_ENVIRONMENT = Environment(
    loader=FunctionLoader(_source), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
