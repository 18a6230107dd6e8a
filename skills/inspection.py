"""Static checks of a skill's code. They refuse what no skill needs, but it is the sandbox that confines the code."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from evomagentic.skills.skill import FILES, Case, Skill

TODAY = "today"
"""A parameter of this name gets the date of the run, as YYYY-MM-DD. Like `files`, it need not be declared."""
MODULES = frozenset(
    """PIL __future__ array base64 bisect calendar cmath collections copy csv dataclasses datetime decimal difflib docx
    enum fnmatch fractions functools glob hashlib heapq html io itertools json math matplotlib numbers numpy openpyxl
    operator os pandas pathlib pdfminer pdfplumber pptx pypdf pypdfium2 re reportlab scipy seaborn sqlite3 statistics
    string struct sympy textwrap typing unicodedata warnings xlsxwriter xml zipfile zoneinfo""".split()  # noqa: SIM905
)
NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)
"""What `ast.parse` raises for a text that it cannot parse."""
_SAFE_OS = frozenset({"path", "listdir", "scandir", "walk", "sep", "makedirs", "mkdir"})
_BARRED = frozenset(
    {"eval", "exec", "compile", "__import__", "__builtins__", "globals", "getattr", "input", "breakpoint"}
)
_CLOCK_AND_CHANCE = frozenset({"now", "today", "utcnow", "random"})
_OUTSIDE = frozenset({"home", "expanduser", "expandvars"})
_ADDRESS = re.compile(r"(?:https?|ftp|s3|file)://\w|/\w+/|/(?:etc|home|root|proc|tmp|var)$|~/|\.\./|[A-Za-z]:\\\w")
_DATE = re.compile(r"\b(?:\d{4}-[01]\d(?:-\d\d)?|\d\d?[./]\d\d?[./]\d{4})\b|\A-\d\d(?:-\d\d)?\Z")
"""A date, or the end of one whose year has become a parameter."""
_PERIOD = re.compile(r"(?<![a-z])(week|month|quarter|year)(?![a-z])")
_LONGEST = 20_000


def fault_in(skill: Skill) -> str | None:
    """Say why the code of a skill that computes answers is refused, or return None."""
    if len(skill.code) > _LONGEST:
        return f"it is over {_LONGEST:,} characters long"
    try:
        tree = ast.parse(skill.code)
    except NOT_PYTHON as error:
        return f"it is not Python: {error}"
    wanted = {parameter.name for parameter in skill.parameters}
    if (taken := parameters_of(skill.code)) is None or not wanted <= set(taken) <= {*wanted, FILES, TODAY}:
        return f"it has to define solve({', '.join(parameter.name for parameter in skill.parameters)})"
    faults = (f"line {getattr(node, 'lineno', 1)} {fault}" for node in ast.walk(tree) for fault in _faults(node))
    return next(faults, None)


@lru_cache(maxsize=256)
def parameters_of(code: str) -> tuple[str, ...] | None:
    functions = [node for node in ast.parse(code).body if isinstance(node, ast.FunctionDef) and node.name == "solve"]
    return tuple(arg.arg for arg in functions[-1].args.args + functions[-1].args.kwonlyargs) if functions else None


def _faults(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names=names):
            yield from (f"imports {a.name}" for a in names if a.name.partition(".")[0] not in MODULES)
            yield from ("renames os" for alias in names if alias.name == "os" and alias.asname)
        case ast.ImportFrom(module=module, names=names):
            if (module or "").partition(".")[0] not in MODULES:
                yield f"imports {module}"
            yield from (f"uses os.{alias.name}" for alias in names if module == "os" and alias.name not in _SAFE_OS)
        case ast.Name(id=name, ctx=ast.Load()) if name in _BARRED:
            yield f"uses {name}"
        case ast.Attribute(value=ast.Name(id="os"), attr=name) if name not in _SAFE_OS:
            yield f"uses os.{name}"
        case ast.Attribute(attr=name) if name in _CLOCK_AND_CHANCE:
            yield f"uses {name}, so its answer would not follow from the task"
        case ast.Attribute(attr=name) if name in _OUTSIDE or (name.startswith("__") and name != "__init__"):
            yield f"uses {name}"
        case ast.Constant(value=str(text)) if _ADDRESS.match(text):
            yield f"reaches outside the task's files, for {text[:60]}"
        case ast.While(test=ast.Constant(value=value)) if value:
            if not any(isinstance(inner, ast.Break | ast.Return | ast.Raise | ast.Yield) for inner in ast.walk(node)):
                yield "starts an endless loop"


@lru_cache(maxsize=256)
def literals(code: str) -> frozenset[str]:
    return frozenset(str(node.value).casefold() for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant))


def has_its_answers(skill: Skill, cases: Sequence[Case]) -> bool:
    """Whether the code is only a look-up table of its tests' answers.

    Code that chooses among a few words has those in it too, so words count only if the arguments are there as well.
    """
    found = literals(skill.code)
    if not all(case.answer.casefold().removeprefix("-") in found for case in cases):
        return False
    numbers = any(re.fullmatch(r"-?\d{2,}[\d.]*", case.answer) for case in cases)
    return numbers or all(any(str(value).casefold() in found for value in case.arguments.values()) for case in cases)


def pasted_result(code: str, case: Case) -> str | None:
    """Say what the code has hard-coded that it should compute, or return None. A single test would not show it."""
    nodes = list(ast.walk(ast.parse(code)))
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    takes_files = any(isinstance(node, ast.Name) and node.id == FILES for node in nodes)
    finds_files = any(re.search(rf"\*\.\w|{re.escape(name)}", text) for text in texts for name in case.files)
    if case.files and not (takes_files or finds_files or re.search(r"\b(listdir|scandir|iterdir|r?glob)\(", code)):
        return "it does not read the attached files"
    if not case.files and not any(isinstance(node, ast.Name) and node.id in case.arguments for node in nodes):
        return "it has no input, so it would always give the same"
    results = [str(cell) for one in case.made.values() for row in one.rows for cell in row] or [case.answer]
    written = _figures(texts) - _figures([case.task])
    if figures := sorted(written & _figures(results)):
        return f"it has the result {figures[0]:.12g} written into it"
    if dates := [date for text in texts for date in _DATE.findall(text) if date not in case.task]:
        return f"it has the date {dates[0]} written into it, which the request does not give"
    for node in nodes:
        if period := period_selected_by(node):
            return f"it always takes the {period[0]} {period[1].value!r}"
        is_date = isinstance(node, ast.Call) and re.search(r"\b(date|datetime|Timestamp)$", ast.unparse(node.func))
        if is_date and any(isinstance(part, ast.Constant) for part in getattr(node, "args", ())[1:2]):
            return f"it has the date {ast.unparse(node)} written into it"
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Reference"):
            last = [one.value for one in node.keywords if one.arg == "max_row"]
            if last and isinstance(last[0], ast.Constant) and last[0].value != 1:
                return "its chart has a fixed number of rows"
    return None


def period_selected_by(node: ast.AST) -> tuple[str, ast.Constant] | None:
    """For a comparison such as `frame.date.dt.month == 3`, return "month" and the constant 3."""
    match node:
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[ast.Constant(value=int()) as number]):
            period = _PERIOD.search(ast.unparse(left).lower())
            return (period[1], number) if period else None
    return None


def _figures(texts: Iterable[str]) -> set[float]:
    """The numbers with three or more significant digits, except years. Shorter ones occur in any program."""
    found = (number for text in texts for number in re.findall(r"(?<![\w.])\d[\d,]*(?:\.\d+)?(?!\w)", text))
    plain = (number.replace(",", "") for number in found if not re.fullmatch(r"20\d\d", number))
    return {float(number) for number in plain if len(number.replace(".", "").strip("0")) >= 3}
