"""Works out from a skill's code how it reads its files. Where that is not clear, it is taken to read everything."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from evomagentic.backends.files.table_database import uses_tables

_OPENING = re.compile(r"open|load\w*|read_(?!table$)\w+|genfromtxt|ExcelFile|ZipFile|connect|parse|fromfile")
_WHOLE_ROWS = re.compile(
    r"split\w*|partition|reader|findall|search|match|finditer|i(?:loc|at)|columns|iter(?:tuples|_rows)|rows|to_numpy"
    r"|dropna|drop_duplicates|duplicated|select_dtypes|melt|describe"
)
_WRITING = re.compile(
    r"(?:\A|\.)(?:save|savefig|to_csv|to_excel|ExcelWriter)\([^()]*\)\Z|\Aopen\([^()]*, (?:mode=)?'[wax]b?'[^()]*\)\Z"
)
_FILE_FINDERS = ("file_with", "file_named", "stem_of", "number_in", "table_of", "month_number", "rows_made")
"""Those of `chore_helpers.py.jinja`, which read no cell of an attachment."""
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
    folded_parts: tuple[str, ...] = ()
    """The expressions whose case it changes."""
    truncates: bool = True
    """It may drop a number's decimals."""
    by_name: bool = False
    """A test has shown that only the columns that it names count, in any order."""
    arguments: tuple[str, ...] = ()

    def proven_by_name(self) -> "FileUse":
        return replace(self, takes_whole_rows=False, by_name=True)

    def ignores_case_in(self, column: str, names: Sequence[str]) -> bool:
        """Code that lowers only the status still counts north and North apart."""
        named = [{name for name in names if _has_word(part, name)} for part in self.folded_parts]
        return any(column in found or not found for found in named)

    def called_with(self, arguments: Iterable[object]) -> "FileUse":
        """An argument may name a column too."""
        return replace(self, arguments=tuple(map(str, arguments)))

    def columns_read(self, names: Sequence[str]) -> set[str]:
        said = "\n".join([*self.constants, *self.attributes, *self.arguments])
        named = {name for name in names if _has_word(said, name)}
        # A name may be put together, as in f"amount_{year}".
        parts = [text for text in self.constants if len(text) > 1]
        named |= {name for name in names if any(name.startswith(part) or name.endswith(part) for part in parts)}
        return named if named and not self.takes_whole_rows else set(names)


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text, re.IGNORECASE) is not None


@lru_cache(maxsize=256)
def file_use(code: str) -> FileUse:
    body = [node for node in ast.parse(code).body if getattr(node, "name", "") not in _FILE_FINDERS]
    nodes = [node for top in body for node in ast.walk(top)]
    finding = (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in _FILE_FINDERS)
    unread = {argument for call in finding for argument in call.args}
    nodes = [node for node in nodes if node not in unread]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    constants = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    folded = [*_folded_parts(nodes), *filter(_CASE_FOLDING_SQL.search, constants)]
    return FileUse(
        opens_files=not uses_tables(code) or _opens_an_input(nodes),
        takes_whole_rows=any(map(_WHOLE_ROWS.fullmatch, attributes | called))
        or not attributes.isdisjoint(_ROW_VIEWS)
        or any(map(_has_computed_key, nodes)),
        ignores_case=bool(folded),
        folded_parts=tuple(folded),
        truncates=any(re.search(r"\b[iI]nt(64|32)?\b|//", ast.unparse(top)) for top in body),
        constants=tuple(part for text in constants for part in (text, *text.split("'")[1::2])),
        attributes=tuple(sorted(attributes)),
    )


def _folded_parts(nodes: Sequence[ast.AST]) -> Iterator[str]:
    """A chart's `title` is set, or called with a text. A string's is called with nothing."""
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and not node.args:
            yield from [ast.unparse(node.func.value)] if node.func.attr in _CASE_FOLDING else ()
        elif isinstance(node, ast.Attribute) and node.attr in _CASE_FOLDING and ast.unparse(node.value) == "str":
            yield ""


def _opens_an_input(nodes: Sequence[ast.AST]) -> bool:
    """Opening a file that the code itself writes does not count."""
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.args]
    written = {ast.unparse(call.args[0]) for call in calls if _WRITING.search(ast.unparse(call))}
    own = [call.func for call in calls if ast.unparse(call.args[0]) in written]
    attributes = [node.attr for node in nodes if isinstance(node, ast.Attribute) and node not in own]
    functions = [node.func for node in nodes if isinstance(node, ast.Call) and node.func not in own]
    called = [function.id for function in functions if isinstance(function, ast.Name)]
    # pandas has a read_table of its own.
    return "read_table" in attributes or any(map(_OPENING.fullmatch, [*attributes, *called]))


def _has_computed_key(node: ast.AST) -> bool:
    """As `row[name.strip()]` has, or `list(row)[2]`."""
    return isinstance(node, ast.Subscript) and (
        isinstance(node.slice, ast.Call | ast.BinOp | ast.JoinedStr)
        or (isinstance(node.value, ast.Call) and ast.unparse(node.value.func) in ("list", "tuple", "sorted"))
    )
