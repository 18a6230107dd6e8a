"""Write a skill's preconditions into its code, as `require` lines that a person can read and edit.

This works on any function whose tool calls are statements of their own. The function is replayed on its tests, its
variables are recorded before each write and each reply, and what always held there becomes a line at that place.
"""

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from evomagentic.skills.induction import review
from evomagentic.skills.induction.expressions import Scope, literal
from evomagentic.skills.induction.function import REPLY, Function, Place, with_lines, without_generated_lines
from evomagentic.skills.induction.invariants import Check, Invariants, free_text_fields, is_identifier, is_table
from evomagentic.skills.induction.mentions import mentions_in, minutes_of, number_of, time_of
from evomagentic.skills.induction.replay import PROBE, Trial, names_in, trials_of
from evomagentic.skills.induction.results import Path, as_moment, leaves, rows_of, same
from evomagentic.skills.induction.runs import Call, ToolRun, declared_arguments, digest
from evomagentic.skills.induction.sharing import always_found, is_public, tools_text
from evomagentic.skills.skill import Skill

_LIMITS: dict[str, Callable[[str, str], dict[str, float]]] = {
    "number": lambda text, mark: dict.fromkeys(("number", "", "days", "minutes"), number_of(text, mark)),
    "duration": lambda text, _: {"minutes": (minutes := minutes_of(text, roughly=True)), "days": minutes / 1440},
    "time": lambda text, _: {"hours": time_of(text, "24-hour").hour},
}
"""For each kind of mention in a prompt: the limits that it may set, by unit."""


