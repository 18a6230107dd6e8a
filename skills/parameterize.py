"""Turn a program for one task into a function for all tasks of its kind, with no model call.

Literals that came from the task become parameters, and what the program printed is returned. Several candidates are
generated, and the tests choose among them.
"""

import ast
import copy
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any

from evomagentic.core.templates import render
from evomagentic.skills.inspection import NOT_PYTHON
from evomagentic.skills.skill import FILES, Case, Value

_IS_MAIN = "__name__ == '__main__'"
_NEARLY = 0.7
"""How alike a list in the program and one in the task have to be. A model that copies one often drops an item."""


def lift(program: str, case: Case, others: Sequence[Case]) -> Iterator[str]:
    """Yield candidates for a skill's code, the likeliest first."""
    if len(set(map(str, case.arguments.values()))) < len(case.arguments):
        return  # There is no telling which of two equal values a literal stands for.
    try:
        tree = ast.parse(program)
        renamed = len(case.files) == 1 and any(other.files.keys() != case.files.keys() for other in others)
        lifter = _Lifter(case, next(iter(case.files)) if renamed else None)
        taken = {*case.arguments, FILES, "solve", "printed", "arithmetic"}
        body = [lifter.visit(node) for node in without_main_guard(Renamer(taken).visit(tree).body)]
        if case.arguments and not lifter.used and not case.files:
            return
        parameters = [*case.arguments, *([FILES] if FILES in lifter.used else [])]
        for ending in _endings(body, [case, *others]):
            yield _function(ending, parameters, "arithmetic" in lifter.used)
    except NOT_PYTHON:
        return


