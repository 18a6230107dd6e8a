"""Turn the programs of one run into a function for next week's files, with no model call.

The attachments' names, the request's values and today's date become parameters. Tables are read with `read_table`, so
their file format does not matter, and what was printed is returned. The tests choose among the candidates.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from evomagentic.backends.files.tables import tables_in
from evomagentic.core.templates import render
from evomagentic.core.workspace import ROOT
from evomagentic.skills.chore_values import MONTHS, RequestValue, folders_in
from evomagentic.skills.inspection import NOT_PYTHON, TODAY, parameters_of, period_selected_by
from evomagentic.skills.parameterize import Renamer, expression_of, without_main_guard
from evomagentic.skills.skill import FILES, Case

_WRITES = re.compile(
    r"""\b(?:save|savefig|to_(?:csv|excel|json|html|markdown)|ExcelWriter|Workbook|write_(?:text|bytes)|build)\("""
    r"""|\bopen\(.*["'][wax]b?["']"""
)
_COUNTS_ROWS = ("head", "tail", "nlargest", "nsmallest", "most_common")
_MOST_JOINED = 4


def programs_that_count(programs: Sequence[str], makes_files: bool) -> Iterator[str]:
    """Yield the last program, and then that joined to earlier ones. Those that wrote no file are skipped."""
    wanted = [program for program in programs if not makes_files or _WRITES.search(program)] or programs[-1:]
    for count in range(1, min(len(wanted), _MOST_JOINED if makes_files else 1) + 1):
        yield "\n".join(wanted[-count:])


def functions_from(program: str, case: Case, values: Sequence[RequestValue]) -> Iterator[str]:
    """Candidates for a skill's code: one that uses the table reader, and one that reads files as the program did."""
    with suppress(*NOT_PYTHON):
        # An agent that started from a skill's code has kept its `solve`, and only calls it.
        if (taken := parameters_of(program)) and set(taken) - {FILES, TODAY} == {value.name for value in values}:
            body = ast.parse(program).body
            last = max(node.end_lineno or 0 for node in body if isinstance(node, ast.FunctionDef))
            yield "\n".join(program.split("\n")[:last]) + "\n"
        yield from dict.fromkeys(_function(program, case, values, use_reader) for use_reader in (True, False))


def _function(program: str, case: Case, values: Sequence[RequestValue], use_reader: bool) -> str:
    helpers = ast.parse(source := render("skills/chore_helpers.py")).body
    taken = {FILES, TODAY, "solve", "lines", *(getattr(one, "name", "") for one in (*values, *helpers))}
    tree = _Paths().visit(Renamer(taken).visit(ast.parse(program)))
    tree = (today := _Today(case)).visit(_Reading(case, tree).visit(tree) if use_reader else tree)
    body = without_main_guard(_Printing().visit(_Values(case, values, tree).visit(_with_last_value_shown(tree))).body)
    imports = dict.fromkeys(ast.unparse(node) for node in body if isinstance(node, ast.Import | ast.ImportFrom))
    steps = [ast.unparse(ast.fix_missing_locations(n)) for n in body if not isinstance(n, ast.Import | ast.ImportFrom)]
    ending = 'return "\\n".join(lines)' + (' or "Done."' if case.made else "")
    parameters = ", ".join([*(value.name for value in values), *[FILES] * bool(case.files), *[TODAY] * today.is_used])
    function = ast.parse(f"def solve({parameters}): pass")
    function.body[0].body = ast.parse("\n".join(["lines = []", *steps, ending])).body  # type: ignore[attr-defined]
    solve = ast.unparse(function)
    used = [ast.get_source_segment(source, one) for one in helpers if f"{getattr(one, 'name', '')}(" in solve]
    return "\n\n\n".join(filter(None, ["\n".join(imports), *used, solve])) + "\n"


def _with_last_value_shown(tree: ast.Module) -> ast.Module:
    """Print a program's final bare expression, as the sandbox does."""
    last = tree.body[-1] if tree.body else None
    if isinstance(last, ast.Expr) and not isinstance(last.value, ast.Call):
        last.value = ast.Call(ast.Name("print", ast.Load()), [last.value], [])
    return tree


class _Paths(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str):
            return ast.Constant(re.sub(rf"\A(?:{ROOT}|\.)/", "", node.value))
        return node


class _Today(ast.NodeTransformer):
    """Puts the parameter `today` in the place of the clock, and of the run's date in `today = ...`."""

    def __init__(self, case: Case) -> None:
        self._day, self._in_assignment, self.is_used = case.today, False, False

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self._in_assignment = ast.unparse(node.targets[0]).lower().rstrip("_") == TODAY
        self.generic_visit(node)
        self._in_assignment = False
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return self._today("{}") if self._in_assignment and self._day and node.value == self._day else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        called, given = ast.unparse(node.func), [getattr(argument, "value", None) for argument in node.args]
        if clock := re.fullmatch(r"(.*\b(?:date|datetime|Timestamp))\.(?:today|now|utcnow)", called):
            return self._today(f"{clock[1]}.fromisoformat({{}})")
        if given in (["today"], ["now"]) and called.endswith(("Timestamp", "to_datetime", "datetime64")):
            return self._today(f"{called}({{}})")
        if self._in_assignment and self._day and given == [int(part) for part in self._day.split("-")]:
            return self._today(f"{called}.fromisoformat({{}})")
        return self.generic_visit(node)

    def _today(self, source: str) -> ast.expr:
        self.is_used = True
        return expression_of(source.format(TODAY))


class _Printing(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        call = node.value
        if not (isinstance(call, ast.Call) and ast.unparse(call.func) == "print"):
            return node
        options = {one.arg: ast.unparse(one.value) for one in call.keywords}
        if "file" in options:
            return node
        parts = ", ".join(map(ast.unparse, call.args))
        if len(call.args) == 1 and not isinstance(call.args[0], ast.Starred):
            text = parts if isinstance(call.args[0], ast.JoinedStr) else f"str({parts})"
        else:
            text = f"{options.get('sep', repr(' '))}.join(map(str, [{parts}]))"
        return ast.Expr(expression_of(f"lines.append({text})"))


class _Reading(ast.NodeTransformer):
    """Reads each attached table of one sheet with `read_table`, whatever the program used."""

    def __init__(self, case: Case, tree: ast.Module) -> None:
        self._tables = {name for name, content in case.files.items() if len(tables_in(name, content)) == 1}
        self._names = {
            ast.unparse(node.targets[0])
            for node in ast.walk(tree)
            if isinstance(node, ast.Assign)
            and isinstance(node.value, ast.Constant)
            and node.value.value in self._tables
        }
        self._opened: dict[str, ast.expr] = {}
        self._made = case.made.keys() - case.files.keys()

    def _is_table(self, node: ast.expr) -> bool:
        return node.value in self._tables if isinstance(node, ast.Constant) else ast.unparse(node) in self._names

    def _opened_table(self, node: ast.expr) -> ast.expr | None:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "open" and node.args:
            return node.args[0] if self._is_table(node.args[0]) else None
        return self._opened.get(ast.unparse(node))

    def visit_With(self, node: ast.With) -> ast.AST | list[ast.stmt]:
        first, *others = node.items
        name = ast.unparse(first.optional_vars) if first.optional_vars else ""
        if others or not name or not (path := self._opened_table(first.context_expr)):
            return self.generic_visit(node)
        self._opened[name] = path
        self.generic_visit(node)
        del self._opened[name]
        uses = (inner for step in node.body for inner in ast.walk(step) if isinstance(inner, ast.Name))
        return node if any(use.id == name for use in uses) else node.body

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        owner, _, function = ast.unparse(node.func).rpartition(".")
        if not node.args:
            return node
        if function == "DictReader" and (path := self._opened_table(node.args[0])):
            as_text = "{key: '' if cell is None else str(cell) for key, cell in dict.items(row)}"
            return expression_of(f"[{as_text} for row in read_table({ast.unparse(path)})]")
        if function == "read_table" and not owner and getattr(node.args[0], "value", None) in self._made:
            node.func = ast.Name("rows_made", ast.Load())  # A follow-up reads the file that an earlier run made.
        if not self._is_table(node.args[0]):
            return node
        if function == "read_table" and not owner:
            node.args, node.keywords = node.args[:1], [one for one in node.keywords if one.arg != "sheet"]
        elif function in ("read_csv", "read_excel") and owner:
            return expression_of(_frame(owner, node))
        return node


def _frame(pandas: str, call: ast.Call) -> str:
    """The source of a DataFrame from `read_table`, in place of a pandas call. Options for the format are dropped."""
    frame = f"{pandas}.DataFrame(read_table({ast.unparse(call.args[0])}))"
    options = {one.arg: ast.unparse(one.value) for one in call.keywords}
    if dates := options.get("parse_dates"):
        frame += f".astype(dict.fromkeys({dates}, 'datetime64[ns]'))"
    if columns := options.get("usecols"):
        frame += f"[{columns}]"
    return frame + (f".set_index({options['index_col']})" if "index_col" in options else "")


class _Values(ast.NodeTransformer):
    """Puts parameters in the place of the attachments' names and the request's values."""

    def __init__(self, case: Case, values: Sequence[RequestValue], tree: ast.Module) -> None:
        self._whole: dict[str, str] = {}
        self._parts: dict[str, str] = {}
        """Patterns within a longer string, with the source that takes the place of their last group."""
        self._files = set(case.files)
        for place, folder in enumerate(folders_in(case)):
            self._whole[folder] = self._parts[rf"(\A){re.escape(folder)}(?=/)"] = f"folder_of({FILES}, {place})"
        for name, source in _inputs(case).items():
            stem = PurePosixPath(name).stem
            self._whole[name] = self._parts[f"(){_alone(name)}"] = source
            table = re.sub(r"\W+", "_", stem).strip("_").lower()
            self._parts[rf"((?i:from|join)\s+[`\"]?)(?:t_)?{_alone(table)}"] = f"table_of({source})"
            if re.search(r"\d", stem):  # Without a number, as in sales.csv, it is just a word.
                self._parts[f"(){_alone(stem)}"] = f"stem_of({source})"
            for word, digits in re.findall(r"([a-z]{2,})[ _-]?(\d+)", stem.lower()):
                self._parts[rf"((?i:{word})[ _-]?){int(digits)}(?![\d.,/-]?\d)"] = f"number_in({source}, {word!r})"
        self._numbers = {one.value: one.name for one in values if one.kind == "number" and _is_clear(one.value, tree)}
        self._periods = {(one.name, one.value): one.name for one in values if one.kind == "number"}
        for one in values:
            if one.kind == "month":
                month, number = str(one.value), MONTHS.index(str(one.value)) + 1
                self._periods["month", number] = f"month_number({one.name})"
                self._parts[rf"(\A-|\d{{4}}-){number:02}(?!\d)"] = f"format(month_number({one.name}), '02')"
                self._whole |= {month[:3]: f"{one.name}[:3]", month.lower(): f"{one.name}.lower()"}
            if one.kind == "number" and one.after and one.value < 1000:  # type: ignore[operator]
                self._parts[rf"((?i:{one.after})[ _-]?[$€£]?){one.value}(?![.,]?\d)"] = one.name
            elif one.kind != "input":
                self._parts[f"(){_alone(str(one.value))}"] = one.name
        # The name of a file that the request asks for is whatever it says, even if it looks like an attachment's.
        self._whole |= {str(one.value): one.name for one in values if one.kind not in ("input", "number")}

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if (found := period_selected_by(node)) and (source := self._periods.get((found[0], found[1].value))):  # type: ignore[arg-type]
            node.comparators = [expression_of(source)]
        return self.generic_visit(node)

    def visit_List(self, node: ast.List) -> ast.AST:
        """Replace a list of all the attachments by `files`, so that their number may change."""
        names = {getattr(item, "value", None) for item in node.elts}
        return expression_of(f"list({FILES})") if len(names) > 2 and names == self._files else self.generic_visit(node)

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts: list[ast.expr] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
            parts += self._pieces(str(part.value)) if isinstance(part, ast.Constant) else [part]
        return ast.JoinedStr(parts)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if type(node.value) in (int, float) and node.value in self._numbers:
            return expression_of(self._numbers[node.value])  # type: ignore[index]
        if not isinstance(node.value, str):
            return node
        if node.value in self._whole:
            return expression_of(self._whole[node.value])
        pieces = self._pieces(node.value)
        return node if all(isinstance(piece, ast.Constant) for piece in pieces) else ast.JoinedStr(pieces)

    def _pieces(self, text: str) -> list[ast.expr]:
        found = [(match, source) for pattern, source in self._parts.items() if (match := re.search(pattern, text))]
        if not found:
            return [ast.Constant(text)] if text else []
        match, source = min(found, key=lambda pair: (pair[0].start(), -pair[0].end()))
        head = [ast.Constant(text[: match.end(1)])] if match.end(1) else []
        return [*head, ast.FormattedValue(expression_of(source), -1), *self._pieces(text[match.end() :])]


def _alone(text: str) -> str:
    return rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"


def _inputs(case: Case) -> dict[str, str]:
    """For each attachment, an expression that finds its counterpart in a later task: by columns, or else by name."""
    if len(case.files) == 1 and not folders_in(case):
        return dict.fromkeys(case.files, f"{FILES}[0]")
    tables = {name: tables_in(name, content) for name, content in case.files.items()}
    columns = {name: sorted(one.name for one in found[0].columns) for name, found in tables.items() if len(found) == 1}
    sources = {}
    for name in case.files:
        if name in columns and list(columns.values()).count(columns[name]) == 1:
            sources[name] = f"file_with({FILES}, {', '.join(map(repr, columns[name]))})"
            continue
        suffixes = [PurePosixPath(other).suffix.lower() for other in case.files]
        suffix, stem = PurePosixPath(name).suffix.lower(), re.escape(PurePosixPath(name).stem.lower())
        by_name = re.sub(r"\d+", r"\\d+", stem) + r"\.\w+"
        pattern = by_name if name in columns or suffixes.count(suffix) > 1 else f".*{re.escape(suffix)}"
        if "/" in name:  # The files of a folder are not told apart by their names.
            continue
        fitting = [other for other in case.files if re.fullmatch(pattern, other.lower())]
        place = sorted(fitting, key=lambda other: [int(digits) for digits in re.findall(r"\d+", other)]).index(name)
        sources[name] = f"file_named({FILES}, {pattern!r}, {place})"
    return sources


def _is_clear(number: object, tree: ast.Module) -> bool:
    """Whether every literal of this number in the program is the request's. The 2 of `round(x, 2)` is not."""
    places = [
        (parent, child)
        for parent in ast.walk(tree)
        for child in ast.iter_child_nodes(parent)
        if isinstance(child, ast.Constant) and type(child.value) in (int, float) and child.value == number
    ]
    if isinstance(number, float) or (isinstance(number, int) and number > 100):
        return all(not isinstance(parent, ast.keyword) for parent, _ in places)

    def selects(parent: ast.AST) -> bool:
        counts = isinstance(parent, ast.Call) and getattr(parent.func, "attr", "") in _COUNTS_ROWS
        is_named = isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Name)
        return counts or is_named or isinstance(parent, ast.Compare | ast.Slice)

    return number not in (0, 1) and all(selects(parent) for parent, _ in places)
