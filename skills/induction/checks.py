"""Write a skill's preconditions into its code, as `require` lines that a person can read and edit.

It works on any function whose tool calls are statements of their own. The function is replayed on its tests, its
variables are noted before each write and each reply, and what always held there becomes a line at that place.
"""

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from evomagentic.skills.induction import review
from evomagentic.skills.induction.expressions import Scope, literal
from evomagentic.skills.induction.function import Function, Place, with_lines, without_generated_lines
from evomagentic.skills.induction.invariants import Check, Invariants, contents_of, is_identifier
from evomagentic.skills.induction.mentions import mentions_in, minutes_of, number_of, time_of
from evomagentic.skills.induction.replay import PROBE, Trial, names_in, trials_of
from evomagentic.skills.induction.results import as_moment, leaves, rows_of
from evomagentic.skills.induction.runs import ToolRun, declared_arguments, digest
from evomagentic.skills.induction.sharing import is_public, tools_text
from evomagentic.skills.skill import Parameter, Skill

_LIMITS: dict[str, Callable[[str, str], dict[str, float]]] = {
    "number": lambda text, mark: dict.fromkeys(("number", "", "days", "minutes"), number_of(text, mark)),
    "duration": lambda text, _: {"minutes": (minutes := minutes_of(text, roughly=True)), "days": minutes / 1440},
    "time": lambda text, _: {"hours": time_of(text, "24-hour").hour},
}
"""What each kind of mention may be a limit on, by unit."""


def with_checks(skill: Skill, runs: Sequence[ToolRun]) -> Skill:
    """The skill with its `require` lines written afresh, from those of the runs that it reproduces.

    The other runs can only narrow them. `rule` lines stay as they are.
    """
    skill = skill.model_copy(update={"code": without_generated_lines(skill.code, skill.tools)})
    function = Function(skill.code, skill.tools)
    if function.hidden_call:
        lines = [(function.start, _line(Check("False", "a tool's result is used before it can be checked")))]
        return skill.model_copy(update={"code": with_lines(skill.code, lines)})
    probes = [
        (place, f"{PROBE}({number}, {{{', '.join(f'{literal(name)}: {name}' for name in place.variables)}}})")
        for number, place in enumerate(function.places)
    ]
    trials = trials_of(skill.model_copy(update={"code": with_lines(skill.code, probes)}), runs)
    return skill.model_copy(update={"code": with_lines(skill.code, _Checker(skill, function, trials, runs).lines())})


def _line(check: Check) -> str:
    return f"require({check.code}, {literal(check.reason)})"


