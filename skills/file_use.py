"""Works out from a skill's code how it reads its files. Where that is not clear, it is taken to read everything."""

import ast
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from evomagentic.backends.files.table_database import uses_tables

_OPENING = re.compile(r"open|load\w*|read_(?!table$)\w+|genfromtxt|ExcelFile|ZipFile|connect|parse|fromfile")
_WHOLE_ROWS = re.compile(
    r"split\w*|partition|reader|findall|search|match|finditer|i(?:loc|at)|columns|iter(?:tuples|_rows)|rows|to_numpy"
    r"|dropna|drop_duplicates|duplicated|select_dtypes|melt|describe"
)
_ROW_VIEWS = ("values", "items", "keys")
_CASE_FOLDING = ("lower", "upper", "casefold", "title", "capitalize")
_CASE_FOLDING_SQL = re.compile(r"\b(?:lower|upper)\s*\(|\bnocase\b", re.IGNORECASE)


@dataclass(frozen=True)
class FileUse:
    """How some code reads files."""

    opens_files: bool
    """It reads a file by other means than `read_table` and `sql`."""
    takes_whole_rows: bool
    """It may reach a column without naming it, as by its position."""
    ignores_case: bool
    constants: tuple[str, ...]
    """Its strings, and those that are quoted within them, as in SQL."""
    attributes: tuple[str, ...]
    """pandas reaches a column as an attribute."""
    arguments: tuple[str, ...] = ()

    def called_with(self, arguments: Iterable[object]) -> "FileUse":
        """An argument may name a column too."""
        return replace(self, arguments=tuple(map(str, arguments)))

    def columns_read(self, names: Sequence[str]) -> set[str]:
        said = "\n".join([*self.constants, *self.attributes, *self.arguments])
        named = {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", said, re.IGNORECASE)}
        # A name may be put together, as in f"amount_{year}".
        parts = [text for text in self.constants if len(text) > 1]
        named |= {name for name in names if any(name.startswith(part) or name.endswith(part) for part in parts)}
        return named if named and not self.takes_whole_rows else set(names)


@lru_cache(maxsize=256)
def file_use(code: str) -> FileUse:
    nodes = list(ast.walk(ast.parse(code)))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    # pandas has a read_table of its own.
    opens = not uses_tables(code) or "read_table" in attributes or any(map(_OPENING.fullmatch, attributes | called))
    return FileUse(
        opens_files=opens,
        takes_whole_rows=any(map(_WHOLE_ROWS.fullmatch, attributes | called))
        or not attributes.isdisjoint(_ROW_VIEWS)
        or any(map(_has_computed_key, nodes)),
        ignores_case=not attributes.isdisjoint(_CASE_FOLDING) or any(map(_CASE_FOLDING_SQL.search, constants)),
        constants=tuple(part for text in constants for part in (text, *text.split("'")[1::2])),
        attributes=tuple(sorted(attributes)),
    )


def _has_computed_key(node: ast.AST) -> bool:
    """As `row[name.strip()]` has, or `list(row)[2]`."""
    return isinstance(node, ast.Subscript) and (
        isinstance(node.slice, ast.Call | ast.BinOp | ast.JoinedStr)
        or (isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in ("list", "tuple", "sorted"))
    )
