"""An explanation of one value, as a Python expression over the request's values and the results so far.

These expressions are put together by this package, with all data in them written as literals, so they are evaluated in
this process. A whole skill, which a model or a person may have written, runs only in the sandbox.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

from evomagentic.skills.induction.builtins import NO_VALUE, Builtins
from evomagentic.skills.induction.results import Path, same
from evomagentic.skills.induction.runs import UserRequest

VARIABLE = re.compile(r'"(?:\\.|[^"\\])*"|\b((?:slot|result|row)_\d+)\b')
"""`slot_N` is a value of the request, `result_N` is a call's result, and `row_N` is a row chosen from it."""

_PYTHON = {one.__name__: one for one in (all, format, len, list, round, set, str, datetime, timedelta, __import__)}
"""The Python built-ins that expressions may use. `__import__` is there because formatting a date imports `time`."""


class Origin(IntEnum):
    """Where a value came from. If several expressions fit every run, those with the lowest origin are preferred."""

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
    builtins: dict[str, Any]

    @classmethod
    def of(cls, request: UserRequest, values: Mapping[str, str]) -> "Scope":
        return cls(request, dict(values), _PYTHON | Builtins(request, values).namespace())

    def plus(self, **variables: Any) -> "Scope":
        return Scope(self.request, self.variables | variables, self.builtins)

    def named(self, prefix: str) -> dict[str, Any]:
        return {name: value for name, value in self.variables.items() if name.startswith(prefix)}

    def value(self, code: str) -> Any:
        """Evaluate an expression. None if it raises an error, as for a missing field."""
        try:
            return eval(_compiled(code), {"__builtins__": self.builtins, **self.variables})
        except (NameError, *NO_VALUE):
            return None


@lru_cache(maxsize=20_000)
def _compiled(code: str) -> CodeType:
    return compile(code, "<expression>", "eval")


@dataclass(frozen=True)
class Expression:
    code: str
    origin: Origin = Origin.REQUEST
    parts: tuple["str | Expression", ...] = ()
    """The literal texts and expressions that it joins, if it is a concatenation."""
    spec: str = ""
    """How it is formatted within a text."""

    @cached_property
    def variables(self) -> frozenset[str]:
        return frozenset(filter(None, VARIABLE.findall(self.code)))

    def text(self, scope: Scope) -> str | None:
        value = scope.value(self.code)
        takes_a_spec = hasattr(value, "strftime") or type(value) is float
        return None if value is None else format(value, self.spec if takes_a_spec else "")

    def gives(self, wanted: Any, scope: Scope) -> bool:
        return same(scope.value(self.code), wanted, any_case=self.origin is Origin.ANY_CASE)

    def within(self, code: str, origin: Origin | None = None) -> "Expression":
        """Wrap this expression in `code`, where it replaces `{}`."""
        return Expression(code.replace("{}", self.code), self.origin if origin is None else origin)


def literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.replace("\n", "").isprintable())
    return repr(value)


def field_of(variable: str, path: Path) -> Expression:
    return Expression(variable + "".join(f"[{literal(key)}]" for key in path), Origin.SURROUNDINGS)


def joined(*parts: str | Expression) -> Expression:
    pieces = (literal(p) if isinstance(p, str) else f"format({p.code}, {literal(p.spec)})" for p in parts)
    return Expression(" + ".join(pieces), min(p.origin for p in parts if isinstance(p, Expression)), parts)


def formatted(expression: Expression, spec: str) -> Expression:
    return Expression(expression.code, expression.origin, spec=spec)
