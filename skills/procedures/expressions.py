"""An explanation of one argument. `sources` and `dates` propose them.

An expression is both Python source, for the skill's function, and a way to work out its value for another run.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from enum import IntEnum
from functools import cached_property
from typing import Any

from evomagentic.skills.procedures.builtins import Builtins, NotCoveredError
from evomagentic.skills.procedures.results import Path, at, same
from evomagentic.skills.procedures.runs import UserRequest

NO_VALUE = (NotCoveredError, LookupError, TypeError, ValueError, AttributeError, OverflowError)
"""What an expression raises for a run that it does not apply to."""


class Origin(IntEnum):
    """Where a value came from. Of the expressions that fit every run, those of the first origin are written."""

    REQUEST = 0
    SPELLING = 1
    ANY_CASE = 2
    SURROUNDINGS = 3
    CONSTANT = 4


@dataclass
class Scope:
    """What the function would know at some point of a run."""

    request: UserRequest
    variables: dict[str, Any]
    """`slot_N` is a value of the request, `result_N` is a call's result, and `row_N` is a row chosen from it."""

    @property
    def builtins(self) -> Builtins:
        return Builtins(self.request)

    @property
    def today(self) -> date:
        return self.request.now.date()

    def plus(self, **variables: Any) -> "Scope":
        return Scope(self.request, self.variables | variables)


@dataclass(frozen=True)
class Expression:
    code: str
    compute: Callable[[Scope], Any] = field(compare=False)
    origin: Origin = Origin.REQUEST
    parts: tuple["str | Expression", ...] = field(default=(), compare=False)
    """Of a text that is put together from others."""
    spec: str = ""
    """How it is formatted within a text."""

    @cached_property
    def variables(self) -> frozenset[str]:
        if self.parts:
            return frozenset().union(*(part.variables for part in self.parts if isinstance(part, Expression)))
        return frozenset(re.findall(r"\b(?:slot|result|row)_\d+\b", re.sub(r'"(?:\\.|[^"\\])*"', "", self.code)))

    def value(self, scope: Scope) -> Any:
        """None if it has none."""
        try:
            return self.compute(scope)
        except NO_VALUE:
            return None

    def text(self, scope: Scope) -> str | None:
        try:
            return format(self.compute(scope), self.spec)
        except NO_VALUE:
            return None

    def gives(self, wanted: Any, scope: Scope) -> bool:
        return same(self.value(scope), wanted, any_case=self.origin is Origin.ANY_CASE)


def literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def constant(value: Any) -> Expression:
    return Expression(literal(value), lambda scope: value, Origin.CONSTANT)


def field_of(variable: str, path: Path) -> Expression:
    code = variable + "".join(f"[{literal(key)}]" for key in path)
    return Expression(code, lambda scope: at(scope.variables[variable], path), Origin.SURROUNDINGS)


def applied(code: str, inner: Expression, function: Callable[[Any], Any], origin: Origin | None = None) -> Expression:
    """A function of another expression, whose source takes the place of `{}` in `code`."""
    origin = inner.origin if origin is None else origin
    return Expression(code.replace("{}", inner.code), lambda scope: function(inner.compute(scope)), origin)


def joined(*parts: str | Expression) -> Expression:
    code = "text" + repr([part if isinstance(part, str) else (part.code, part.spec) for part in parts])
    origin = min(part.origin for part in parts if isinstance(part, Expression))

    def compute(scope: Scope) -> str:
        return "".join(part if isinstance(part, str) else format(part.compute(scope), part.spec) for part in parts)

    return Expression(code, compute, origin, parts)


def formatted(expression: Expression, spec: str) -> Expression:
    return Expression(expression.code, expression.compute, expression.origin, spec=spec)


def slot(name: str) -> Expression:
    return Expression(name, lambda scope: scope.variables[name])