def with_checks(skill: Skill, runs: Sequence[ToolRun]) -> Skill:
    """The skill with its `require` lines written afresh, from those of the runs that it reproduces.

    The other runs can only narrow them. `rule` lines stay as they are.
    """
    skill = skill.model_copy(update={"code": without_generated_lines(skill.code, skill.tools)})
    function = Function(skill.code, skill.tools)
    if function.hidden_call:
        lines = [(function.places[0], _line(Check("False", "a tool's result is used before it can be checked")))]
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
        self.values = _ParameterChecks(skill, function, self.tests, runs)

    def lines(self) -> list[tuple[Place, str]]:
        seen = {place: self._invariants(number) for number, place in enumerate(self.function.places)}
        found = {place: list(self._at(place, one)) for place, one in seen.items()}
        # Free text may be confirmed by a look-up further down, so it is judged last.
        confirmed = {name for one in seen.values() for name, is_confirmed in one.phrases.items() if is_confirmed}
        start = self.function.places[0]
        closed = self.values.of_free_text(seen[start], confirmed) if self.tests else ()
        opening = [*self._together(), *map(_line, (*closed, *found.pop(start)))]
        later = [(place, line) for place, checks in found.items() for line in dict.fromkeys(map(_line, checks))]
        return [(start, line) for line in opening] + [one for one in later if one[1] not in opening]

    def _invariants(self, number: int) -> Invariants:
        def scopes(trials: Sequence[Trial]) -> list[Scope]:
            found = [(t, variables) for t in trials for at, variables in t.played.probes if at == number]
            distinct = {digest([variables, t.key, t.run.request.now.date()]): (t, variables) for t, variables in found}
            return [Scope.of(t.run.request, t.values).plus(**variables) for t, variables in distinct.values()]

        asked = {"subject": "the subject"} | {p.name: f"the request's {p.name}" for p in self.skill.parameters}
        return Invariants(
            scopes=scopes(self.tests),
            against=scopes(self.against),
            stated=self._stated,
            is_public=lambda text: is_public(text, self.tested),
            passed_on={str(value) for call in self.calls for _, value in leaves(call.args, into_lists=True)},
            asked=asked,
            known=dict(asked),
            phrases={p.name: False for p in self.skill.parameters if p.kind in ("text", "quoted")},
        )

    @cached_property
    def _stated(self) -> set[tuple[str, float]]:
        """The numbers in the instructions, the tools' descriptions, and the texts that look-ups always gave."""
        told = {text for run in self.tested[-3:] for text in run.request.instructions}
        found: set[tuple[str, float]] = set()
        for text in {tools_text(self.tested), *told, *(text for text in always_found(self.tested) if " " in text)}:
            for (kind, start, end), mark in itertools.product(mentions_in(text), ".,"):
                with suppress(KeyError, ValueError):
                    found.update(_LIMITS[kind](text[start:end], mark).items())
        # A limit in dollars may apply to a field in cents, and one in days to a plain number.
        cents = {("number", round(limit * 100)) for unit, limit in found if unit == "number"}
        weekend = {("weekdays", 5)}
        return found | cents | weekend | {("number", limit) for unit, limit in found if unit == "days"}

    def _at(self, place: Place, seen: Invariants) -> Iterator[Check]:
        """Yield the checks for one place. Only new variables get any, but they may be compared with older ones."""
        if not seen.scopes:
            yield from [Check("False", "no tested run came this far")] * bool(place.before)
            return
        wordings = {Scope.of(one.run.request, one.values).value("wording()") for one in self.tests}
        if place.is_branch and (here := set(seen.values("wording()"))) != wordings:
            yield Check(f"wording() in {literal(tuple(sorted(here)))}", "no tested run in this wording came this far")
        yield from self.values.of_instructions(seen)
        for name in place.variables:
            if name in seen.asked:
                checks = list(self.values.of_parameter(name, seen))
            elif (tool := self.function.results.get(name)) is None:
                checks = list(self._of_rows_chosen(name, place, seen))
            elif self.skill.tools[tool] and name not in self.function.read and place.before in ("", REPLY, tool):
                # Any other result is checked in full, since its tool may be a look-up that nobody has declared.
                checks = list(replace(seen, loose=True, known={}, ranges=[]).of(name, f"{tool}'s result"))
            else:
                checks = list(self._of_look_up(name, tool, seen))
            yield from checks * (name in place.new)
        yield from (check for check in seen.orders() if names_in(ast.parse(check.code)) & place.new)

    def _of_look_up(self, name: str, tool: str, seen: Invariants) -> Iterator[Check]:
        results = seen.values(name)
        is_list = name in self.function.listed or any(isinstance(one, list) for one in results)
        timed = any(parameter.kind == "time" for parameter in self.skill.parameters)
        may_clash = timed and any(as_moment(v) for one in results for _, v in leaves(rows_of(one), into_lists=True))
        if not is_list:
            yield from seen.of(name, name)
        elif texts := [scope for scope, one in zip(seen.scopes, results, strict=True) if isinstance(one, str)]:
            known = replace(seen, scopes=texts).one_of(f"outline({name})", f"what {tool} said")
            yield Check(f'type_of({name}) != "text" or {known.code}', known.reason)
        else:
            yield Check(f'type_of({name}) != "text"', f"{tool} gave a text, and no list")
        if name in self.function.read and is_list:
            if all(isinstance(one, dict) for one in results):
                yield from seen.of_record(name, name, but=[k for k, v in results[0].items() if isinstance(v, list)])
            if self._has_a_row_variable(name):
                yield from seen.within(f"len(rows({name}))", f"the number of rows in {name}", unit="")
            else:
                yield from seen.of_list(f"rows({name})", name)
        elif name not in self.function.read and (is_list or may_clash or any(map(is_table, results))):
            # The agent may have weighed these rows against the request, as when it looks for a clash.
            if len(set(map(digest, results))) == 1 and not may_clash:
                yield seen.one_of(name, name)
            else:
                yield Check(f"not rows({name})", f"{tool} found rows, which the agent reads and this skill does not")

    def _has_a_row_variable(self, name: str) -> bool:
        """Whether a variable holds a row of this result, so that only the rows in use need checks."""
        probes = (variables for one in self.tests for _, variables in one.played.probes)
        return any(value in (rows_of(known.get(name)) or ()) for known in probes for value in known.values())

    def _of_rows_chosen(self, name: str, place: Place, seen: Invariants) -> Iterator[Check]:
        """Yield the checks for a variable that holds one row of a look-up, or some of its rows."""
        values = seen.values(name)
        for found in (one for one in place.variables if one in self.function.results):
            pairs = list(zip(values, (rows_of(one) or [] for one in seen.values(found)), strict=True))
            if all(value in rows for value, rows in pairs):
                yield from self._of_a_row(name, found, seen)
                return
            if any(values) and all(isinstance(some, list) and all(r in rows for r in some) for some, rows in pairs):
                yield from seen.within(f"len({name})", f"the number of rows in {name}", unit="")
                yield from _by_wording(f"len({name}) == len(rows({found}))", "with rows to leave out", seen)
                return

    def _of_a_row(self, row: str, found: str, seen: Invariants) -> Iterator[Check]:
        tool, count = self.function.results[found], f"len(rows({found}))"
        offered = [one for call in self.calls if call.tool == tool for one in rows_of(call.result) or []]
        yield from replace(seen, free_text=free_text_fields(row, offered)).of(row, row)
        yield from seen.confirms(row)
        if max(seen.values(count)) == 1:
            if row in self.function.loops:
                yield Check(f"{count} == 1", "it has not been tested with several rows")
            return
        yield from _by_wording(f"{count} == 1", "with several rows", seen)
        first = "" if row in self.function.loops else f" or {row} == rows({found})[0]"
        if not self.function.pages and any(seen.values(code := f"{count} < {_full_page(tool, self.runs)}{first}")):
            yield Check(code, f"{found} may be only the first page")

    def _together(self) -> Iterator[str]:
        """Yield a `together` line for each pair of tools whose calls the agent mostly sent in one message."""
        votes: dict[tuple[str, ...], int] = defaultdict(int)
        for a, b in (pair for one in self.tests for pair in itertools.pairwise(one.played.calls)):
            if a.writes == b.writes and a.step is not None and b.step is not None:
                votes[tuple(dict.fromkeys((a.tool, b.tool)))] += 1 if a.step == b.step else -1
        return (f"together({', '.join(map(literal, tools))})" for tools, lead in votes.items() if lead > 0)