class _Checker:
    def __init__(self, skill: Skill, function: Function, trials: Sequence[Trial], runs: Sequence[ToolRun]) -> None:
        self.skill, self.function, self.runs = skill, function, runs
        self.tests = [one for one in trials if one.supports and one.played.reply in (None, one.run.reply)]
        self.against = [one for one in trials if one.contradicts]
        self.tested = [one.run for one in self.tests]
        self.calls = [call for one in self.tests for call in one.played.calls]
        self.confirmed: set[str] = set()
        """The parameters whose text some look-up is required to bear out."""

    def lines(self) -> list[tuple[Place, str]]:
        seen = [self._invariants(number) for number in range(len(self.function.places))]
        # A value of the request may be confirmed at a later place than that of its own checks.
        found = [list(self._of_variables(place, one)) for place, one in zip(self.function.places, seen, strict=True)]
        lines = [(self.function.start, line) for line in self._together()]
        for place, one, checks in zip(self.function.places, seen, found, strict=True):
            texts = [p for p in self.skill.parameters if one.scopes and not self._is_open(p)]
            checks = [*(one.one_of(f"{p.name}.lower()", p.name) for p in texts), *checks]
            new = [
                c
                for c in checks
                if (names := names_in(ast.parse(c.code))) & place.new or not names & {*place.variables}
            ]
            lines += [(place, _line(check)) for check in dict.fromkeys(new)]
        return lines

    def _invariants(self, number: int) -> Invariants:
        def scopes(trials: Sequence[Trial]) -> list[Scope]:
            found = [(t, variables) for t in trials for at, variables in t.played.probes if at == number]
            distinct = {digest([variables, t.key, t.run.request.now.date()]): (t, variables) for t, variables in found}
            return [Scope.of(t.run.request, t.values).plus(**variables) for t, variables in distinct.values()]

        given = {str(value) for call in self.calls for _, value in leaves(call.args, into_lists=True)}
        phrases = {p.name: False for p in self.skill.parameters if p.kind in ("text", "quoted")}
        known = {"subject": "the subject"} | {p.name: f"the request's {p.name}" for p in self.skill.parameters}
        found = Invariants(
            scopes(self.tests), scopes(self.against), self._stated, lambda text: is_public(text, self.tested)
        )
        return replace(found, passed_on=given, known=known, phrases=phrases)

    @cached_property
    def _stated(self) -> set[tuple[str, float]]:
        """The numbers in the instructions, the tools' descriptions, and the texts that look-ups always gave."""
        results = [{v for c in run.calls for _, v in leaves(c.result) if " " in str(v)} for run in self.tested] or [
            set()
        ]
        told = [set(run.request.instructions) for run in self.tested[-3:]]
        found: set[tuple[str, float]] = set()
        for text in {tools_text(self.tested), *set.intersection(*results), *itertools.chain(*told)}:
            for (kind, start, end), mark in itertools.product(mentions_in(text), ".,"):
                with suppress(KeyError, ValueError):
                    found.update(_LIMITS[kind](text[start:end], mark).items())
        # A limit in dollars may be met in cents, and one in days by a plain number.
        cents = {("number", round(limit * 100)) for unit, limit in found if unit == "number"}
        return found | cents | {("number", limit) for unit, limit in found if unit == "days"}

    def _of_variables(self, place: Place, seen: Invariants) -> Iterator[Check]:
        if not seen.scopes:
            yield from [Check("False", "no tested run came this far")] * place.acts
            return
        asked = {Scope.of(one.run.request, one.values).value("wording()") for one in self.tests}
        if place.is_branch and (here := set(seen.values("wording()"))) != asked:
            yield Check(f"wording() in {literal(tuple(sorted(here)))}", "no tested run in this wording came this far")
        for parameter in self.skill.parameters:
            yield from self._of_parameter(parameter, seen)
        yield from self._of_instructions(seen) if place.is_first else ()
        for name in place.variables:
            if (tool := self.function.results.get(name)) is None:
                yield from self._of_rows_chosen(name, place, seen)
            elif self.skill.tools[tool]:
                yield from replace(seen, loose=True, known=dict(seen.known), ranges=[]).of(name, f"{tool}'s result")
            else:
                yield from self._of_look_up(name, tool, seen)
        yield from seen.orders()
        self.confirmed |= {name for name, confirmed in seen.phrases.items() if confirmed}

    def _of_parameter(self, parameter: Parameter, seen: Invariants) -> Iterator[Check]:
        name, kind = parameter.name, parameter.kind
        values, acts = seen.values(name), name in self.function.acted_on
        reading = self.function.reading(name)
        if kind in ("number", "code") and self._is_key(name):
            return
        if kind == "code":
            yield from seen.of_text(name, name)
        elif kind == "number":
            identifier = not self._is_amount(name) and is_identifier(values, 4 if reading else 3)
            yield from [seen.written_alike(name, name)] * identifier
            yield from seen.within(reading or f"number_of({name})", name, "number", identifier)
        elif kind == "date" and acts:
            yield from seen.within(
                (reading or f"date_of({name})").replace("date_of", "age_of", 1), f"the age of {name}", "days"
            )
        elif kind == "duration" and acts:
            yield from seen.within(f"minutes_of({name})", name, "minutes")
        elif kind == "weekday" and acts:
            yield seen.one_of(f"{name}.lower()", name)
        elif kind == "time" and acts:
            yield from seen.within(f"{reading or f'time_of({name})'}.hour", name, "hours")
        for other in itertools.takewhile(lambda one: one is not parameter, self.skill.parameters):
            if (
                kind == other.kind
                and kind in ("code", "number")
                and not any(seen.values(f"same({name}, {other.name})"))
            ):
                alike = set(seen.values(f"shape({name})")) == set(seen.values(f"shape({other.name})"))
                yield from [Check(f"not same({name}, {other.name})", f"{name} is the {other.name} too")] * alike

    def _is_open(self, parameter: Parameter) -> bool:
        """Whether it may have a value that no test had. Free text may only if it is delimited or confirmed."""
        name, kind = parameter.name, parameter.kind
        if kind == "text":
            return name in self.confirmed or self._is_key(name) or not any(self.skill.tools.values())
        if kind == "quoted":
            return name in self.confirmed or not self._was_judged
        return name in self.function.read or self._is_repeated(name)

    @cached_property
    def _was_judged(self) -> bool:
        """Whether a write has an argument, given or left out, that the model may have chosen by reading the text."""
        for call in (call for call in self.calls if call.writes):
            spec = next((run.tools[call.tool] for run in self.tested if call.tool in run.tools), None)
            for name, about in declared_arguments(spec).items():
                if name not in call.args and (about.get("default") not in (None, "", []) or "enum" in str(about)):
                    return True
        return any(one.may_be_judged for one in review.constants(self.skill, self.tested))

    def _is_repeated(self, name: str) -> bool:
        """Whether a look-up's result always had this value of the request."""
        return all(
            any(one.values[name].lower() in str(call.result).lower() for call in one.played.calls if not call.writes)
            for one in self.tests
        )

    def _is_key(self, name: str) -> bool:
        """Whether a look-up always took this value alone and gave its record, which shows that it names something."""
        records = [
            {
                digest(c.result)
                for c in one.played.calls
                if _finds_a_record(c.args, c.result, one.values[name]) and not c.writes
            }
            for one in self.tests
        ]
        varied = len(set().union(*records)) > 1 or not any(self.skill.tools.values())
        return (
            all(records)
            and (varied or is_identifier([one.values[name] for one in self.tests], 3))
            and not self._is_amount(name)
        )

    def _is_amount(self, name: str) -> bool:
        """By a sign beside it, or by a schema that allows fractions."""
        if any(re.search(rf"[$€£¥%] ?\{{{name}\}}|\{{{name}\}} ?[$€£¥%]", one) for one in self.skill.templates):
            return True
        return any(
            declared_arguments(one.run.tools.get(call.tool)).get(argument, {}).get("type") == "number"
            for one in self.tests[-1:]
            for call in one.played.calls
            for argument, value in call.args.items()
            if str(value).removesuffix(".0") == one.values[name]
        )

    def _of_instructions(self, seen: Invariants) -> Iterator[Check]:
        """An amount that differs from prompt to prompt, such as each customer's own limit, is like any other."""
        counts = set(seen.values("len(values_in(instructions()))"))
        for place in range(counts.pop() if len(counts) == 1 and any(self.skill.tools.values()) else 0):
            values = seen.values(code := f"values_in(instructions())[{place}]")
            if len(set(values)) > 1 and not is_identifier(values, 3):
                yield from seen.within(f"number_of({code})", "an amount in the instructions")

    def _of_look_up(self, name: str, tool: str, seen: Invariants) -> Iterator[Check]:
        results, label = seen.values(name), name
        lists = [one for one in results if isinstance(one, list)]
        timed = any(p.kind == "time" for p in self.skill.parameters)
        dated = any(as_moment(value) for one in results for _, value in leaves(rows_of(one), into_lists=True))
        if not lists and name not in self.function.listed:
            yield from seen.of(name, label)
            if not (timed and dated and name not in self.function.read):
                return
        elif texts := [scope for scope, one in zip(seen.scopes, results, strict=True) if isinstance(one, str)]:
            known = replace(seen, scopes=texts).one_of(f"outline({name})", f"what {tool} said")
            yield Check(f'type_of({name}) != "text" or {known.code}', known.reason)
        else:
            yield Check(f'type_of({name}) != "text"', f"{tool} gave a text, and no list")
        if name in self.function.read:
            records = [scope for scope, one in zip(seen.scopes, results, strict=True) if isinstance(one, dict)]
            if len(records) == len(results):
                yield from seen.of_record(name, label, but=[k for k, v in results[0].items() if isinstance(v, list)])
            yield from seen.within(f"len(rows({name}))", f"the number of rows in {label}", unit="")
        elif len(set(map(digest, results))) == 1 and not (timed and dated):
            yield seen.one_of(name, label)
        else:
            # The agent may have weighed these rows against the request, as when it looks for a clash.
            yield Check(f"not rows({name})", f"{tool} found rows, which the agent reads and this skill does not")

    def _of_rows_chosen(self, name: str, place: Place, seen: Invariants) -> Iterator[Check]:
        """For a variable that holds one row of a look-up, or some of its rows."""
        values = seen.values(name)
        for found in (one for one in place.variables if one in self.function.results):
            offered = [rows_of(one) or [] for one in seen.values(found)]
            is_row = all(value in rows for value, rows in zip(values, offered, strict=True))
            if is_row:
                rows = [
                    row for c in self.calls if c.tool == self.function.results[found] for row in rows_of(c.result) or []
                ]
                yield from replace(seen, contents=contents_of(name, rows)).of(name, name)
                yield from seen.confirms(name)
                yield from self._of_a_choice(name, found, place, seen)
                return
            if any(values) and all(
                isinstance(v, list) and all(r in o for r in v) for v, o in zip(values, offered, strict=True)
            ):
                yield from seen.within(f"len({name})", f"the number of rows in {name}", unit="")
                yield from self._by_wording(f"len({name}) == len(rows({found}))", "with rows to leave out", seen)
                return

    def _of_a_choice(self, row: str, found: str, place: Place, seen: Invariants) -> Iterator[Check]:
        yield from self._by_wording(f"len(rows({found})) <= 1", "with several rows", seen)
        if row in self.function.loops and all(seen.values(code := f"len(rows({found})) <= 1")):
            yield Check(code, "it has not been tested with several rows")
        first = "" if row in self.function.loops else f" or {row} == rows({found})[0]"
        code = f"len(rows({found})) < {_full_page(self.function.results[found], self.runs)}{first}"
        if not self.function.pages and any(seen.values(code)) and max(seen.values(f"len(rows({found}))")) > 1:
            yield Check(code, f"{found} may be only the first page")

    def _by_wording(self, plain: str, what: str, seen: Invariants) -> Iterator[Check]:
        """Only its own runs show whether a wording asks for the first row, the last one or all of them."""
        wordings = seen.values("wording()")
        shown = sorted({one for one, is_plain in zip(wordings, seen.values(plain), strict=True) if not is_plain})
        if 0 < len(shown) < len(set(wordings)):
            yield Check(f"{plain} or wording() in {literal(tuple(shown))}", f"this wording has not been tested {what}")

    def _together(self) -> Iterator[str]:
        """Calls that the agent mostly sent in one message."""
        votes: dict[tuple[str, ...], int] = defaultdict(int)
        for a, b in (pair for one in self.tests for pair in itertools.pairwise(one.played.calls)):
            if a.writes == b.writes and a.step is not None and b.step is not None:
                votes[tuple(dict.fromkeys((a.tool, b.tool)))] += 1 if a.step == b.step else -1
        return (f"together({', '.join(map(literal, tools))})" for tools, lead in votes.items() if lead > 0)


def _finds_a_record(args: dict[str, Any], result: Any, value: str) -> bool:
    if not any(str(given).lower() == value.lower() for given in args.values()) or isinstance(result, list):
        return False
    echoed = any(str(found).lower() == value.lower() for _, found in leaves(result))
    return bool(result) and (len(args) == 1 or (echoed and value.isdigit() and len(value) > 2))


def _full_page(tool: str, runs: Sequence[ToolRun]) -> int:
    """The most rows that a tool ever gave if that looks like its limit (round, often met, or met in a wrong run), else one more."""
    pages = {
        digest(c.args): (len(rows_of(c.result) or []), run.good) for run in runs for c in run.calls if c.tool == tool
    }
    sizes = Counter(size for size, _ in pages.values())
    most = max(sizes, default=0)
    unconfirmed = sum(size == most and not good for size, good in pages.values())
    piled_up = unconfirmed >= 3 and unconfirmed > sizes[most - 1]
    return most if most > 2 and (most % 5 == 0 or piled_up or (most, False) in pages.values()) else most + 1
