"""The checks on the values that a skill takes from the request, by their kind."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from evomagentic.skills.induction import review
from evomagentic.skills.induction.function import Function
from evomagentic.skills.induction.invariants import Check, Invariants, is_identifier
from evomagentic.skills.induction.replay import Trial
from evomagentic.skills.induction.results import Path, as_moment, leaves, rows_of, same
from evomagentic.skills.induction.runs import Call, ToolRun, declared_arguments, digest
from evomagentic.skills.induction.sharing import always_found
from evomagentic.skills.skill import Skill


class RequestValues:
    def __init__(self, skill: Skill, function: Function, tests: Sequence[Trial], runs: Sequence[ToolRun]) -> None:
        self.skill, self.function, self.tests, self.runs = skill, function, tests, runs
        self.kinds = {parameter.name: parameter.kind for parameter in skill.parameters}
        self.writes = any(skill.tools.values())

    def of_parameter(self, name: str, seen: Invariants) -> Iterator[Check]:
        """A value that only goes to look-ups needs no range, since what they find is checked."""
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
        """An amount that differs from prompt to prompt, such as each customer's own limit, is like any other."""
        counts = set(seen.values("len(values_in(instructions()))"))
        for place in range(counts.pop() if len(counts) == 1 and self.writes else 0):
            values = seen.values(code := f"values_in(instructions())[{place}]")
            if len(set(values)) > 1 and not is_identifier(values, 3) and (number := seen.as_number(code)):
                yield from seen.within(number, "an amount in the instructions")

    def closed(self, seen: Invariants, confirmed: Collection[str]) -> Iterator[Check]:
        """Free text may be new only if it is delimited or a look-up confirms it, and any value only if it is used."""
        for name, kind in self.kinds.items():
            if kind == "text":
                is_open = name in confirmed or self._is_key(name) or not self.writes
            elif kind == "quoted":
                is_open = name in confirmed or not self._was_judged()
            else:
                is_open = name in self.function.read or all(self._echoes(name))
            if not is_open:
                why = (
                    "may bear on the other arguments"
                    if kind == "quoted"
                    else "is not in quotes or confirmed by a look-up"
                )
                yield Check(seen.one_of(f"{name}.lower()", name).code, f"{name} is new, and {why}")

    def _was_judged(self) -> bool:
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

    def _echoes(self, name: str) -> Iterator[bool]:
        """For each test, whether a look-up's result had this value of the request."""
        for one in self.tests:
            found = (
                value for call in one.played.calls if not call.writes for _, value in leaves(call.result, (), True)
            )
            yield any(same(value, one.values[name], any_case=True) for value in found)

    def _given(self, one: Trial, name: str) -> Iterator[tuple[Call, str]]:
        """The calls and arguments that were given this value of the request."""
        given = ((call, key, value) for call in one.played.calls for key, value in call.args.items())
        return ((call, key) for call, key, value in given if same(value, one.values[name], any_case=True))

    def _is_key(self, name: str) -> bool:
        """Whether a look-up took this value alone and found something before each write, so that it names a thing.

        A search counts only once it has been seen to find nothing, and a record only if the records differed.
        """
        found: list[Call] = []
        for one in (one for one in self.tests if one.played.writes or not self.writes):
            calls = [call for call, _ in self._given(one, name) if not call.writes and len(call.args) == 1]
            if not (
                calls := [
                    call for call in calls if call.result and (rows_of(call.result) != [] or self.kinds[name] != "text")
                ]
            ):
                return False
            found += calls
        if self._is_amount(name) or not found:
            return False
        if any(isinstance(call.result, list) for call in found) or (
            self.kinds[name] == "text" and rows_of(found[0].result)
        ):
            return any(not rows_of(c.result) for run in self.runs for c in run.calls if c.tool == found[0].tool)
        is_id = is_identifier([one.values[name] for one in self.tests], 3)
        return len({digest(call.result) for call in found}) > 1 or is_id or not self.writes

    def _is_amount(self, name: str) -> bool:
        """By a sign beside it, or by a schema that allows fractions."""
        if any(re.search(rf"[$€£¥%] ?\{{{name}\}}|\{{{name}\}} ?[$€£¥%]", one) for one in self.skill.templates):
            return True
        given = ((one.run.tools.get(call.tool), key) for one in self.tests for call, key in self._given(one, name))
        return any(declared_arguments(tool).get(key, {}).get("type") == "number" for tool, key in given)
