"""The conditions by name."""

import ast
import hashlib
import importlib
import inspect
import re
from pathlib import Path

from evomagentic.core.errors import InputError, missing_extra
from evomagentic.core.importing import import_path
from evomagentic.core.learner import Learner
from evomagentic.evals.condition import Condition
from evomagentic.evals.controls import Bare, Program, Team
from evomagentic.evals.learning import LEARNING_CONDITIONS, Default, team_with
from evomagentic.evals.skills_only import SkillsOnly

_BUILT_IN: dict[str, type[Condition]] = {
    "bare": Bare,
    "program": Program,
    "default": Default,
    "skills-only": SkillsOnly,
    "c0": Team,
    **LEARNING_CONDITIONS,
}
_PEERS = {
    "create-agent": ("create_agent", "CreateAgent"),
    "autogen": ("autogen", "AutoGen"),
    "agent-framework": ("agent_framework", "AgentFramework"),
}


def find_condition(name: str) -> type[Condition]:
    """A built-in condition, a peer, or a user's own condition or learner by `module:Class` or `file.py:Class`."""
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if name in _PEERS:
        module, attribute = _PEERS[name]
        try:
            found = getattr(importlib.import_module(f"evomagentic.evals.peers.{module}"), attribute)
        except ImportError as error:
            raise missing_extra(f"The condition {name}", "peers") from error
    elif ":" in name:
        found = import_path(name)
    else:
        known = ", ".join([*_BUILT_IN, *_PEERS])
        raise InputError(f"There is no condition {name!r}. Choose from {known}, or name your own as file.py:Class.")
    if isinstance(found, type) and issubclass(found, Learner):
        return team_with("none", learners=[found])
    if not (isinstance(found, type) and issubclass(found, Condition)):
        raise InputError(f"{name} is not a subclass of evomagentic.Learner or evomagentic.evals.condition.Condition.")
    return found


def code_digest(name: str) -> str:
    """Hash the source file of a user's condition, and the files beside it that it imports, however indirectly."""
    digest, seen = hashlib.sha256(), set[Path]()
    waiting = [Path(inspect.getfile(import_path(name))).resolve()]
    while waiting:
        if (path := waiting.pop()) in seen or not path.is_file():
            continue
        seen.add(path)
        digest.update(source := path.read_bytes())
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
                waiting += [path.with_name(f"{module.rpartition('.')[2]}.py") for module in names]
    return digest.hexdigest()[:16]


def folder_name(name: str) -> str:
    """A name for a condition's folder that is safe on any file system."""
    if re.fullmatch(r"[a-z0-9-]+", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9]', '', name.rpartition(':')[2])}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
