"""Prompts are Jinja templates beside the code that sends them. A missing variable is an error."""

from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, /, **values: Any) -> str:
    """Fill in a template named by its path in the package, such as `agents/prompts/plan`."""
    return _environment().get_template(template).render(values).strip()


def _source(template: str) -> str:
    folder, _, rest = template.partition("/")
    return (files(f"evomagentic.{folder}") / f"{rest}.jinja").read_text(encoding="utf-8")


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    return Environment(loader=FunctionLoader(_source), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
