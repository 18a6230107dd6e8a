"""A plan: the calls of one run with every explanation of each argument. Each further run strikes some out.

All the explanations come from the first run, so every other run is a test of a prediction made without it.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from evomagentic.skills.procedures import expressions
from evomagentic.skills.procedures.expressions import Expression, Origin, Scope, constant, field_of
from evomagentic.skills.procedures.mentions import Kind
from evomagentic.skills.procedures.results import (
    Path,
    as_moment,
    is_identifier,
    leaves,
    name_of,
    reports_failure,
    rows_of,
)
from evomagentic.skills.procedures.runs import Call, Paging, Run
from evomagentic.skills.procedures.selections import Observation, Selection, first_selection
from evomagentic.skills.procedures.spans import Lexicon
from evomagentic.skills.procedures.wordings import Values

Options = tuple[Expression, ...]
"""The explanations of one value that are still standing."""

_LONGEST_REPLY = 600


@dataclass(frozen=True)
class Step:
    number: int
    """Its result is `result_N`, and a row chosen from that is `row_N`."""
    tool: str
    writes: bool
    arguments: dict[Path, Options]
    each: str | None = None
    """The `row_N` that it is repeated for."""
    paging: Paging | None = None
    found_nothing: bool = True
    """In every run so far."""

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(one.variables for options in self.arguments.values() for one in options))


@dataclass(frozen=True)
class Plan:
    slots: dict[str, Kind]
    steps: tuple[Step, ...]
    selections: dict[str, Selection] = field(default_factory=dict)
    """By `row_N`."""
    reply: Options = ()
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each slot that is a choice, what its phrases stand for."""

    @cached_property
    def variables(self) -> frozenset[str]:
        """Those that its calls depend on."""
        filters = [test for found in self.selections.values() for rule in found.written for test in rule.filters]
        used = [step.variables for step in self.steps] + [test.variables for test in filters]
        return frozenset().union(*used, map(result_of, self.selections))


@dataclass(frozen=True)
class Approach:
    """Where one run can be read in two ways, which of them to take."""

    loops: bool = False
    """A single write is one of "each"."""
    keeps_unused: Literal["all", "last", "none"] = "all"
    """Which to keep of the look-ups that no argument uses. They may have been checks, or false starts."""
    prefers_constants: bool = False
    """A word that also stands in a row is a constant."""


def result_of(row: str) -> str:
    return row.replace("row", "result")


def plan_from(
    run: Run, slots: dict[str, Kind], values: Values, lexicon: Lexicon, cues: frozenset[str], approach: Approach
) -> Plan | None:
    """None if no rule picks the rows that the run acted on."""
    return _Explainer(run, slots, values, lexicon, cues, approach).plan()


