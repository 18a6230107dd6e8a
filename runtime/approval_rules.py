"""The entries of the `approve` setting: a name or a pattern, with any condition, as in `refund if amount > 100`."""

import ast
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

from evomagentic.core.errors import InputError

SIDE_EFFECTS = "side-effects"
"""The `approve` entry that matches all of the user's tools and agents that are not declared read-only."""
HELD = "This may have side effects."
"""The opening of an approval question that only the `side-effects` entry caused."""

_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}
_FUNCTIONS: dict[str, Callable[[Any], Any]] = {"len": len, "abs": abs}
_WORDS = {"true": True, "false": False, "null": None}
_HOW = "Compare arguments with numbers or quoted text, as in: refund if amount > 100 or currency != 'USD'"


@dataclass(frozen=True)
class ApprovalRule:
    pattern: str
    condition: ast.expr | None = None

    def names(self, name: str) -> bool:
        return fnmatchcase(name, self.pattern)

    @property
    def arguments(self) -> set[str]:
        """The names of the tool arguments that the condition reads."""
        return {node.id for node in _nodes(self.condition) if isinstance(node, ast.Name)} - _WORDS.keys()

    def holds(self, arguments: Mapping[str, Any]) -> bool:
        """Evaluate the condition. On an error, such as a missing argument, it holds, so that the call waits."""
        try:
            return self.condition is None or bool(_value(self.condition, arguments))
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
            return True


@lru_cache(maxsize=256)
def rule_of(entry: str) -> ApprovalRule:
    """Parse an entry. Raise InputError if its condition is not comparisons joined by `and`, `or` and `not`."""
    pattern, *condition = re.split(r"\s+if\s+", entry.strip(), maxsplit=1)
    if not condition:
        return ApprovalRule(pattern)
    try:
        tree = ast.parse(condition[0], mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"Cannot read the condition of --approve {entry!r}. {_HOW}") from None
    rule = ApprovalRule(pattern, tree)
    if not all(map(_is_allowed, _nodes(tree))) or not rule.arguments:
        raise InputError(f"Cannot use the condition of --approve {entry!r}. {_HOW}")
    return rule


def _nodes(tree: ast.expr | None) -> Iterator[ast.expr]:
    """Return the expressions in a condition, except the names of called functions."""
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.expr)] if tree else []
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return (node for node in nodes if node not in called)


def _is_allowed(node: ast.expr) -> bool:
    match node:
        case ast.Compare(ops=comparisons):
            return all(type(comparison) in _COMPARISONS for comparison in comparisons)
        case ast.Call(func=ast.Name(id=name), args=[_], keywords=[]):
            return name in _FUNCTIONS
        case ast.Attribute(attr=name):
            return not name.startswith("_")
        case ast.UnaryOp(op=ast.Not() | ast.USub()) | ast.BinOp(op=ast.Mult()):
            return True
    return isinstance(node, ast.BoolOp | ast.Name | ast.Constant | ast.List | ast.Tuple)


def _value(node: ast.expr, arguments: Mapping[str, Any]) -> Any:
    def of(part: ast.expr) -> Any:
        return _plain(_value(part, arguments))

    match node:
        case ast.BoolOp(op=joint, values=parts):
            return (all if isinstance(joint, ast.And) else any)(map(of, parts))
        case ast.UnaryOp(op=sign, operand=part):
            return not of(part) if isinstance(sign, ast.Not) else -of(part)
        case ast.BinOp(left=left, right=right):
            return float(of(left)) * float(of(right))
        case ast.Compare(left=left, ops=comparisons, comparators=others):
            pairs = itertools.pairwise(map(of, [left, *others]))
            return all(_compared(type(how), *pair) for how, pair in zip(comparisons, pairs, strict=True))
        case ast.Call(func=ast.Name(id=name), args=[part]):
            return _FUNCTIONS[name](of(part))
        case ast.Attribute(value=part, attr=name):
            return dict(_value(part, arguments))[name]
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return list(map(of, items))
        case ast.Name(id=name):
            return {**_WORDS, **arguments}[name]
    return ast.literal_eval(node)


def _plain(value: Any) -> Any:
    """Normalise a value for comparison: text loses its case, and an enum or a Decimal becomes a plain value."""
    value = value.value if isinstance(value, Enum) else value
    if isinstance(value, float | Decimal) and not math.isfinite(value):
        raise ValueError("It is not a number.")
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.casefold().strip() if isinstance(value, str) else float(value) if isinstance(value, Decimal) else value


def _compared(how: type, left: Any, right: Any) -> bool:
    others = right if isinstance(right, list) and how in (ast.In, ast.NotIn) else [right]
    if left is not None and any(
        other is not None and isinstance(other, str) != isinstance(left, str) for other in others
    ):
        raise TypeError("Text and a number are neither equal nor unequal.")
    return bool(_COMPARISONS[how](left, right))
