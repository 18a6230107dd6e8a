"""Read and edit the source of a skill's function: where its checks belong, and whether two versions differ in more."""

import ast
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from evomagentic.skills.induction.builtins import NAMES
from evomagentic.skills.induction.replay import CHECKS, FUNCTION, called, function_name, names_in
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import holes_in, wording_key

REPLY = "the reply"
_GENERATED = ("require", "together")
_READERS = ("number_of", "date_of", "time_of")
_HARMLESS = {one.__name__ for one in (abs, all, any, bool, float, format, int, isinstance, len, list, max, min, round)}
_HARMLESS |= {"set", "sorted", "str", "sum", "timedelta", "tuple"}
_CHANGING = {*dir(list), *dir(dict)} - {*dir(tuple), *dir(MappingProxyType)}
_LONGEST_CODE = 100_000


@dataclass(frozen=True)
class Place:
    """A place between two lines at which checks may stand."""

    line: int
    """How many lines come before it."""
    indent: int
    variables: tuple[str, ...] = ()
    new: frozenset[str] = frozenset()
    """The variables that no earlier place on the way here has checked."""
    before: str = ""
    """The tool of the write that follows, or `REPLY`."""
    is_branch: bool = False
    """Whether this is the first place within an `if` or a loop, which only some runs reach."""


class Function:
    """A static analysis of `solve`: its variables, its tool calls and the places for checks. The code has to parse."""

    def __init__(self, code: str, tools: Mapping[str, bool]) -> None:
        self._node, self._tools = _solve(ast.parse(code)), {function_name(tool): tool for tool in tools}
        self._writers = {name for name, tool in self._tools.items() if tools[tool]}
        nodes = list(ast.walk(self._node))
        statements = [node for node in nodes if isinstance(node, ast.Expr | ast.Assign) and called(node) not in CHECKS]
        assigned = [(name, node) for node in statements if (name := _target(node))]
        self._once = {name for name, _ in assigned if sum(other == name for other, _ in assigned) == 1}
        self.results = {name: self._tools[called(node)] for name, node in assigned if called(node) in self._tools}
        """The tool whose result each variable holds."""
        self.loops = {
            node.target.id for node in nodes if isinstance(node, ast.For) and isinstance(node.target, ast.Name)
        }
        self.pages = any(isinstance(node, ast.While) for node in nodes)
        for name, node in assigned if self.pages else ():  # The rows of all the pages stand for the look-up's result.
            if called(node) == "rows" and (pages := names_in(node) & self.results.keys()):
                self.results[name] = self.results[pages.pop()]
        self.listed = {name for node in nodes if called(node) == "rows" for name in names_in(node)}
        checked = {one for node in nodes if called(node) in CHECKS for one in ast.walk(node)}
        self.read = {
            n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load) and n not in checked
        }
        own = {node.value for node in statements if isinstance(node, ast.Expr) or _target(node)}
        calls = [one for one in ast.walk(ast.parse(code)) if isinstance(one, ast.Call) and called(one) in self._tools]
        self.hidden_call = len(calls) > sum(called(node) in self._tools for node in own)
        """Whether a tool is called within an expression or a helper function, where its result cannot be checked."""
        body = self._node.body[bool(ast.get_docstring(self._node)) :] or self._node.body
        names = tuple(one.arg for one in self._node.args.args)
        # Each branch of an `if` has its own tested values, so there the parameters are checked again.
        done = set() if any(isinstance(node, ast.If) for node in nodes) else set(names)
        self.places = [Place(body[0].lineno - 1, body[0].col_offset, names, frozenset(names))]
        """Where checks may stand. The first is the function's start."""
        self.places += self._places(body, list(names), done, wrote=False, inner=False)
        self.acted_on = self._acted_on(nodes, assigned)
        """The variables that reach a write or a condition other than through a look-up."""

    def reading(self, parameter: str) -> str:
        """The call with which the code reads a parameter as a number, a date or a time."""
        calls = (node for node in ast.walk(self._node) if isinstance(node, ast.Call) and called(node) in _READERS)
        return next((ast.unparse(c).replace("'", '"') for c in calls if names_in(c) == {parameter, called(c)}), "")

    def _acted_on(self, nodes: Sequence[ast.AST], assigned: Sequence[tuple[str, ast.AST]]) -> set[str]:
        found = {name for node in nodes if called(node) in self._writers for name in names_in(node)}
        found |= {name for node in nodes if isinstance(node, ast.If) for name in names_in(node.test)}
        for name, node in reversed(assigned):
            found |= names_in(node) if name in found and name not in self.results else set()
        return found

    def _places(
        self, body: list[ast.stmt], known: list[str], done: set[str], wrote: bool, inner: bool
    ) -> Iterator[Place]:
        """Yield a block's places. `known` are the variables so far, and `done` those already checked on the way."""
        known, done = list(known), set(done)

        def place(line: int, before: str, variables: Iterable[str]) -> Place:
            nonlocal inner
            found = Place(line, body[0].col_offset, tuple(known), frozenset(variables) - done, before, inner)
            done.update(known)
            inner = False
            return found

        for node in body:
            writes = [self._tools[called(one)] for one in ast.walk(node) if called(one) in self._writers]
            if isinstance(node, ast.Return):
                # Where the model words the reply, it sees the look-ups for itself.
                replies = node.value is not None and ast.unparse(node.value) != "None"
                if replies or wrote:
                    yield place(node.lineno - 1, REPLY * replies, known if replies else self.results)
            elif writes and not isinstance(node, ast.If):
                yield place(node.lineno - 1, writes[0], known)
            for block in _blocks(node):
                loop = [name for name in self.loops if isinstance(node, ast.For) and ast.unparse(node.target) == name]
                yield from self._places(block, known + loop, done, wrote, True)
            wrote |= bool(writes) and not isinstance(node, ast.If)
            if (name := _target(node)) in self._once or (name and name not in known and name not in self.results):
                known.append(name)
            elif name in self.results and not self.pages:
                known += [name] * (name not in known)
                done.discard(name)
        unchecked = self.results.keys() & set(known) - done
        if unchecked and not isinstance(body[-1], ast.Return) and called(body[-1]) != "decline":
            yield place(body[-1].end_lineno or 0, "", unchecked)


