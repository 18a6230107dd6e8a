"""HumanEval: Python functions, graded by hidden tests. Report it from bubblewrap: Monty leaves some ungraded."""

import ast
import builtins
import re
import secrets
import tempfile
import textwrap
from pathlib import Path

from evomagentic.backends.sandbox.protocol import Limits, Sandbox
from evomagentic.core.task import Task
from evomagentic.core.workspace import Workspace
from evomagentic.evals.benchmarks.data_files import Hub, Row
from evomagentic.evals.benchmarks.extraction import without_thinking
from evomagentic.evals.benchmarks.protocol import Dataset, Example, Grade

_LIMITS = Limits(seconds=20)
_BLOCK = re.compile(r"^([ \t]*)```[^\n`]*\n(.*?)(?:^[ \t]*```|\Z)", re.DOTALL | re.MULTILINE)
_MAY_BE_MONTY = re.compile(
    r"\b(?:NotImplemented|ModuleNotFound|Import|Attribute|Type|Syntax)Error\b|not (?:yet )?support"
)


class HumanEval(Dataset):
    name = "humaneval"
    patterns = ("HumanEval.jsonl.gz", "HumanEval.jsonl", "test-*.parquet")
    hub = Hub("openai/openai_humaneval", "openai_humaneval/test-*.parquet")

    def example(self, row: Row, number: int, path: Path) -> Example:
        text = (
            f"Complete this Python function.\n\n```python\n{row['prompt'].strip()}\n```\n\n"
            "Answer with the code of the whole function."
        )
        details = {field: row[field] for field in ("prompt", "entry_point", "test")}
        solution = row.get("canonical_solution")
        return Example(self.name, row["task_id"], text, row["prompt"] + solution if solution else "", details=details)

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        program = _program(without_thinking(answer), example.details["prompt"], example.details["entry_point"])
        if program is None:
            return Grade.of(False, "The answer holds no valid Python for the function.")
        failure = _failure(program, example, sandbox)
        if failure is None:
            return Grade.of(True)
        if not sandbox.has_shell and _may_be_unsupported(failure):
            return Grade.ungraded(f"The {sandbox.name} sandbox may not support this code: {failure}")
        if example.expected and (control := _failure(example.expected, example, sandbox)):
            return Grade.ungraded(f"The reference solution fails in the {sandbox.name} sandbox too: {control}")
        return Grade.of(False, failure)


def _failure(program: str, example: Example, sandbox: Sandbox) -> str | None:
    """Why the tests failed, or None. A random mark is printed after them, so an early exit cannot pass."""
    mark = secrets.token_hex(16)
    code = f"{program}\n\n{example.details['test']}\n\ncheck({example.details['entry_point']})\nprint('{mark}')\n"
    with tempfile.TemporaryDirectory() as folder:
        execution = sandbox.run_python(code, Workspace(root=Path(folder)), _LIMITS)
    if execution.ok:
        return None if mark in execution.output else "The program ended before the tests did."
    return execution.output.strip().rpartition("\n")[2][:300] or f"Exit code {execution.exit_code}."


def _may_be_unsupported(failure: str) -> bool:
    """Monty lacks parts of Python, and reports them with the errors that a real mistake would raise."""
    missing = re.search(r"NameError: name '(\w+)'", failure)
    return hasattr(builtins, missing[1]) if missing else bool(_MAY_BE_MONTY.search(failure))


def _program(reply: str, prompt: str, function: str) -> str | None:
    """The prompt with the reply's last definition of the function, or with the reply as its body."""
    blocks = [textwrap.dedent(block) if indent else block for indent, block in _BLOCK.findall(reply)] or [reply]
    for block in reversed(blocks):
        if re.search(rf"^\s*def {function}\(", block, re.MULTILINE):
            return _with_definition(textwrap.dedent(block), prompt, function)
    for body in (blocks[-1], "    " + blocks[-1].lstrip(), textwrap.indent(blocks[-1], "    ")):
        if body.strip() and _parse(program := f"{prompt.rstrip()}\n{body}"):
            return program
    return None


def _with_definition(block: str, prompt: str, function: str) -> str | None:
    lines = block.split("\n")
    # Without a fence, prose may come before and after the code.
    start = next((n for n, line in enumerate(lines) if re.match(r"(?:def|class|import|from) |@|\w+ = ", line)), 0)
    ends = [len(lines), *(n for n in range(len(lines) - 1, start, -1) if re.match(r"\S", lines[n]))]
    module = _parse(block) or next(filter(None, (_parse("\n".join(lines[start:end])) for end in ends)), None)
    if module is None or not any(isinstance(node, ast.FunctionDef) and node.name == function for node in module.body):
        return None
    # The official harness does not run a main block, and a future import cannot follow the prompt.
    futures = [node for node in module.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    mains = [node for node in module.body if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)]
    rest = [node for node in module.body if node not in futures + mains]
    return "\n".join([*map(ast.unparse, futures), prompt, *map(ast.unparse, rest)])


def _parse(code: str) -> ast.Module | None:
    try:
        return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