def expression_of(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def without_main_guard(body: list[ast.stmt]) -> list[ast.stmt]:
    """The statements, with the body of `if __name__ == "__main__"` moved to the top level."""
    found = []
    for node in body:
        found += node.body if isinstance(node, ast.If) and ast.unparse(node.test) == _IS_MAIN else [node]
    return found


class Renamer(ast.NodeTransformer):
    """Appends an underscore to each of a program's names that is `taken`, such as by a parameter."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken

    def _free(self, name: str) -> str:
        return f"{name}_" if name in self._taken else name

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self._free(node.id), node.ctx)

    def visit_alias(self, node: ast.alias) -> ast.AST:
        name = node.asname or node.name
        return node if self._free(name) == name else ast.alias(node.name, self._free(name))

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(self._free(node.arg))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.name = self._free(node.name)
        return self.generic_visit(node)


class _Lifter(ast.NodeTransformer):
    def __init__(self, case: Case, file: str | None) -> None:
        self._arguments = case.arguments
        self._file = file
        self.used: set[str] = set()

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Constant) and self._file and node.value == self._file not in self._arguments.values():
            self.used.add(FILES)
            return expression_of(f"{FILES}[0]")
        for name, value in self._arguments.items() if isinstance(node, ast.expr) else ():
            if source := _standing_for(node, name, value):
                self.used |= {name, source.partition("(")[0]}
                return expression_of(source)
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return self._within(node.value) or node
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "eval":
            node.func, node.args, node.keywords = ast.Name("arithmetic", ast.Load()), node.args[:1], []
            self.used.add("arithmetic")
        if isinstance(node, ast.JoinedStr):
            node.values = [self.visit(v) if isinstance(v, ast.FormattedValue) else v for v in node.values]
            return node
        return self.generic_visit(node)

    def _within(self, text: str) -> ast.expr | None:
        """Make an f-string of a string that contains an argument, as a file's name may contain a year."""
        forms = {
            str(value).lower(): f"{name}.lower()" for name, value in self._arguments.items() if isinstance(value, str)
        }
        forms |= {str(value): name for name, value in self._arguments.items()}
        either = "|".join(re.escape(form) for form in sorted(forms, key=len, reverse=True) if len(form) > 1)
        pieces = re.split(rf"(?<![^\W_])({either})(?![^\W_])", text) if either else [text]
        if len(pieces) == 1:
            return None
        self.used |= {forms[piece].partition(".")[0] for piece in pieces[1::2]}
        parts = [
            ast.FormattedValue(expression_of(forms[p]), -1) if n % 2 else ast.Constant(p)
            for n, p in enumerate(pieces)
            if p
        ]
        return ast.JoinedStr(list(parts))


def _standing_for(node: ast.AST, name: str, value: Value) -> str | None:
    """The source that computes a node from a parameter, if the node is that parameter's value in some form."""
    if not isinstance(node, ast.Constant | ast.UnaryOp | ast.BinOp | ast.List | ast.Tuple):
        return None
    if isinstance(value, str) and isinstance(node, ast.BinOp):
        return f"arithmetic({name})" if ast.dump(node) == _formula(value) else None
    try:
        literal = ast.literal_eval(node)
    except (ValueError, TypeError):
        return None
    if not isinstance(value, str):
        return name if literal == value and not isinstance(literal, bool) else None
    if isinstance(literal, str):
        return name if literal == value or (len(value.split()) > 3 and _alike(literal.split(), value.split())) else None
    if not isinstance(literal, list | tuple) or len(literal) < 2:
        return None
    split = f"{name}.split(',')" if "," in value else f"{name}.split()"
    items = [item.strip() for item in (value.split(",") if "," in value else value.split())]
    if not _alike([str(item) for item in literal], items):
        return None
    if all(isinstance(item, str) for item in literal):
        return f"[item.strip() for item in {split}]" if "," in value else split
    return f"[float(item) if '.' in item else int(item) for item in {split}]"


def _formula(value: str) -> str | None:
    try:
        return ast.dump(expression_of(value))
    except (SyntaxError, ValueError):
        return None


def _alike(a: list[str], b: list[str]) -> bool:
    return SequenceMatcher(None, sorted(a), sorted(b), autojunk=False).ratio() >= _NEARLY


def _is_print(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and ast.unparse(node.value.func) == "print"


def _shown(node: ast.Expr) -> list[ast.expr]:
    """The expressions that a statement prints, without the constant text around them."""
    given = node.value.args if _is_print(node) and isinstance(node.value, ast.Call) else [node.value]
    parts = [part for value in given for part in (value.values if isinstance(value, ast.JoinedStr) else [value])]
    values = [part.value if isinstance(part, ast.FormattedValue | ast.Starred) else part for part in parts]
    return [value for value in values if not isinstance(value, ast.Constant)]


class _Printing(ast.NodeTransformer):
    def __init__(self, collect: bool) -> None:
        self._collect = collect

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if not _is_print(node):
            return node
        shown = _shown(node) if self._collect else []
        return ast.parse(f"printed.append({ast.unparse(shown[-1])})").body[0] if shown else ast.Pass()


def _endings(body: list[ast.stmt], cases: Sequence[Case]) -> Iterator[list[ast.stmt]]:
    """Yield the body with a `return` for each form that the verified answers might have."""
    decimals = {len(match[1]) if (match := re.fullmatch(r"-?\d+\.(\d+)", case.answer)) else 0 for case in cases}
    forms = ["{}", "' '.join(map(str, {}))", "', '.join(map(str, {}))"]
    if places := max(decimals):
        # Rounding is assumed only where trailing zeros show it, and is otherwise tried after the exact value.
        padded = len(decimals) == 1 and any(case.answer.endswith("0") for case in cases)
        rounded = f"format({{}}, '.{places}f')" if len(decimals) == 1 else f"round({{}}, {places})"
        forms = [rounded, "{}", *forms[1:]] if padded else ["round({}, 10)", rounded, *forms]
    last = body[-1] if body else None
    if isinstance(last, ast.Expr) and (values := _shown(last)):
        quiet = [_Printing(False).visit(copy.deepcopy(node)) for node in body[:-1]]
        for value in reversed(values[-2:]):
            yield from ([*quiet, ast.Return(expression_of(form.format(ast.unparse(value))))] for form in forms)
    collecting = [*ast.parse("printed = []").body, *(_Printing(True).visit(copy.deepcopy(node)) for node in body)]
    for result in (
        *(form.format("printed[-1]") for form in forms[:2]),
        *(form.format("printed") for form in forms[-2:]),
    ):
        yield [*collecting, ast.Return(expression_of(result))]


def _function(body: list[ast.stmt], parameters: list[str], computes: bool) -> str:
    """The source of `solve` with this body, and above it the imports that it uses."""
    used = {node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    imports = [copy.deepcopy(node) for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    for node in imports:
        node.names = [a for a in node.names if (a.asname or a.name).partition(".")[0] in {*used, "*"}]
    function = ast.parse(f"def solve({', '.join(parameters)}): pass").body[0]
    function.body = [node for node in body if not isinstance(node, ast.Import | ast.ImportFrom | ast.Pass)]  # type: ignore[attr-defined]
    heading = "\n".join(ast.unparse(node) for node in imports if node.names)
    parts = [heading, render("skills/arithmetic.py") * computes, ast.unparse(ast.fix_missing_locations(function))]
    return "\n\n\n".join(filter(None, parts)) + "\n"
