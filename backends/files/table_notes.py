"""Tell the coder how each table is to be read."""

import itertools

from evomagentic.backends.files.figures import figure
from evomagentic.backends.files.table_queries import named, typed_columns
from evomagentic.backends.files.tables import MISSING, SAMPLED_ROWS, Table, has_numbers, read_tables, table_files
from evomagentic.core.clipping import one_line, quoted
from evomagentic.core.errors import InputError
from evomagentic.core.templates import render
from evomagentic.core.workspace import Workspace

_MOST_FILES, _MOST_TABLES, _LONGEST = 8, 16, 1200


def table_notes(workspace: Workspace, sql: bool, attached_only: bool) -> str:
    """As arguments for pandas, or with `sql` as the tables that Monty's function of that name has."""
    lines = []
    files = ((name, place) for name, place in named(table_files(workspace)) if place.path.parts[1] != "outputs")
    wanted = ((name, place) for name, place in files if not attached_only or place.path.parts[1] == "attachments")
    for name, place in itertools.islice(sorted(wanted, key=lambda file: file[1].path.suffix == ".txt"), _MOST_FILES):
        try:
            tables = read_tables(place, None if sql else SAMPLED_ROWS)
        except (InputError, OSError):
            continue  # Its preview says what is wrong with it.
        for table in tables:
            how = _as_sql(name, table, len(tables) > 1) if sql else _as_pandas(table)
            lines.append(one_line(" ".join([how, *_cautions(table, sql)]), _LONGEST))
    return render("backends/files/table_notes", lines=lines[:_MOST_TABLES], sql=sql) if lines else ""


def _as_sql(name: str, table: Table, several: bool) -> str:
    name, columns = typed_columns(name, table, several)
    return f"{name}({', '.join(f'{quoted(column)} {kind}' for column, kind in columns)}), from {table.place}."


def _as_pandas(table: Table) -> str:
    groups = {one.group for n in range(len(table.columns)) for one in table.figures(n) or [] if one and one.group}
    options = {
        "sheet_name": table.sheet,
        "encoding": "" if table.encoding == "utf-8" else table.encoding,
        "sep": "" if table.separator == "," else table.separator,
        "skiprows": [*range(table.skipped), table.skipped + 1] if table.units else table.skipped,
        **({"skipfooter": 1, "engine": "python"} if table.fenced else {}),
        "decimal": "" if table.decimal == "." else table.decimal,
        "thousands": min(groups, default=""),
    }
    arguments = [repr(str(table.place)), *(f"{name}={value!r}" for name, value in options.items() if value)]
    return f"pd.{'read_excel' if table.sheet else 'read_csv'}({', '.join(arguments)})"


def _cautions(table: Table, sql: bool) -> list[str]:
    left_out = sql and table.without_total() is not table
    cautions = ["Its row of totals is left out." if left_out else "Its last row is a total."] * table.ends_in_total
    if table.units:
        cautions.append(f"A row of units is left out: {quoted(', '.join(table.units))}.")
    if table.doubt:
        cautions.append(
            f"{quoted(table.doubt)} was read with the decimal mark {quoted(table.decimal)}, which is a guess."
        )
    if has_numbers(table.columns):
        cautions.append("Its header has numbers in it, and may be a row of data.")
    for number, column in enumerate(table.columns):
        sample = [row[number] for row in table.rows[:SAMPLED_ROWS] if row[number]]
        texts = [cell for cell in sample if not figure(cell, table.decimal) and not cell.isdigit()]
        if texts and 4 * len(texts) <= len(sample) and table.figures(number) is None:
            cautions.append(f"{quoted(column)} is mostly numbers, but is text because of {quoted(texts[0])}.")
        cells = [(row[number], one) for row, one in zip(table.rows, table.figures(number) or [], strict=False)]
        if word := next((cell for cell, one in cells if not one and cell.casefold() not in MISSING), None):
            cautions.append(f"Among the numbers of {quoted(column)} is {quoted(word)}{', which is NULL' * sql}.")
        odd, value = next(((cell, one.value) for cell, one in cells if one and not one.plain), ("", 0))
        if odd.endswith("%") and sql:
            cautions.append(f"In {quoted(column)}, {odd} is {value}.")
        elif odd and not sql and not (table.sheet and odd.endswith("%")):
            cautions.append(f"{quoted(column)} has numbers written as text, such as {quoted(odd)}.")
    return cautions