def _by_wording(plain: str, what: str, seen: Invariants) -> Iterator[Check]:
    """Allow a harder case, such as several rows, only in wordings that were tested with it.

    Nothing else shows whether a wording asks for the first row, the last one or all of them.
    """
    wordings = seen.values("wording()")
    shown = sorted({one for one, is_plain in zip(wordings, seen.values(plain), strict=True) if not is_plain})
    if 0 < len(shown) < len(set(wordings)):
        yield Check(f"{plain} or wording() in {literal(tuple(shown))}", f"this wording has not been tested {what}")


def _full_page(tool: str, runs: Sequence[ToolRun]) -> int:
    """The number of rows at which a tool's result may be cut off.

    That is the most rows seen, if it looks like the tool's limit: it is round and occurred twice, unconfirmed runs
    often had it, or a wrong run did. Otherwise it is one more.
    """
    pages = {
        digest(c.args): (len(rows_of(c.result) or []), run.good) for run in runs for c in run.calls if c.tool == tool
    }
    sizes = Counter(size for size, _ in pages.values())
    most = max(sizes, default=0)
    unconfirmed = sum(size == most and not good for size, good in pages.values())
    piled_up = unconfirmed >= 3 and unconfirmed > sizes[most - 1]
    is_the_limit = (most % 5 == 0 and sizes[most] > 1) or piled_up or (most, False) in pages.values()
    return most if most > 2 and is_the_limit else most + 1