def _solve(tree: ast.Module) -> ast.FunctionDef:
    return next(node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == FUNCTION)


def _target(node: ast.AST) -> str:
    is_plain = isinstance(node, ast.Assign) and len(node.targets) == 1 and isinstance(node.targets[0], ast.Name)
    return ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) and is_plain else ""


def _blocks(node: ast.AST) -> list[list[ast.stmt]]:
    found = (getattr(node, name, None) for name in ("body", "orelse") if not isinstance(node, ast.FunctionDef))
    return [block for block in found if isinstance(block, list) and block]


def with_lines(code: str, added: Sequence[tuple[Place, str]]) -> str:
    lines = code.rstrip("\n").split("\n")
    for place, line in sorted(added, key=lambda one: (one[0].line, -one[0].indent))[::-1]:
        lines.insert(place.line, " " * place.indent + line)
    return "\n".join(lines) + "\n"


def without_generated_lines(code: str, tools: Mapping[str, bool]) -> str:
    """Remove the `require` and `together` lines, and prepare the code for new ones.

    Each statement gets a line of its own, and each tool's result a variable.
    """
    statements = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt)]
    if any(code.split("\n")[node.lineno - 1].encode()[: node.col_offset].strip(b" ") for node in statements):
        code = ast.unparse(ast.parse(code))
    tree, lines, dropped = ast.parse(code), code.split("\n"), set[int]()
    for block in [_solve(tree).body, *(block for node in ast.walk(_solve(tree)) for block in _blocks(node))]:
        for node in (node for node in block if isinstance(node, ast.Expr)):
            if called(node) in _GENERATED and any(called(other) not in _GENERATED for other in block):
                dropped.update(range(node.lineno - 1, node.end_lineno or 0))
            elif called(node) in map(function_name, tools):
                name = next(
                    n for n in (f"answer_{n}".removesuffix("_1") for n in itertools.count(1)) if f"{n} " not in code
                )
                lines[node.lineno - 1] = f"{' ' * node.col_offset}{name} = {lines[node.lineno - 1].lstrip()}"
                code += f"{name} "
    return "\n".join(line for number, line in enumerate(lines) if number not in dropped)


def without_checks(code: str) -> str:
    """The code's steps in a normal form, without checks, comments or unused names, for comparing two versions."""
    return _steps_and_checks(code)[0]


