"""Write a plan as a short Python function, with names taken from the tools and their arguments."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from evomagentic.skills.procedures import builtins
from evomagentic.skills.procedures.conditions import Branch
from evomagentic.skills.procedures.expressions import Expression, Origin, literal
from evomagentic.skills.procedures.plans import Options, Plan, PlanStep, result_of
from evomagentic.skills.procedures.replay import FUNCTION, function_name
from evomagentic.skills.procedures.results import Path, as_moment, name_of
from evomagentic.skills.procedures.runs import words_of
from evomagentic.skills.procedures.selections import Rule

_WIDTH, _INDENT = 110, "    "
_VERB = re.compile(
    "get|search|find|list|look|lookup|fetch|query|read|show|retrieve|create|add|update|delete|remove|send|cancel"
    "|forward|reply|set|book|issue|make|move|assign"
)
_VARIABLE = re.compile(r'"(?:\\.|[^"\\])*"|\b(?:table_)?(?:slot|result|row)_\d+\b')
_TAKEN = {*builtins.NAMES, *builtins.GLOBALS, FUNCTION, "row", "value", "page", "str", "round", "format", "any", "all"}
_TAKEN |= {"len", "datetime", "timedelta", "files"}
_FOUND_SOMETHING = "a look-up found something, as it did in no run that this was learned from"
_BY_KIND = {"date": "day", "weekday": "weekday", "time": "time", "duration": "length", "limit": "limit"}
_BY_DATE = {"least": "earliest", "greatest": "latest"}


@dataclass(frozen=True)
class Source:
    name: str
    description: str
    code: str
    parameters: dict[str, str]
    """Each slot's name in the code."""


def write_function(branches: Sequence[Branch], opening: int, slots: Sequence[str]) -> Source:
    """`opening` look-ups come before the choice between branches. One branch with no tests is no choice."""
    return _Writer(branches, opening, slots).source()