class _ParameterChecks:
    """The checks on the values that a skill takes from the request, by their kind."""

    def __init__(self, skill: Skill, function: Function, tests: Sequence[Trial], runs: Sequence[ToolRun]) -> None:
        self.skill, self.function, self.tests, self.runs = skill, function, tests, runs
        self.kinds = {parameter.name: parameter.kind for parameter in skill.parameters}
        self.writes = any(skill.tools.values())

    def of_parameter(self, name: str, seen: Invariants) -> Iterator[Check]:
        """Yield a parameter's checks. One that only goes to look-ups needs no range, as their results are checked."""
        kind, reading, acts = self.kinds[name], self.function.reading(name), name in self.function.acted_on
        if kind == "code" and not self._is_key(name):
            yield from seen.of_text(name, name)
        elif kind == "number" and not self._is_key(name):
            names_a_thing = not self._is_amount(name) and is_identifier(seen.values(name), 4 if reading else 3)
            yield from [seen.written_alike(name, name)] * names_a_thing
            yield from seen.within(reading or seen.as_number(name) or "None", name, by_digits=names_a_thing)
        elif kind == "date" and acts:
            age = reading.replace("date_of", "age_of", 1) or f"age_of({name})"
            yield from seen.within(age, f"the age of {name}", "days")
        elif kind == "duration" and acts:
            yield from seen.within(f"minutes_of({name})", name, "minutes")
        elif kind == "weekday" and acts:
            yield from seen.within(f"{reading or f'date_of({name})'}.weekday()", name, "weekdays")
        elif kind == "time" and acts:
            yield from seen.within(f"{reading or f'time_of({name})'}.hour", name, "hours")
        earlier = [other for other in self.kinds if other < name and self.kinds[other] == kind]
        yield from seen.differs(name, name, earlier if kind in ("code", "number") else ())

    def of_instructions(self, seen: Invariants) -> Iterator[Check]:
        """Check the range of an amount that differs from prompt to prompt, such as each customer's own limit."""
        counts = set(seen.values("len(values_in(instructions()))"))
        for place in range(counts.pop() if len(counts) == 1 and self.writes else 0):
            values = seen.values(code := f"values_in(instructions())[{place}]")
            if len(set(values)) > 1 and not is_identifier(values, 3) and (number := seen.as_number(code)):
                yield from seen.within(number, "an amount in the instructions")

    def of_free_text(self, seen: Invariants, confirmed: Collection[str]) -> Iterator[Check]:
        """Allow only tested values for a parameter that the code ignores, or that is unquoted and unconfirmed text."""
        for name, kind in self.kinds.items():
            if kind == "text":
                is_open = name in confirmed or self._is_key(name) or not self.writes
            elif kind == "quoted":
                is_open = name in confirmed or not self._model_chose_an_argument()
            else:
                is_open = name in self.function.read or all(self._is_in_results(name))
            if not is_open:
                why = "is not in quotes or confirmed by a look-up"
                why = "may bear on the other arguments" if kind == "quoted" else why
                yield Check(seen.one_of(f"{name}.lower()", name).code, f"{name} is new, and {why}")

    def _model_chose_an_argument(self) -> bool:
        """Whether a write has an argument, given or left out, that the model may have chosen by reading the text."""
        runs, given = [one.run for one in self.tests], defaultdict[tuple[str, Path], set[str]](set)
        for run, call in ((one.run, call) for one in self.tests for call in one.played.writes):
            for name, about in declared_arguments(run.tools.get(call.tool)).items():
                if name not in call.args and (about.get("default") not in (None, "", []) or "enum" in str(about)):
                    return True
            for path, value in leaves(call.args, into_lists=True):
                given[call.tool, path].add(str(value))
        fixed = [(tool, values.pop()) for (tool, _), values in given.items() if len(values) == 1]
        explained = {*always_found(runs), *self.tests[0].values.values(), *(str(run.request.subject) for run in runs)}
        return any(
            review.source_of(value, tool, self.skill.templates, runs) not in (review.WORDING, review.FIELD)
            for tool, value in fixed
            if value not in explained and "@" not in value and not as_moment(value)
        )

    def _is_in_results(self, name: str) -> Iterator[bool]:
        """For each test, whether a look-up's result had this value of the request."""
        for one in self.tests:
            found = (leaf for call in one.played.calls if not call.writes for _, leaf in leaves(call.result, (), True))
            yield any(same(leaf, one.values[name], any_case=True) for leaf in found)

    def _given(self, one: Trial, name: str) -> Iterator[tuple[Call, str]]:
        """The calls and arguments that were given this value of the request."""
        given = ((call, key, value) for call in one.played.calls for key, value in call.args.items())
        return ((call, key) for call, key, value in given if same(value, one.values[name], any_case=True))

    def _is_key(self, name: str) -> bool:
        """Whether a value identifies a thing: before each write, a look-up took it alone and found something.

        A search counts only once it has been seen to find nothing, and a record only if the records differed.
        """
        found, is_text = list[Call](), self.kinds[name] == "text"
        for one in (one for one in self.tests if one.played.writes or not self.writes):
            calls = [call for call, _ in self._given(one, name) if not call.writes and len(call.args) == 1]
            if not (calls := [call for call in calls if call.result and not (is_text and rows_of(call.result) == [])]):
                return False
            found += calls
        if self._is_amount(name) or not found:
            return False
        if any(isinstance(call.result, list) for call in found) or (is_text and rows_of(found[0].result)):
            return any(not rows_of(c.result) for run in self.runs for c in run.calls if c.tool == found[0].tool)
        is_id = is_identifier([one.values[name] for one in self.tests], 3)
        return len({digest(call.result) for call in found}) > 1 or is_id or not self.writes

    def _is_amount(self, name: str) -> bool:
        """Whether a number is an amount: a currency or percent sign is next to it, or a schema allows fractions."""
        if any(re.search(rf"[$€£¥%] ?\{{{name}\}}|\{{{name}\}} ?[$€£¥%]", one) for one in self.skill.templates):
            return True
        given = ((one.run.tools.get(call.tool), key) for one in self.tests for call, key in self._given(one, name))
        return any(declared_arguments(tool).get(key, {}).get("type") == "number" for tool, key in given)
