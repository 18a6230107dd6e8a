"""Make a first plan from one run, by proposing every explanation of each argument."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from evomagentic.skills.induction import sources
from evomagentic.skills.induction.expressions import Expression, Origin, Scope, field_of, literal
from evomagentic.skills.induction.mentions import values_in
from evomagentic.skills.induction.plans import (
    Options,
    Plan,
    PlanStep,
    arguments_of,
    fit_step,
    made_for,
    with_first_rows,
)
from evomagentic.skills.induction.results import Path, as_moment, leaves, name_of, rows_of, same
from evomagentic.skills.induction.runs import Call, ToolRun
from evomagentic.skills.induction.selections import ChosenRows, first_selection, mentioning
from evomagentic.skills.induction.spans import Lexicon
from evomagentic.skills.wording import Values

_LONGEST_REPLY = 600


@dataclass(frozen=True)
class Approach:
    """Choices between interpretations that a single run leaves open."""

    loops: bool = False
    """Treat a single write for a row as a loop over the matching rows."""
    keeps_unused: Literal["all", "last", "none"] = "all"
    """Which to keep of the look-ups that no argument uses. They may have been checks, or false starts."""
    prefers_constants: bool = False
    """Treat a word as a constant even if a row of a result has it too."""


class Explainer:
    """Goes through one run's calls, and proposes explanations for each argument."""

    def __init__(self, run: ToolRun, slots: dict[str, str], values: Values, lexicon: Lexicon, how: Approach) -> None:
        self.run, self.slots, self.lexicon, self.approach = run, slots, lexicon, how
        self.scope = Scope.of(run.request, values)
        self.tables: dict[str, dict[str, Any]] = {}

    def plan(self) -> Plan | None:
        """Make the run's plan. None if no rule picks the rows that the run acted on."""
        steps: list[PlanStep] = []
        observations: dict[str, ChosenRows] = {}
        calls = list(useful_calls(self.run))
        while calls:
            first = calls[0]
            arguments = {path: tuple(self._explain(first, path, value)) for path, value in arguments_of(first).items()}
            step = PlanStep(len(steps), first.tool, first.writes, arguments, paging=first.paging)
            step, made = self._loop(step, calls) or (step, [first])
            if (fitted := fit_step(step, made, self.scope)) is None:
                return None
            steps.append(fitted[0])
            observations = fitted[1] | observations
            calls = [call for call in calls if call not in made]
        steps = self._without_unused(steps)
        used = frozenset().union(*(step.variables for step in steps))
        selections = {}
        for row in sorted(used & observations.keys()):
            each = any(step.each == row for step in steps)
            if not (selection := first_selection(observations[row], self.slots, frozenset(self.slots) - used, each)):
                return None
            selections[row] = selection
        kept = {*self.slots, *selections, *(f"result_{step.number}" for step in steps if not step.each)}
        scope = replace(self.scope, variables={k: v for k, v in self.scope.variables.items() if k in kept})
        plan = Plan(self.slots, tuple(steps), selections, reply_options(self.run, self.slots, scope), self.tables)
        ties = self._ties(plan, with_first_rows(scope, {row: observations[row] for row in selections}))
        return replace(plan, ties=ties, compared=frozenset(ties) - plan.variables)

    def _ties(self, plan: Plan, scope: Scope) -> dict[str, Options]:
        """For each value of the request, tests that the looked-up records contain it, as they did in this run."""
        tests: list[Expression] = []
        for name in [*plan.selections, *(f"result_{step.number}" for step in plan.steps if not step.writes)]:
            record = scope.variables.get(name)
            tests += mentioning(name, record, {slot: kind for slot, kind in self.slots.items() if kind != "code"})
            for (path, value), slot in itertools.product(leaves(record), self.slots.keys() - plan.variables):
                matches = self.slots[slot] in ("code", "number") and same(value, scope.variables[slot], any_case=True)
                if matches and not values_in(name_of(path)):
                    tests.append(field_of(name, path).within(f"same({{}}, {slot})"))
        ties = {slot: tuple(t for t in tests if slot in t.variables and scope.value(t.code)) for slot in self.slots}
        return {slot: found for slot, found in ties.items() if found}

    def _loop(self, step: PlanStep, calls: Sequence[Call]) -> tuple[PlanStep, list[Call]] | None:
        """Turn a step into a loop over rows, and return it with the calls that it covers. None if it is no loop."""
        rows = [name for name in step.variables if name.startswith("row") and name not in self.scope.variables]
        # The look-up with the most rows is the likeliest to be the one that the loop goes over.
        sizes = {row: len(rows_of(self.scope.variables[row.replace("row", "result")]) or ()) for row in rows}
        first = next(iter(step.arguments.values()), ())
        for row in sorted(rows, key=lambda row: (-sizes[row], all(row not in one.variables for one in first), row)):
            made = made_for(looped := replace(step, each=row), calls, self.scope) if step.writes else []
            if len(made) > (not self.approach.loops) and calls[0] in made and fit_step(looped, made, self.scope.plus()):
                return looped, made
        return None

    def _explain(self, call: Call, path: Path, value: Any) -> list[Expression]:
        found = sources.from_request(value, self.slots, self.scope, any_case=not call.writes)
        found += self._choices((call.tool, name_of(path)), value)
        if as_moment(value):
            # A date that no value of the request gives may be a result's as well as the clock's.
            looked_up = [] if any(one.variables for one in found) else self._looked_up(value)
            return self._moved(value) or looked_up or found or sources.as_constant(value, self.scope)
        if any(one.parts for one in found):
            return found
        found = found or self._looked_up(value)
        if not found and isinstance(value, str):
            found = sources.from_pieces(value, self.slots, self.scope)
        from_a_row = any(name.startswith("row") for one in found for name in one.variables)
        return found if from_a_row else [*found, *sources.as_constant(value, self.scope)]

    def _moved(self, value: str) -> list[Expression]:
        """Explain a date as a looked-up one moved by a duration. Every row is tried, as none may be chosen yet."""
        rows = [{row: one} for row, offered in self._rows_on_offer() for one in offered]
        scopes = [self.scope.plus(**row) for row in [{}, *rows]] if "duration" in self.slots.values() else []
        return next(filter(None, (sources.from_moved_moments(value, self.slots, scope) for scope in scopes)), [])

    def _choices(self, argument: tuple[str, str], value: Any) -> Iterator[Expression]:
        table = self.lexicon.get(argument, {})
        written = "{" + ", ".join(f"{literal(phrase)}: {literal(meaning)}" for phrase, meaning in table.items()) + "}"
        for name in (name for name, kind in self.slots.items() if kind == "choice"):
            if table.get(self.scope.variables[name].lower()) == value and self.tables.setdefault(name, table) is table:
                yield Expression(f"{written}[{name}.lower()]")

    def _rows_on_offer(self) -> Iterator[tuple[str, list[Any]]]:
        for name, result in self.scope.named("result").items():
            row = name.replace("result", "row")
            yield row, [self.scope.variables[row]] if row in self.scope.variables else rows_of(result) or []

    def _looked_up(self, value: Any) -> list[Expression]:
        """Explain a value as a field of a record, or else of a row. Shorter lists of rows are tried first."""
        found = [one for one in sources.from_surroundings(value, self.scope) if one.variables or not as_moment(value)]
        if found or (self.approach.prefers_constants and not values_in(str(value))):
            return found
        for row, offered in sorted(self._rows_on_offer(), key=lambda offer: len(offer[1])):
            for one in offered:
                fields = [field_of(row, path) for path, leaf in leaves(one) if same(leaf, value)]
                if found := sources.giving(value, self.scope.plus(**{row: one}), fields):
                    return found
        return []

    def _without_unused(self, steps: list[PlanStep]) -> list[PlanStep]:
        """Drop the look-ups that no argument uses, except those that may have been checks before a write."""
        kept: list[PlanStep] = []
        looked_up = {step.tool for step in itertools.takewhile(lambda step: not step.writes, steps)}
        for step in reversed(steps):
            used = any({f"result_{step.number}", f"row_{step.number}"} & later.variables for later in kept)
            is_last = all(later.tool != step.tool for later in kept)
            checks = {"all": True, "last": is_last, "none": False}[self.approach.keeps_unused]
            checks = checks and (any(later.writes for later in kept) or not is_last or step.tool in looked_up)
            if step.writes or used or not self.run.writes or checks:
                kept.insert(0, step)
        return kept


def reply_options(run: ToolRun, slots: dict[str, str], scope: Scope) -> Options:
    if not run.reply or len(run.reply) > _LONGEST_REPLY:
        return ()
    return (*sources.from_pieces(run.reply, slots, scope), Expression(literal(run.reply), Origin.CONSTANT))


def useful_calls(run: ToolRun) -> Iterator[Call]:
    """The run's calls, without repeats of a look-up."""
    for number, call in enumerate(run.steps):
        if call.writes or all((earlier.tool, earlier.args) != (call.tool, call.args) for earlier in run.steps[:number]):
            yield call