class _Explainer:
    """Goes through one run's calls, and proposes explanations for each argument."""

    def __init__(
        self,
        run: Run,
        slots: dict[str, Kind],
        values: Values,
        lexicon: Lexicon,
        cues: frozenset[str],
        approach: Approach,
    ) -> None:
        self.run, self.slots, self.lexicon, self.cues, self.approach = run, slots, lexicon, cues, approach
        self.scope = Scope(run.request, dict(values))
        self.tables: dict[str, dict[str, Any]] = {}

    def plan(self) -> Plan | None:
        steps: list[Step] = []
        observations: dict[str, Observation] = {}
        calls = list(useful_calls(self.run))
        while calls:
            step = self._step(len(steps), calls[0])
            if looped := self._loop(step, calls):
                step, made = looped
            else:
                made = calls[:1]
            if (fitted := _fit_step(step, made, self.scope)) is None:
                return None
            steps.append(fitted[0])
            observations = fitted[1] | observations
            calls = [call for call in calls if call not in made]
        steps = self._without_unused(steps)
        used = frozenset().union(*(step.variables for step in steps))
        selections = {}
        for row in sorted(used & observations.keys()):
            each = any(step.each == row for step in steps)
            unused = frozenset(self.slots) - used
            if (selection := first_selection(observations[row], self.slots, unused, self.cues, each)) is None:
                return None
            selections[row] = selection
        kept = {*self.slots, *selections, *(f"result_{step.number}" for step in steps if not step.each)}
        scope = Scope(self.run.request, {name: value for name, value in self.scope.variables.items() if name in kept})
        return Plan(self.slots, tuple(steps), selections, reply_options(self.run, self.slots, scope), self.tables)

    def _step(self, number: int, call: Call) -> Step:
        arguments = {path: tuple(self._explain(call, path, value)) for path, value in _arguments(call).items()}
        return Step(number, call.tool, call.writes, arguments, paging=call.paging)

    def _loop(self, step: Step, calls: Sequence[Call]) -> tuple[Step, list[Call]] | None:
        """The step as one that is repeated for rows, with the calls that this explains."""
        if not step.writes:
            return None
        rows = [name for name in step.variables if name.startswith("row") and name not in self.scope.variables]
        by_identifier = {
            name for path, found in step.arguments.items() if is_identifier(path) for name in found[0].variables
        }
        for row in sorted(rows, key=lambda name: (name not in by_identifier, name)):
            made = _made_for(looped := replace(step, each=row), calls, self.scope)
            if (
                (len(made) > 1 or self.approach.loops)
                and calls[0] in made
                and _fit_step(looped, made, self.scope.plus())
            ):
                return looped, made
        return None

    def _explain(self, call: Call, path: Path, value: Any) -> list[Expression]:
        found = expressions.from_request(value, self.slots, self.scope, any_case=not call.writes)
        found += self._choices((call.tool, name_of(path)), value)
        if isinstance(value, str) and as_moment(value) and not any(one.variables for one in found):
            found = self._moved(value) or found
        if any(one.parts or one.code.startswith("moved(") for one in found):
            return found
        if not found:
            found = expressions.from_surroundings(value, self.scope) or self._from_rows(path, value)
        if not found and isinstance(value, str):
            found = expressions.from_pieces(value, self.slots, self.scope)
        from_a_row = any(name.startswith("row") for one in found for name in one.variables)
        return found if from_a_row or (isinstance(value, list | dict) and found) else [*found, constant(value)]

    def _moved(self, value: str) -> list[Expression]:
        """A row may not have been chosen yet, so each is tried."""
        if "duration" not in self.slots.values():
            return []
        results = {
            name.replace("result", "row"): found for name, found in self.scope.variables.items() if "result" in name
        }
        rows = [
            {row: one}
            for row, found in results.items()
            if row not in self.scope.variables
            for one in rows_of(found) or ()
        ]
        tries = (expressions.from_moved_moments(value, self.slots, self.scope.plus(**row)) for row in [{}, *rows])
        return next(filter(None, tries), [])

    def _choices(self, argument: tuple[str, str], value: Any) -> Iterator[Expression]:
        table = self.lexicon.get(argument, {})
        for name in (name for name, kind in self.slots.items() if kind == "choice"):
            if (
                table.get(self.scope.variables[name].casefold()) == value
                and self.tables.setdefault(name, table) is table
            ):
                yield expressions.applied(
                    f"table_{name}[{{}}.lower()]", expressions.slot(name), lambda text: table[text.lower()]
                )

    def _from_rows(self, path: Path, value: Any) -> list[Expression]:
        """Of one look-up only: that whose row is chosen already, or else that with the fewest rows."""
        if self.approach.prefers_constants and not is_identifier(path) and "@" not in str(value):
            return []
        sources = []
        for name, result in self.scope.variables.items():
            row = name.replace("result", "row")
            rows = [self.scope.variables[row]] if row in self.scope.variables else rows_of(result)
            for one in rows or () if name.startswith("result") else ():
                scope = self.scope.plus(**{row: one})
                fields = [field_of(row, where) for where, _ in leaves(one)]
                if found := [expressions.typed(f, value, scope) for f in fields if f.gives(value, scope)]:
                    sources.append((len(rows or ()), -len(sources), found))
                    break
        return min(sources)[2] if sources else []

    def _without_unused(self, steps: list[Step]) -> list[Step]:
        """An unused look-up stays only if it, or one of its tool, came before a write."""
        kept: list[Step] = []
        looked_up = {step.tool for step in itertools.takewhile(lambda step: not step.writes, steps)}
        for step in reversed(steps):
            used = any({f"result_{step.number}", f"row_{step.number}"} & later.variables for later in kept)
            is_last = all(later.tool != step.tool for later in kept)
            checks = {"all": True, "last": is_last, "none": False}[self.approach.keeps_unused]
            checks = checks and (any(later.writes for later in kept) or not is_last or step.tool in looked_up)
            if step.writes or used or not self.run.writes or checks:
                kept.insert(0, step)
        return kept


def reply_options(run: Run, slots: dict[str, Kind], scope: Scope) -> Options:
    if not run.reply or len(run.reply) > _LONGEST_REPLY:
        return ()
    return (*expressions.from_pieces(run.reply, slots, scope), constant(run.reply))


def useful_calls(run: Run) -> Iterator[Call]:
    """Without look-ups that failed, or that were made twice."""
    for number, call in enumerate(run.steps):
        repeated = any(earlier.tool == call.tool and earlier.args == call.args for earlier in run.steps[:number])
        if call.writes or not (repeated or (reports_failure(call.result) and rows_of(call.result) is None)):
            yield call


def _arguments(call: Call) -> dict[Path, Any]:
    return dict(leaves(call.args, into_lists=True)) if call.args else {}