def _steps_and_checks(code: str) -> tuple[str, list[tuple[int, ast.expr]]]:
    """Split code into its steps in a normal form, and its checks, each with the number of statements before it."""
    tree, counter = ast.parse(code), itertools.count()
    checks: list[tuple[int, ast.expr]] = []
    read = names_in(ast.Module([node for node in tree.body if not isinstance(node, ast.FunctionDef)], []))
    position = 0

    class Steps(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            nonlocal position
            if isinstance(node, ast.Expr) and (isinstance(node.value, ast.Constant) or called(node) == "together"):
                return None
            if isinstance(node, ast.Expr) and called(node) in CHECKS and only_looks(node):
                return checks.extend((position, one) for one in getattr(node.value, "args", ())[:1])
            position = next(counter) if isinstance(node, ast.stmt) else position
            return self.generic_visit(node)

    read |= names_in(tree := Steps().visit(tree))
    for node in (node for node in ast.walk(tree) if (name := _target(node)) and name not in read):
        node.targets = [ast.Name("_")]  # type: ignore[attr-defined]
    return ast.unparse(tree).replace(" _ = ", " "), checks


def only_looks(node: ast.AST) -> bool:
    """Whether a check has no side effects: it calls only built-in functions, and alters no list or record."""
    parts = list(ast.walk(node))
    if any(isinstance(one, ast.NamedExpr | ast.Lambda) or getattr(one, "attr", "") in _CHANGING for one in parts):
        return False
    passed = {ast.unparse(one.value) for one in parts if isinstance(one, ast.keyword) and one.arg == "key"}
    return {called(one) for one in parts} | passed <= {"", *NAMES, *_HARMLESS} - {"together"}


def only_declines_more(new: Skill, old: Skill) -> bool:
    """Whether the new version does what the old one did or declines, so that an approval of the old one covers it."""
    (steps, checks), (old_steps, old_checks) = _steps_and_checks(new.code), _steps_and_checks(old.code)
    return (
        (steps, new.parameters, new.tools) == (old_steps, old.parameters, old.tools)
        and {(wording_key(t), *holes_in(t)) for t in new.templates}
        <= {(wording_key(t), *holes_in(t)) for t in old.templates}
        and set(new.preconditions.neutral) <= set(old.preconditions.neutral)
        and all(any(at == place and _implies(one, wanted) for at, one in checks) for place, wanted in old_checks)
    )


def _implies(new: ast.expr, old: ast.expr) -> bool:
    """Whether one condition implies another. Only a narrower range or fewer values are recognised."""
    if ast.dump(new) == ast.dump(old) or ast.unparse(new) == "False":
        return True
    if isinstance(old, ast.BoolOp) and isinstance(old.op, ast.Or):
        ways = new.values if isinstance(new, ast.BoolOp) and isinstance(new.op, ast.Or) else [new]
        return all(any(_implies(way, wanted) for wanted in old.values) for way in ways)
    if called(new) == called(old) == "all":
        ours, theirs = (node.args[0] for node in (new, old))  # type: ignore[attr-defined]
        alike = isinstance(ours, ast.GeneratorExp) and isinstance(theirs, ast.GeneratorExp)
        alike = alike and list(map(ast.dump, ours.generators)) == list(map(ast.dump, theirs.generators))
        return alike and _implies(ours.elt, theirs.elt)
    try:
        (subject, how, allowed), (old_subject, old_how, wanted) = _allowed(new), _allowed(old)
        if old_how == "range":
            return subject == old_subject and all(wanted[0] <= value <= wanted[1] for value in allowed)
        return subject == old_subject and how == old_how and all(value in wanted for value in allowed)
    except (ValueError, TypeError):
        return False


def _allowed(node: ast.expr) -> tuple[str, str, Sequence[Any]]:
    """What a comparison is about, and the range or the values that it allows. Raises ValueError for other code."""
    operators = [type(one) for one in node.ops] if isinstance(node, ast.Compare) else []
    if not isinstance(node, ast.Compare) or operators not in ([ast.LtE, ast.LtE], [ast.Eq], [ast.In], [ast.LtE]):
        raise ValueError
    last = node.comparators[-1]
    if len(operators) == 2:
        return ast.dump(node.comparators[0]), "range", [ast.literal_eval(node.left), ast.literal_eval(last)]
    if isinstance(last, ast.Set):
        return ast.dump(node.left), "fields", ast.literal_eval(last)
    if operators == [ast.LtE]:
        return ast.dump(node.left), "range", [float("-inf"), ast.literal_eval(last)]
    value = ast.literal_eval(last)
    return ast.dump(node.left), "values", list(value) if operators == [ast.In] else [value]


def fault_in(skill: Skill) -> str | None:
    """Say why a function that a model or a person wrote cannot be tested at all, or return None."""
    try:
        functions = [node for node in ast.parse(skill.code[:_LONGEST_CODE]).body if isinstance(node, ast.FunctionDef)]
    except (SyntaxError, ValueError, RecursionError) as error:
        return f"it is not valid Python of at most {_LONGEST_CODE:,} characters ({error})"
    names = [parameter.name for parameter in skill.parameters]
    taken = next(([one.arg for one in node.args.args] for node in functions if node.name == FUNCTION), None)
    if taken is None or sorted(taken) != sorted(names) or len(skill.code) > _LONGEST_CODE:
        return f"it has to define {FUNCTION}({', '.join(names)})"
    calls = (node for node in ast.walk(ast.parse(skill.code)) if isinstance(node, ast.Call))
    if any(called(call) in CHECKS and len(call.args) != 2 for call in calls):
        return "require and rule each take a condition and a text"
    if stray := [template for template in skill.templates if set(holes_in(template)) != set(names)]:
        return f"the wording {stray[0]!r} has to have a hole for each parameter, and no other"
    return None if skill.templates else "it has no wording"
