"""A plan is the calls of one run, with every possible source of each argument. Each further run rules some out.

All the candidates come from the first run, so every other run tests a prediction that was made without it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from evomagentic.skills.induction.expressions import Expression, Origin, Scope
from evomagentic.skills.induction.results import Path, leaves, rows_of
from evomagentic.skills.induction.runs import Call, Paging, ToolRun
from evomagentic.skills.induction.selections import ChosenRows, RowSelection
from evomagentic.skills.wording import Values

Options = tuple[Expression, ...]
"""The candidate expressions for one value that no run has ruled out."""


@dataclass(frozen=True)
class PlanStep:
    number: int
    """The step's result is the variable `result_N`, and a row chosen from that is `row_N`."""
    tool: str
    writes: bool
    arguments: dict[Path, Options]
    each: str | None = None
    """If the step is a loop: the `row_N` that it goes over."""
    paging: Paging | None = None

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(one.variables for options in self.arguments.values() for one in options))


@dataclass(frozen=True)
class Plan:
    slots: dict[str, str]
    """The kind of each of the request's values."""
    steps: tuple[PlanStep, ...]
    selections: dict[str, RowSelection] = field(default_factory=dict)
    """How each `row_N` is chosen."""
    reply: Options = ()
    tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each slot that is a choice, what its phrases stand for."""
    ties: dict[str, Options] = field(default_factory=dict)
    """For each slot that a look-up confirmed, the tests of where it was found. A run has to pass one of them."""
    compared: frozenset[str] = frozenset()
    """The slots that no call uses and that a look-up confirmed, such as an address given to prove who is asking."""

    @cached_property
    def variables(self) -> frozenset[str]:
        """The variables that the plan's calls depend on."""
        filters = [test for found in self.selections.values() for rule in found.written for test in rule.filters]
        used = [step.variables for step in self.steps] + [test.variables for test in filters]
        return self.compared.union(*used, map(result_of, self.selections))


def result_of(row: str) -> str:
    return row.replace("row", "result")


def arguments_of(call: Call) -> dict[Path, Any]:
    return dict(leaves(call.args, into_lists=True)) if call.args else {}


def with_first_rows(scope: Scope, observations: dict[str, ChosenRows]) -> Scope:
    """The scope with each row variable set to the first row that was chosen for it."""
    return scope.plus(**{row: seen.chosen[0][0] for row, seen in observations.items() if seen.chosen})


def fit(plan: Plan, run: ToolRun, values: Values) -> Plan | None:
    """The plan without the explanations that this run rules out. None if the run did something else."""
    scope, calls = Scope.of(run.request, values), list(run.steps)
    steps: list[PlanStep] = []
    observations: dict[str, ChosenRows] = {}
    for step in plan.steps:
        same_tool = [call for call in calls if call.tool == step.tool]
        attempts = [made_for(step, same_tool, scope)] if step.each else [[call] for call in same_tool]
        for made in attempts:
            if fitted := fit_step(step, made, attempt := scope.plus()):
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
    inner = with_first_rows(scope, observations)
    ties = {
        slot: tuple(test for test in tests if not test.variables <= inner.variables.keys() or inner.value(test.code))
        for slot, tests in plan.ties.items()
    }
    if not all(ties.values()):
        return None
    reply = plan.reply if run.served else tuple(one for one in plan.reply if one.gives(run.reply, scope))
    return replace(plan, steps=tuple(steps), selections=selections, reply=reply, ties=ties)


def made_for(step: PlanStep, calls: Sequence[Call], scope: Scope) -> list[Call]:
    """The calls that a loop explains. Other calls of its tool may be for the rows of another look-up."""
    return [call for call in calls if call.tool == step.tool and fit_step(step, [call], scope.plus())]


def look_ups(plan: Plan, run: ToolRun, values: Values) -> tuple[Scope, int]:
    """The results of the plan's opening look-ups in a run that may have gone another way, and how many it made."""
    scope, count = Scope.of(run.request, values), 0
    for step in plan.steps:
        calls = [call for call in run.steps if call.tool == step.tool and not step.writes]
        if not any(fit_step(step, [call], scope) for call in calls):
            break
        count += 1
    return scope, count


def fit_step(step: PlanStep, calls: Sequence[Call], scope: Scope) -> tuple[PlanStep, dict[str, ChosenRows]] | None:
    """Narrow a step by the calls made for it. If it fits, its result and its rows are added to `scope`."""
    rows = sorted(name for name in step.variables if name.startswith("row") and name not in scope.variables)
    if any(result_of(row) not in scope.variables for row in rows):
        return None
    offered = {row: rows_of(scope.variables[result_of(row)]) or [] for row in rows}
    chosen: dict[str, list[list[Any]]] = {row: [] for row in rows}
    arguments, inner = step.arguments, scope
    for call in calls:
        given = arguments_of(call)
        if given.keys() != arguments.keys():
            return None
        for row in (row for row in rows if row == step.each or not chosen[row]):
            possible = [one for one in offered[row] if _explains(row, arguments, given, inner.plus(**{row: one}))]
            if not possible:
                return None
            chosen[row].append(possible)
            inner = inner.plus(**{row: possible[0]})
        arguments = {path: tuple(o for o in found if o.gives(given[path], inner)) for path, found in arguments.items()}
        if not all(arguments.values()):
            return None
    observations = {
        row: ChosenRows(offered[row], chosen[row], scope.plus()) for row in rows if chosen[row] or row == step.each
    }
    scope.variables |= {row: inner.variables[row] for row in rows if row != step.each and chosen[row]}
    if not step.each:
        scope.variables[f"result_{step.number}"] = calls[0].result
    paging = step.paging or next((call.paging for call in calls if call.paging), None)
    return replace(step, arguments=arguments, paging=paging), observations


def _explains(row: str, arguments: dict[Path, Options], given: dict[Path, Any], scope: Scope) -> bool:
    using = {path: options for path, options in arguments.items() if any(row in one.variables for one in options)}
    return all(any(one.gives(given[path], scope) for one in options) for path, options in using.items())


def settled(plan: Plan) -> Plan:
    """Choose, among the remaining candidates, those to write into the code.

    A word that never varied is a constant, unless it was in quotes. A value that was always in a result or in the
    instructions is read from there, since as a constant it might be one person's.
    """

    def best(options: Options) -> Options:
        kinds = {plan.slots[name] for one in options for name in one.variables if name.startswith("slot")}
        constants = tuple(one for one in options if one.origin is Origin.CONSTANT)
        if constants and kinds and not kinds & {"quoted", "choice"}:
            return constants[:1]
        first = min(one.origin for one in options)
        return tuple(one for one in options if one.origin is first)

    steps = (replace(step, arguments={path: best(o) for path, o in step.arguments.items()}) for step in plan.steps)
    plan = replace(plan, steps=tuple(steps))
    # A reply may name only values that the calls use, and any of the ways to word it will do.
    usable = [one for one in plan.reply if {name for name in one.variables if "slot" in name} <= plan.variables]
    return replace(plan, reply=tuple(sorted(usable, key=lambda one: (one.origin, len(one.code)))[:1]))