def fit(plan: Plan, run: Run, values: Values) -> Plan | None:
    """The plan without the explanations that this run rules out. None if the run did something else."""
    scope, calls = Scope(run.request, dict(values)), list(run.steps)
    steps, observations = [], {}
    for step in plan.steps:
        same_tool = [call for call in calls if call.tool == step.tool]
        attempts = [_made_for(step, same_tool, scope)] if step.each else [[call] for call in same_tool]
        for made in attempts:
            if fitted := _fit_step(step, made, attempt := scope.plus()):
                break
        else:
            return None
        scope, calls = attempt, [call for call in calls if call not in made]
        steps.append(fitted[0])
        observations = fitted[1] | observations
    if any(call.writes for call in calls):
        return None
    selections = dict(plan.selections)
    for row in observations.keys() & selections.keys():
        if (narrowed := selections[row].narrowed(observations[row])) is None:
            return None
        selections[row] = narrowed
    reply = plan.reply if run.served else tuple(one for one in plan.reply if one.gives(run.reply, scope))
    return replace(plan, steps=tuple(steps), selections=selections, reply=reply)


def _made_for(step: Step, calls: Sequence[Call], scope: Scope) -> list[Call]:
    """The calls that a repeated step explains. Others of its tool may be for the rows of another look-up."""
    return [call for call in calls if call.tool == step.tool and _fit_step(step, [call], scope.plus())]


def look_ups(plan: Plan, run: Run, values: Values) -> tuple[Scope, int]:
    """The results of the plan's opening look-ups in a run that may have gone another way, and how many it made."""
    scope, count = Scope(run.request, dict(values)), 0
    for step in plan.steps:
        calls = [call for call in run.steps if call.tool == step.tool and not step.writes]
        if not any(_fit_step(step, [call], scope) for call in calls):
            break
        count += 1
    return scope, count


def _fit_step(step: Step, calls: Sequence[Call], scope: Scope) -> tuple[Step, dict[str, Observation]] | None:
    """Narrow a step by the calls made for it. If it fits, its result and its rows are added to `scope`."""
    rows = sorted(name for name in step.variables if name.startswith("row") and name not in scope.variables)
    if any(result_of(row) not in scope.variables for row in rows):
        return None
    offered = {row: rows_of(scope.variables[result_of(row)]) or [] for row in rows}
    chosen: dict[str, list[list[Any]]] = {row: [] for row in rows}
    arguments, inner = step.arguments, scope
    for call in calls:
        given = _arguments(call)
        if given.keys() != arguments.keys():
            return None
        for row in (row for row in rows if row == step.each or not chosen[row]):
            if not (
                possible := [one for one in offered[row] if _explains(row, arguments, given, inner.plus(**{row: one}))]
            ):
                return None
            chosen[row].append(possible)
            inner = inner.plus(**{row: possible[0]})
        arguments = {
            path: tuple(o for o in options if o.gives(given[path], inner)) for path, options in arguments.items()
        }
        if not all(arguments.values()):
            return None
    observations = {
        row: Observation(offered[row], chosen[row], scope.plus()) for row in rows if chosen[row] or row == step.each
    }
    scope.variables |= {row: inner.variables[row] for row in rows if row != step.each and chosen[row]}
    if not step.each:
        scope.variables[f"result_{step.number}"] = calls[0].result
    paging = step.paging or next((call.paging for call in calls if call.paging), None)
    found_nothing = step.found_nothing and all(rows_of(call.result) == [] for call in calls)
    return replace(step, arguments=arguments, paging=paging, found_nothing=found_nothing), observations


def _explains(row: str, arguments: dict[Path, Options], given: dict[Path, Any], scope: Scope) -> bool:
    using = {path: options for path, options in arguments.items() if any(row in one.variables for one in options)}
    return all(any(one.gives(given[path], scope) for one in options) for path, options in using.items())


def settled(plan: Plan, quoted: frozenset[str]) -> Plan:
    """With only the explanations to be written down.

    A word that never varied is a constant, unless it stood in quotes. A value that was always found in a result or in
    the instructions is taken from there, since as a constant it might be one subject's.
    """

    def best(options: Options) -> Options:
        slots = {name for one in options for name in one.variables if name.startswith("slot")}
        constants = tuple(one for one in options if one.origin is Origin.CONSTANT)
        if constants and slots and not slots & quoted and all(plan.slots[name] != "choice" for name in slots):
            return constants
        first = min((one.origin for one in options), default=None)
        return tuple(one for one in options if one.origin is first)

    steps = (replace(step, arguments={path: best(o) for path, o in step.arguments.items()}) for step in plan.steps)
    plan = replace(plan, steps=tuple(steps))
    # A reply may name only values that the calls use, and any of the ways to word it will do.
    usable = [
        one for one in plan.reply if {name for name in one.variables if name.startswith("slot")} <= plan.variables
    ]
    return replace(plan, reply=tuple(sorted(usable, key=lambda one: (one.origin, len(one.code)))[:1]))
