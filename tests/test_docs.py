"""The manual says what the code does."""

import inspect
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import pytest
import typer

from evomagentic import build_graph
from evomagentic.agents.team import BUILT_IN
from evomagentic.cli.app import app
from support.scripted import script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), ROOT / "CHANGELOG.md"]


def drawn():
    """The compiled graph in Mermaid, with the agents as one node, and without the ways out of a limit or an outage."""
    agents, targets = {member.name for member in BUILT_IN}, {}
    for edge in build_graph(script()).get_graph().edges:
        source, target = ("agent" if name in agents else name for name in (edge.source, edge.target))
        if "__" not in source + target and (target != "finish" or source == "verify"):
            targets.setdefault(source, set()).add(target)
    return "".join(
        f"  {source} --> {' & '.join(sorted(targets[source]))}\n"
        for source in sorted(targets, key=lambda name: (name != "intake", name))
    )


def test_the_architecture_shows_the_compiled_graph():
    assert f"flowchart LR\n{drawn()}```" in (ROOT / "docs" / "architecture.md").read_text(), drawn()


def test_the_lists_of_commands_and_settings_are_those_of_the_code():
    pages = runpy.run_path(str(ROOT / "docs" / "generate.py"))["pages"]()
    assert [page.name for page, text in pages.items() if page.read_text() != text] == [], "run docs/generate.py"


def test_every_model_that_is_named_is_one_that_its_client_lists():
    texts = [path.read_text() for path in (*PAGES, *(ROOT / "examples").rglob("*.py"))]
    packages = {"openai": "openai", "anthropic": "anthropic", "google_genai": "google_genai"}
    packages |= {"bedrock": "aws", "openrouter": "openrouter"}
    named = set(re.findall(rf"\b({'|'.join(packages)}):([\w./-]*\w)", "\n".join(texts)))
    openais, _, retiring = inspect.getsource(import_module("openai.types.shared.chat_model")).partition("Deprecated")
    current = {
        "openai": set(re.findall('"(.*?)"', openais)) - set(re.findall('"(.*?)"', retiring)),
        "anthropic": set(re.findall('"(.*?)"', inspect.getsource(import_module("anthropic.types.model")))),
    }
    assert {provider for provider, _ in named} == packages.keys()
    for provider, name in named:
        profiles = import_module(f"langchain_{packages[provider]}.data._profiles")._PROFILES
        assert name in profiles and name in current.get(provider, profiles), f"{provider}:{name}"
        assert profiles[name].get("status") != "deprecated", f"{provider}:{name}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_parse(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text := page.read_text()):
        assert (target := page.parent / path if path else page).exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    shell = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    for line in re.findall(r"^evomagentic (.*)", shell, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        assert command.make_context("evomagentic", words), line
