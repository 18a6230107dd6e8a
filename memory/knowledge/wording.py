"""The graph's prompts. What a model wrote is always shown as a quotation."""

from evomagentic.core.clipping import quoted
from evomagentic.core.templates import render


def say(template: str, /, **values: object) -> str:
    return render(f"memory/knowledge/prompts/{template}", quoted=quoted, **values)