class _Writer:
    def __init__(self, branches: Sequence[Branch], opening: int, slots: Sequence[str]) -> None:
        self.branches, self.opening, self.main = branches, opening, branches[0].plan
        self.taken = _TAKEN | {function_name(step.tool) for branch in branches for step in branch.plan.steps}
        self.names = {slot: self._fresh(self._slot_name(slot)) for slot in slots}
        self.parameters = dict(self.names)
        self.lines: list[str] = []
        self.depth = 1
        self.assigned: dict[str, str] = {}
        """The variable that holds each expression which has been worked out."""

    def source(self) -> Source:
        tables = []
        for slot, table in (item for item in self.main.tables.items() if item[0] in self.parameters):
            name = self.names[f"table_{slot}"] = self.assigned.setdefault(
                repr(table), f"{self.names[slot].upper()}_FOR"
            )
            if f"{name} = {{" in tables:
                continue
            tables += [f"{name} = {{", *(f"{_INDENT}{literal(k)}: {literal(v)}," for k, v in table.items()), "}", ""]
        if self.branches[0].tests:
            self._choice()
        else:
            self._steps(self.main, self.main.steps)
            self._reply(self.main)
        body, description = "\n".join(self.lines), self._description()
        imports = ", ".join(name for name in ("datetime", "timedelta") if re.search(rf"\b{name}[.(]", body))
        head = [f"from datetime import {imports}", ""] * bool(imports) + tables
        head += [""] * bool(head) + [f"def {FUNCTION}({', '.join(self.parameters.values())}):"]
        code = "\n".join([*head, f'{_INDENT}"""{description}"""', body]) + "\n"
        return Source(self._name(), description, code, self.parameters)

    def _choice(self) -> None:
        self._steps(self.main, self.main.steps[: self.opening])
        for branch in self.branches:
            for test in branch.tests:
                self._choose_rows(self.main, test.variables)
        shared = dict(self.names), dict(self.assigned)
        for branch in self.branches:
            self._add(f"if {' and '.join(self._code(test) for test in branch.tests)}:")
            self.depth += 1
            if len(branch.cases) == 1 and any(step.writes for step in branch.plan.steps):
                self._add('decline("only one run shows what to do in this case")')
            else:
                self._steps(branch.plan, branch.plan.steps[self.opening :])
                self._reply(branch.plan, always=True)
            self.depth -= 1
            self.names, self.assigned = dict(shared[0]), dict(shared[1])
        self._add('decline("no run shows what to do in this case")')

    def _steps(self, plan: Plan, steps: Sequence[PlanStep]) -> None:
        tests = [test for branch in self.branches for test in branch.tests]
        needed = plan.variables.union(*(one.variables for one in (*plan.reply, *tests)))
        for step in steps:
            self._choose_rows(plan, step.variables, step.each)
            arguments = {
                path: self._value(name_of(path), options, step.each) for path, options in step.arguments.items()
            }
            result = f"result_{step.number}"
            if step.each:
                self._add(f"for {self.names[step.each]} in {self._rows(plan, step.each)}:")
                self._call("", step.tool, arguments, extra_depth=1)
            elif step.writes and result not in needed:
                self._call("", step.tool, arguments)
            else:
                self.names[result] = self._fresh(_subject_of(step.tool) + ("_result" if step.writes else ""))
                self._read(step, self.names[result], arguments)
                if not step.writes and step.found_nothing and result not in needed:
                    self._add(f"if rows({self.names[result]}):", f'{_INDENT}decline("{_FOUND_SOMETHING}")')

    def _read(self, step: PlanStep, name: str, arguments: dict[Path, str]) -> None:
        if (paging := step.paging) is None:
            return self._call(f"{name} = ", step.tool, arguments)
        self._call("page = ", step.tool, arguments)
        self._add(f"{name} = rows(page)")
        if paging.cursor:
            following = f"page[{literal(paging.cursor)}]"
            self._add(f"while page.get({literal(paging.cursor)}):")
        else:
            first = paging.second - paging.step
            following = (
                f"len({name})" + (f" // {paging.page_size}" if paging.step == 1 else "") + f" + {first}" * bool(first)
            )
            self._add(f"while len(rows(page)) == {paging.page_size}:")
        self._call("page = ", step.tool, arguments | {(paging.argument,): following}, extra_depth=1)
        return self._add(f"{_INDENT}{name} += rows(page)")

    def _choose_rows(self, plan: Plan, variables: frozenset[str], each: str | None = None) -> None:
        for row in sorted(name for name in variables if name.startswith("row") and name not in self.names):
            found = self.names[result_of(row)]
            single = re.sub(r"ies$", "y", found) if found.endswith("ies") else re.sub(r"(?<!s)s$", "", found)
            self.names[row] = self._fresh(single if single != found else found.rpartition("_")[2], "chosen_")
            if row != each:
                self._add(f"{self.names[row]} = {self._rows(plan, row)}")

    def _rows(self, plan: Plan, row: str) -> str:
        found = f"rows({self.names[result_of(row)]})"
        if row not in plan.selections:
            return f"only({found})"
        options = [self._rule(rule, found) for rule in plan.selections[row].written]
        if len(options) == 1:
            return options[0]
        inner = _INDENT * (self.depth + 1)
        return "agree(\n" + "".join(f"{inner}{option},\n" for option in options) + f"{_INDENT * self.depth})"

    def _rule(self, rule: Rule, rows: str) -> str:
        if rule.filters:
            rows = f"[row for row in {rows} if {' and '.join(map(self._code, rule.filters))}]"
        how = rule.choice.how
        ways = {"each": rows, "only": f"only({rows})", "first": f"only({rows}[:1])", "last": f"only({rows}[-1:])"}
        return ways.get(how, f"{how}({rows}, {literal(rule.choice.field)})")

    def _value(self, name: str, options: Options, each: str | None = None) -> str:
        """A text's parts are agreed on one by one, and worked out before the call."""
        shapes = {tuple(p if isinstance(p, str) else (p.spec,) for p in one.parts) for one in options}
        if not options[0].parts:
            return _agreed([self._value(name, (one,), each) if one.parts else self._code(one) for one in options])
        if len(shapes) > 1:
            return _agreed([self._value(name, (one,), each) for one in options])
        text = ""
        for parts in zip(*(one.parts for one in options), strict=True):
            if isinstance(first := parts[0], str):
                text += literal(first)[1:-1].replace("{", "{{").replace("}", "}}")
                continue
            code = _agreed([self._code(part) for part in parts if isinstance(part, Expression)])
            in_loop = each in first.variables
            simple = re.fullmatch(r'\w+(\["\w+"\])*(\.\w+\(\))?', code)
            code = code if simple or in_loop else self._assign(name, code, first)
            if len(options[0].parts) == 1 and not first.spec and name != "reply":
                return code
            code = code.replace('"', "'")
            text += f"{{{code}{':' + first.spec if first.spec else ''}}}"
        return f'f"{text}"'

    def _assign(self, name: str, code: str, part: Expression) -> str:
        if code not in self.assigned:
            suffix = "time" if "%H" in part.spec else "date" if re.search("date_of|today", code) else "value"
            words = [word for word in words_of(name) if word not in ("date", "time", "datetime")]
            self.assigned[code] = self._fresh("_".join([*words, suffix]))
            self._add(f"{self.assigned[code]} = {code}")
        return self.assigned[code]

    def _call(self, start: str, tool: str, arguments: dict[Path, str], extra_depth: int = 0) -> None:
        tree: dict[Any, Any] = {}
        for path, code in arguments.items():
            node = tree
            for key in path[:-1]:
                node = node.setdefault(key, {})
            node[path[-1]] = code
        plain = {name for name in tree if name.isidentifier() and not keyword.iskeyword(name)}
        given = [
            f"{n}={_nested(node)}" if n in plain else f"**{{{literal(n)}: {_nested(node)}}}" for n, node in tree.items()
        ]
        indent, call = _INDENT * extra_depth, f"{start}{function_name(tool)}("
        if len(_INDENT * self.depth + indent + call + ", ".join(given)) < _WIDTH:
            return self._add(f"{indent}{call}{', '.join(given)})")
        return self._add(indent + call, *(f"{indent}{_INDENT}{one}," for one in given), f"{indent})")

    def _reply(self, plan: Plan, always: bool = False) -> None:
        if plan.reply:
            self._choose_rows(plan, plan.reply[0].variables)
            self._add(f"return {self._value('reply', plan.reply)}")
        elif always:
            self._add("return None")

    def _add(self, *lines: str) -> None:
        self.lines += [_INDENT * self.depth + line for line in lines]

    def _code(self, expression: Expression) -> str:
        return _VARIABLE.sub(lambda match: self.names.get(match[0], match[0]), expression.code)

    def _fresh(self, name: str, prefix: str = "other_") -> str:
        name = re.sub(r"^(?![a-z])", "the_", "_".join(words_of(name))[:30] or "value")
        options = [name, prefix + name, *(f"{name}_{number}" for number in range(2, len(self.taken) + 3))]
        self.taken.add(fresh := next(one for one in options if one not in self.taken and not keyword.iskeyword(one)))
        return fresh

    def _slot_name(self, slot: str) -> str:
        """That of the last argument that it fills, or of the field that it is tested against."""
        if (kind := self.main.slots[slot]) in _BY_KIND and list(self.main.slots.values()).count(kind) == 1:
            return _BY_KIND[kind]
        steps = [step for branch in self.branches for step in branch.plan.steps]
        uses = [(s, path, o) for s in steps for path, o in s.arguments.items() if slot in o[0].variables]
        for step, path, _ in sorted(uses, key=lambda use: (bool(use[2][0].parts), not use[0].writes)):
            named = [
                o[0].code for p, o in step.arguments.items() if o[0].origin is Origin.CONSTANT and "field" in name_of(p)
            ]
            if kind in _BY_KIND:
                return f"{name_of(path)}_{_BY_KIND[kind]}"
            return f"new_{named[0]}" if named and "value" in name_of(path) else name_of(path)
        tests = [
            t.code
            for found in self.main.selections.values()
            for r in found.written
            for t in r.filters
            if slot in t.variables
        ]
        return next((match[1] for test in tests if (match := re.search(r'"(.+?)"', test))), "text")

    def _how(self, plan: Plan, step: PlanStep) -> str:
        """Which of the rows a step is for, in a word."""
        if step.each:
            return "each"
        for selection in (plan.selections[row] for row in sorted(step.variables & plan.selections.keys())):
            choice, row = selection.written[0].choice, selection.observations[0].rows[0]
            if choice.how != "only":
                return _BY_DATE[choice.how] if choice.field and as_moment(row[choice.field]) else choice.how
        return ""

    def _name(self) -> str:
        step = next((step for step in self.main.steps if step.writes and step.arguments), self.main.steps[-1])
        verb, *nouns = _from_verb(step.tool)
        words = [verb, self._how(self.main, step), *nouns, *["if-needed"] * bool(self.branches[0].tests)]
        return "-".join(filter(None, words))[:56].strip("-")

    def _description(self) -> str:
        phrases = []
        for branch in self.branches:
            for step in branch.plan.steps:
                how = self._how(branch.plan, step)
                which = "" if not how else " for each match" if how == "each" else f" for the {how} match"
                phrases.append(" ".join(_from_verb(step.tool)) + which)
        first, *rest = dict.fromkeys(phrases)
        joint = ", and depending on the result, " if self.branches[0].tests else ", then "
        return (first + (joint + ", then ".join(rest) if rest else "")).capitalize()[:1000] + "."


def _agreed(codes: Sequence[str]) -> str:
    """Readings of one date or time go into one call."""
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


def _from_verb(tool: str) -> list[str]:
    """`shop_cancel_order` is "cancel order"."""
    words = words_of(tool) or ["call"]
    return words[next((place for place, word in enumerate(words[:-1]) if _VERB.fullmatch(word)), 0) :]


def _subject_of(tool: str) -> str:
    verb, *rest = _from_verb(tool)
    nouns = [word for word in rest if word != "up"] if _VERB.fullmatch(verb) else [verb, *rest]
    return re.sub("_(?:by|for|of)_.*", "", "_".join(nouns)) or "found"
