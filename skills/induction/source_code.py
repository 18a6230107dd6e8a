"""Write a plan as a short Python function, with names taken from the tools and their arguments."""

import ast
import builtins
import keyword
import re
from collections.abc import Sequence
from typing import Any

from evomagentic.skills.induction.builtins import GLOBALS, NAMES
from evomagentic.skills.induction.conditions import Branch
from evomagentic.skills.induction.expressions import VARIABLE, Expression, literal
from evomagentic.skills.induction.plans import Options, Plan, PlanStep, result_of
from evomagentic.skills.induction.replay import FUNCTION, function_name
from evomagentic.skills.induction.results import Path, name_of

_WIDTH, _INDENT = 110, "    "
_TAKEN = {*NAMES, *GLOBALS, *vars(builtins), FUNCTION, "row", "item", "page", "datetime", "timedelta", "files"}
_BY_KIND = {"date": "day", "weekday": "weekday", "time": "time", "duration": "length"}


class FunctionWriter:
    """Writes one function. `opening` look-ups come before the choice between branches, if there are several."""

    def __init__(self, branches: Sequence[Branch], opening: int, slots: Sequence[str]) -> None:
        self.branches, self.opening, self.main = branches, opening, branches[0].plan
        self.taken = _TAKEN | {function_name(step.tool) for branch in branches for step in branch.plan.steps}
        self.parameters = {slot: self._fresh(self._slot_name(slot)) for slot in slots}
        """Each slot's name in the code."""
        self.names = dict(self.parameters)
        self.lines: list[str] = []
        self.depth = 1
        self.assigned: dict[str, str] = {}
        """The variable that holds each expression which has been worked out."""

    def name(self) -> str:
        """Name the skill after its first write. If no tool is declared read-only, after its last call."""
        is_declared = any(tool.read_only for tool in self.branches[0].cases[0].run.tools.values())
        step = next((step for step in self.main.steps if step.writes and is_declared), self.main.steps[-1])
        words = [*_words(step.tool), self._how(self.main, step), "if-needed" * (len(self.branches) > 1)]
        return "-".join(filter(None, words))[-56:].strip("-") or "skill"

    def description(self) -> str:
        phrases = [
            (" ".join(_words(step.tool)) or "call a tool") + (f" for {how} match" if how else "")
            for branch in self.branches
            for step in branch.plan.steps
            for how in [re.sub("^(?!each|$)", "the ", self._how(branch.plan, step))]
        ]
        first, *rest = dict.fromkeys(phrases)
        joint = ", and depending on the result, " if len(self.branches) > 1 else ", then "
        return (first + (joint + ", then ".join(rest) if rest else "")).capitalize()[:1000] + "."

    def code(self) -> str:
        self._steps(self.main, self.main.steps[: self.opening])
        shared = self.names, self.assigned
        for branch in self.branches:
            self.names, self.assigned = dict(shared[0]), dict(shared[1])
            if branch.tests:
                self._add(f"if {' and '.join(self._code(test.code) for test in branch.tests)}:")
            self.depth += bool(branch.tests)
            self._steps(branch.plan, branch.plan.steps[self.opening :])
            if branch.plan.reply:
                self._choose_rows(branch.plan, branch.plan.reply[0].variables)
            reply = self._value("", branch.plan.reply) if branch.plan.reply else "None  # The model words the reply."
            self._add(f"return {reply}")
            self.depth = 1
        self._add(*['decline("no run shows what to do in this case")'] * (len(self.branches) > 1))
        body = "\n".join(self.lines)
        imports = ", ".join(name for name in ("datetime", "timedelta") if re.search(rf"\b{name}[.(]", body))
        head = f"from datetime import {imports}\n\n\n" * bool(imports)
        head += f"def {FUNCTION}({', '.join(self.parameters.values())}):"
        return f'{head}\n{_INDENT}"""{self.description()}"""\n{body}\n'

    def _steps(self, plan: Plan, steps: Sequence[PlanStep]) -> None:
        for step in steps:
            self._choose_rows(plan, step.variables, step.each)
            given = {path: self._value(name_of(path), options, step.each) for path, options in step.arguments.items()}
            is_final = step.writes and f"result_{step.number}" not in plan.variables
            found = self._fresh("answer") if is_final else self._fresh("".join(_words(step.tool)[-1:]), "found")
            self.names[f"result_{step.number}"] = found
            if step.each:
                rows, row = self._rows(plan, step.each), self.names[step.each]
                if "[" in rows:
                    self._add(f"{(chosen := self._fresh('chosen'))} = {rows}")
                self._add(f"for {row} in {chosen if '[' in rows else rows}:")
            self._call("page" if step.paging else found, step.tool, given, indent=bool(step.each))
            if paging := step.paging:
                self._add(f"{found} = rows(page)")
                first, pages = paging.second - paging.step, f" // {paging.page_size}" * (paging.step == 1)
                cursor = f"page.get({literal(paging.cursor)})" * bool(paging.cursor)
                self._add(f"while {cursor or f'len(rows(page)) == {paging.page_size}'}:")
                following = cursor or f"len({found}){pages}" + f" + {first}" * bool(first)
                self._call("page", step.tool, given | {(paging.argument,): following}, indent=True)
                self._add(f"{_INDENT}{found} += rows(page)")

    def _choose_rows(self, plan: Plan, variables: frozenset[str], each: str | None = None) -> None:
        for row in sorted(name for name in variables if name.startswith("row") and name not in self.names):
            self.names[row] = self._fresh(re.sub(r"(?<!s)s$", "", self.names[result_of(row)]), "match")
            self._add(*[f"{self.names[row]} = {self._rows(plan, row)}"] * (row != each))

    def _rows(self, plan: Plan, row: str) -> str:
        found = f"rows({self.names[result_of(row)]})"
        rules = plan.selections[row].written if row in plan.selections else ()
        options = [self._code(rule.code(found)) for rule in rules] or [f"only({found})"]
        inner = "".join(f"{_INDENT * (self.depth + 1)}{option},\n" for option in options)
        return f"agree(\n{inner}{_INDENT * self.depth})" if options[1:] else options[0]

    def _value(self, name: str, options: Options, each: str | None = None) -> str:
        """The source of one argument. Where several candidates remain, the code declines unless they agree."""
        shapes = {tuple(p if isinstance(p, str) else (p.spec,) for p in one.parts) for one in options}
        if len(shapes) > 1:
            return _agreed([self._value(name, (one,), each) for one in options])
        if not options[0].parts:
            code = _agreed([self._code(one.code) for one in options])
            return self._assign(name, code) if code.startswith("{") and len(code) > 40 else code
        pieces = []
        for parts in zip(*(one.parts for one in options), strict=True):
            if isinstance(first := parts[0], str):
                pieces.append(literal(first)[1:-1].replace("{", "{{").replace("}", "}}"))
                continue
            code = _agreed([self._code(part.code) for part in parts if isinstance(part, Expression)])
            if re.search(r"['\\{]", code) and each in first.variables:  # Such code is not valid in an f-string.
                return _agreed([self._code(one.code) for one in options])
            if each not in first.variables and not re.fullmatch(r'\w+(\["\w+"\])*(\.\w+\(\))?', code):
                code = self._assign(f"{name}_time" if "%H" in first.spec else name, code)
            code = code.replace('"', "'")
            pieces.append(f"{{{code}{':' + first.spec if first.spec else ''}}}")
        return f'f"{"".join(pieces)}"'

    def _assign(self, name: str, code: str) -> str:
        if code not in self.assigned:
            self.assigned[code] = self._fresh(name)
            self._add(f"{self.assigned[code]} = {code}")
        return self.assigned[code]

    def _call(self, result: str, tool: str, arguments: dict[Path, str], indent: bool) -> None:
        tree: dict[Any, Any] = {}
        for path, code in arguments.items():
            node = tree
            for key in path[:-1]:
                node = node.setdefault(key, {})
            node[path[-1]] = code
        plain = {name for name in tree if name.isidentifier() and not keyword.iskeyword(name)}
        given = [f"{n}={_nested(v)}" if n in plain else f"**{{{literal(n)}: {_nested(v)}}}" for n, v in tree.items()]
        margin, call = _INDENT * indent, f"{result} = {function_name(tool)}("
        if len(_INDENT * self.depth + margin + call + ", ".join(given)) < _WIDTH:
            return self._add(f"{margin}{call}{', '.join(given)})")
        return self._add(margin + call, *(f"{margin}{_INDENT}{one}," for one in given), f"{margin})")

    def _add(self, *lines: str) -> None:
        self.lines += [_INDENT * self.depth + line for line in lines]

    def _code(self, code: str) -> str:
        return VARIABLE.sub(lambda match: self.names.get(match[0], match[0]), code)

    def _fresh(self, name: str, otherwise: str = "") -> str:
        name = re.sub(r"^(?![a-z])", "the_", "_".join(_words(name))[:30] or "value")
        name = f"the_{name}" if name in _TAKEN or re.match(r"(slot|result|row|item)_?\d", name) else name
        options = [name, otherwise or f"other_{name}", *(f"{name}_{n}" for n in range(2, len(self.taken) + 3))]
        self.taken.add(fresh := next(one for one in options if one not in self.taken and not keyword.iskeyword(one)))
        return fresh

    def _slot_name(self, slot: str) -> str:
        """Name a parameter after an argument that it fills, or after the field that it is compared with."""
        if (kind := self.main.slots[slot]) in _BY_KIND and list(self.main.slots.values()).count(kind) == 1:
            return _BY_KIND[kind]
        steps = [step for branch in self.branches for step in branch.plan.steps]
        uses = [
            (bool(o[0].parts), not s.writes, name_of(p))
            for s in steps
            for p, o in s.arguments.items()
            if slot in o[0].variables
        ]
        if uses:
            return "_".join(filter(None, (min(uses)[2], _BY_KIND.get(kind))))
        nodes = [node for test in self.main.ties.get(slot, ()) for node in ast.walk(ast.parse(test.code))]
        return next((str(node.value) for node in nodes if isinstance(node, ast.Constant)), "text")

    def _how(self, plan: Plan, step: PlanStep) -> str:
        """One word for the rows that a step acts on, such as "each" or "least". Empty for the only row."""
        rules = [plan.selections[row].written[-1] for row in sorted(step.variables & plan.selections.keys())]
        return "each" if step.each else next((rule.how for rule in rules if rule.how != "only"), "")


def _words(name: str) -> list[str]:
    """Split the name of a tool or a field into lower-case words."""
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _agreed(codes: Sequence[str]) -> str:
    """The source that requires several expressions to agree. Readings of one date or time share one call."""
    codes = list(dict.fromkeys(codes))
    calls = [re.fullmatch(r'((?:date|time)_of\(\w+), ("[^"]+")\)', code) for code in codes]
    if len(codes) > 1 and all(calls) and len({call[1] for call in calls if call}) == 1:
        return f"{codes[0].partition(',')[0]}, {', '.join(call[2] for call in calls if call)})"
    return codes[0] if len(codes) == 1 else f"agree({', '.join(codes)})"


def _nested(node: Any) -> str:
    if isinstance(node, str):
        return node
    if all(isinstance(key, int) for key in node):
        return f"[{', '.join(map(_nested, node.values()))}]"
    return f"{{{', '.join(f'{literal(key)}: {_nested(item)}' for key, item in node.items())}}}"
