"""Make a first plan from one run, by proposing every explanation of each argument."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from evomagentic.skills.procedures import expressions, sources
from evomagentic.skills.procedures.expressions import Expression, Scope, constant, field_of
from evomagentic.skills.procedures.mentions import Kind
from evomagentic.skills.procedures.plans import Options, Plan, PlanStep, arguments_of, fit_step, made_for
from evomagentic.skills.procedures.results import (
    Path,
    as_moment,
    is_identifier,
    leaves,
    name_of,
    reports_failure,
    rows_of,
)
from evomagentic.skills.procedures.runs import Call, ToolRun
from evomagentic.skills.procedures.selections import ChosenRows, first_selection
from evomagentic.skills.procedures.spans import Lexicon
from evomagentic.skills.procedures.wordings import Values

_LONGEST_REPLY = 600


@dataclass(frozen=True)
class Approach:
    """Where one run can be read in two ways, which of them to take."""

    loops: bool = False
    """A single write is one of "each"."""
    keeps_unused: Literal["all", "last", "none"] = "all"
    """Which to keep of the look-ups that no argument uses. They may have been checks, or false starts."""
    prefers_constants: bool = False
    """A word that also stands in a row is a constant."""


def plan_from(
    run: ToolRun, slots: dict[str, Kind], values: Values, lexicon: Lexicon, cues: frozenset[str], approach: Approach
) -> Plan | None:
    """None if no rule picks the rows that the run acted on."""
    return _Explainer(run, slots, values, lexicon, cues, approach).plan()


class _Explainer:
    """Goes through one run's calls, and proposes explanations for each argument."""

    def __init__(
        self,
        run: ToolRun,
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
        steps: list[PlanStep] = []
        observations: dict[str, ChosenRows] = {}
        calls = list(useful_calls(self.run))
        while calls:
            step = self._step(len(steps), calls[0])
            if looped := self._loop(step, calls):
                step, made = looped
            else:
                made = calls[:1]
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
            unused = frozenset(self.slots) - used
            if (selection := first_selection(observations[row], self.slots, unused, self.cues, each)) is None:
                return None
            selections[row] = selection
        kept = {*self.slots, *selections, *(f"result_{step.number}" for step in steps if not step.each)}
        scope = Scope(self.run.request, {name: value for name, value in self.scope.variables.items() if name in kept})
        return Plan(self.slots, tuple(steps), selections, reply_options(self.run, self.slots, scope), self.tables)

    def _step(self, number: int, call: Call) -> PlanStep:
        arguments = {path: tuple(self._explain(call, path, value)) for path, value in arguments_of(call).items()}
        return PlanStep(number, call.tool, call.writes, arguments, paging=call.paging)

    def _loop(self, step: PlanStep, calls: Sequence[Call]) -> tuple[PlanStep, list[Call]] | None:
        """The step as one that is repeated for rows, with the calls that this explains."""
        if not step.writes:
            return None
        rows = [name for name in step.variables if name.startswith("row") and name not in self.scope.variables]
        by_identifier = {
            name for path, found in step.arguments.items() if is_identifier(path) for name in found[0].variables
        }
        for row in sorted(rows, key=lambda name: (name not in by_identifier, name)):
            made = made_for(looped := replace(step, each=row), calls, self.scope)
            if (
                (len(made) > 1 or self.approach.loops)
                and calls[0] in made
                and fit_step(looped, made, self.scope.plus())
            ):
                return looped, made
        return None

    def _explain(self, call: Call, path: Path, value: Any) -> list[Expression]:
        found = sources.from_request(value, self.slots, self.scope, any_case=not call.writes)
        found += self._choices((call.tool, name_of(path)), value)
        moved = self._moved(value) if as_moment(value) else []
        found = moved + found
        if moved or any(one.parts for one in found):
            return found
        if not found:
            found = sources.from_surroundings(value, self.scope) or self._from_rows(path, value)
        if not found and isinstance(value, str):
            found = sources.from_pieces(value, self.slots, self.scope)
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
        tries = (sources.from_moved_moments(value, self.slots, self.scope.plus(**row)) for row in [{}, *rows])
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
        offers: list[tuple[int, int, list[Expression]]] = []
        for name, result in self.scope.variables.items():
            row = name.replace("result", "row")
            rows = [self.scope.variables[row]] if row in self.scope.variables else rows_of(result)
            for one in rows or () if name.startswith("result") else ():
                scope = self.scope.plus(**{row: one})
                fields = [field_of(row, where) for where, _ in leaves(one)]
                if found := [sources.typed(f, value, scope) for f in fields if f.gives(value, scope)]:
                    offers.append((len(rows or ()), -len(offers), found))
                    break
        return min(offers)[2] if offers else []

    def _without_unused(self, steps: list[PlanStep]) -> list[PlanStep]:
        """An unused look-up stays only if it, or one of its tool, came before a write."""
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


def reply_options(run: ToolRun, slots: dict[str, Kind], scope: Scope) -> Options:
    if not run.reply or len(run.reply) > _LONGEST_REPLY:
        return ()
    return (*sources.from_pieces(run.reply, slots, scope), constant(run.reply))


def useful_calls(run: ToolRun) -> Iterator[Call]:
    """Without look-ups that failed, or that were made twice."""
    for number, call in enumerate(run.steps):
        repeated = any(earlier.tool == call.tool and earlier.args == call.args for earlier in run.steps[:number])
        if call.writes or not (repeated or (reports_failure(call.result) and rows_of(call.result) is None)):
            yield call
