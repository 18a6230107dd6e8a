"""Measure what a run of a skill read and made, for its profile: types, blanks, sizes and shares of rows."""

import ast
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from fnmatch import fnmatch
from itertools import permutations
from pathlib import PurePosixPath
from statistics import median

import regex

from evomagentic.backends.files import documents
from evomagentic.backends.files.columns import LIKELY_ORDER, MISSING, PROVEN_ORDER, Column, cleaned, folded
from evomagentic.backends.files.numbers import CURRENCY
from evomagentic.backends.files.tables import UNCLEAR_ENCODING, Table, tables_in
from evomagentic.core.clipping import one_line
from evomagentic.core.text import detect, text_of
from evomagentic.skills.chore_profile import Measure
from evomagentic.skills.layouts import FileUse, Input, Inputs

_KINDS = {"integer": "numbers", "number": "numbers", "date": "dates", "datetime": "dates with times", "text": "text"}
_PATTERN = re.compile(r"\\[dswDSWb]|\[[^\]]+\][*+{]|\.[*+]|\(\?")
_NO_VALUE = re.compile(r"\b(?:nan|NaN|NaT|None|null|inf)\b")
_MOST_CATEGORIES, _FEW, _MOST_SEARCHED = 12, 5, 20_000


def of_inputs(inputs: Inputs, use: FileUse, today: str = "", tested: bool = False) -> Iterator[Measure]:
    """Measure a run's files. For a `tested` run, harmless variants of its files are recorded as seen too."""
    files, patterns = inputs.files, sorted(text for text in use.strings if _PATTERN.search(text))
    texts = documents.texts_of({file.name: file.content for file in files if not file.tables})
    searched = {*patterns, *map(re.escape, _looked_for(use))}
    first_names, keys = dict[bytes, str](), list[tuple[str, str, Column]]()
    depth = min((file.name.count("/") for file in files), default=0)
    for file in files:
        role = _role(file, use) if len({other.layout for other in files}) > 1 else ""
        name, text = PurePosixPath(file.name.lower()).name, texts.get(file.name)
        endings = (one for one in use.strings if re.fullmatch(r"\.[a-z]{2,5}|\S*\*\S*\.\w+", one))
        found = [one for one in endings if fnmatch(name, f"*{PurePosixPath(one).name.lower()}")]
        passages = {one: passage for one in searched if isinstance(text, str) and (passage := _passage(one, text))}
        found += passages
        found += ["a place in the top folder"] * (file.name.count("/") == depth)
        problem = f" ({text})" if isinstance(text, Exception) else ""
        yield Measure(
            "texts", f"files{role}", tuple(sorted(found)), f"{file.name}{problem} lacks what the code looks for"
        )
        traits = {"the same content as another file": first_names.setdefault(file.content, file.name) != file.name}
        traits |= {note.topic: note.doubt for table in file.tables for note in table.notes}
        # The code would misread an amount in another currency, or with another decimal mark, and not notice.
        amounts = "\n".join(passages.values())
        traits |= {
            f"amounts in {unit}": True for unit in re.findall(rf"(?<![A-Za-z])(?:{CURRENCY})(?![A-Za-z])", amounts)
        }
        traits["amounts with a decimal comma"] = re.search(r"\d,\d\d(?![,.]?\d)", amounts) is not None
        if not file.tables and (encoding := detect(file.content)):
            traits[f"{UNCLEAR_ENCODING} {encoding.name}"] = bool(encoding.doubt)
        yield from _traits(f"files{role}", [trait for trait in traits if traits[trait]], f"{file.name} has {{}}")
        if use.opens_files and (file.tables or use.names.isdisjoint(("read_text", "pdfplumber"))):
            yield from _traits(f"form{role}", list(_form(file)), f"{file.name} {{}}")
        for table, layout in zip(file.tables, file.layout.tables, strict=False):
            where = f"{role} in {layout.sheet}" if layout.sheet else role
            read = [column for column in table.columns if layout.columns and column.name not in layout.unread]
            rows, repeats = table.length, table.length - len(set(table.rows))
            yield Measure("fewest", f"rows{where}", float(rows), f"{file.name} has {rows} rows", bool(read))
            yield Measure(
                "share", f"repeats{where}", (repeats, rows), f"{repeats} of {file.name}'s {rows} rows are repeats"
            )
            for column in read:
                subject = f"column {column.name}{where}"
                yield from _of_a_column(column, subject, file.name, column.name)
                yield from _of_a_column_read(column, subject, file, use, patterns, tested)
                yield from _of_dates(column, subject, file.name, today) if today and "today" in use.names else ()
                keys += [(subject, file.name, column)] if not file.layout.many else []
    for (subject, name, column), (other, other_name, key) in permutations(keys, 2):
        if name != other_name and key.kind in ("text", "integer") and len(known := set(key.values)) == len(key.values):
            count, total = sum(value in known for value in column.values), len(column.values)
            says = f"{count} of the {total} rows of {name} have their {column.name} in {other_name}"
            yield Measure("all or share", f"{subject} in {other}", (count, total), says, 2 * count >= total >= _FEW)


def of_results(answer: str, made: Mapping[str, bytes], inputs: Inputs, use: FileUse) -> Iterator[Measure]:
    """Measure what a run made. Files and sheets are identified by position, since their names may hold a date."""
    lengths = [(table.length, file.layout.many) for file in inputs.files for table in file.tables]
    total = max([sum(rows for rows, many in lengths if many), *(rows for rows, _ in lengths)])
    read, source = total or len(inputs.files), "rows" if total else "files"
    known = {*use.strings, *(column.name for file in inputs.files for table in file.tables for column in table.columns)}
    texts, tables, places = {"its answer": answer}, list[tuple[str, str, Table]](), Counter[str]()
    for name in sorted(made):
        places[suffix := PurePosixPath(name).suffix.lower()] += 1
        found = tables_in(name, made[name]) if suffix != ".txt" else ()
        for number, table in enumerate(found, 1):
            label = f"the sheet {table.sheet} of {name}" if len(found) > 1 else name
            tables.append((f"{suffix} {places[suffix]}, table {number}", label, table))
        if not found and suffix in (".txt", ".md", ".html", ".json", ".csv"):
            texts[name] = text_of(made[name]) or ""
    for name, text in texts.items():
        words = sorted(set(_NO_VALUE.findall(text))) if text.strip() else ["nothing"]
        yield from _traits("texts made", words, f"{name} has {{}} in the place of a value")
    yield Measure("texts", "files made", ("", *sorted(places)), "it did not make a file of each kind")
    empty = bool(tables) and not any(table.length for *_, table in tables)
    yield from _traits("tables made", ["no rows"] * empty, f"{next(iter(tables), '  ')[1]} has {{}}")
    for subject, name, table in tables:
        rows, says = (table.length, read), f"{name} has {table.length} rows for the {read} {source} that were read"
        yield Measure("rows", subject, rows, says)
        yield Measure("all or share", subject, rows, says, table.length == read >= (_FEW if total else 2))
        for place, column in enumerate(table.columns if table.length else (), 1):
            # A heading that neither the code nor an input has is data, such as a customer's name.
            key = f"{subject}, column {column.name if column.name in known else place}"
            yield from (m for m in _of_a_column(column, key, name, column.name) if not (total and m.rule == "largest"))


def _traits(subject: str, traits: list[str], says: str) -> Iterator[Measure]:
    """One measure for each trait, and an empty one, without which a subject's first trait would not count as new."""
    yield Measure("trait", subject, "")
    yield from (Measure("trait", subject, trait, says.replace("{}", trait)) for trait in traits)


def _of_a_column(column: Column, subject: str, file: str, name: str) -> Iterator[Measure]:
    blanks, rows = sum(value is None for value in column.values), len(column.values)
    numbers = [abs(value) for value in column.values if isinstance(value, int | float)]
    sizes = [number for number in numbers if number]
    traits = [_KINDS[column.kind]] * (blanks < rows) + ["empty cells"] * bool(blanks)
    traits += ["nothing but zeros"] * (len(numbers) > 1 and not sizes)
    yield from _traits(subject, traits, f"{file} has {{}} in the column {name}")
    yield Measure("share", subject, (blanks, rows), f"{file} has no {name} in {blanks} of {rows} rows", blanks > 0)
    below = sum(value < 0 for value in column.values if isinstance(value, int | float))
    says = f"{below} of the {len(numbers)} values in the column {name} of {file} are negative"
    yield Measure("share", f"signs of the {subject}", (below, len(numbers)), says, bool(numbers))
    counts_up = column.kind == "integer" and len(sizes) >= _FEW and sizes == sorted(set(sizes))  # As ids do.
    if sizes and not counts_up:
        typical, largest, enough = float(f"{median(sizes):.1g}"), float(f"{max(sizes):.1g}"), len(sizes) >= 3
        yield Measure(
            "size", subject, typical, f"the {name} in {file} is typically about {typical:,g}" * enough, enough
        )
        yield Measure("largest", subject, largest, f"the largest {name} in {file} is {max(sizes):,.10g}", enough)


def _of_a_column_read(
    column: Column, subject: str, file: Input, use: FileUse, patterns: list[str], tested: bool
) -> Iterator[Measure]:
    traits = [note.topic for note in column.notes if use.opens_files or note.topic not in PROVEN_ORDER.values()]
    fractions = any(isinstance(value, float) and not value.is_integer() for value in column.values)
    traits += ["decimals"] * (fractions or (tested and not re.search(r"\b[iI]nt(64|32)?\b|//", use.code)))
    for order in ((PROVEN_ORDER[first], LIKELY_ORDER[first]) for first in (True, False) if tested):
        # A guess at the order of day and month is good enough where the tested files had that order.
        traits += order if any(note.topic in order for note in column.notes) else ()
    traits += _spellings(column, file.content) if use.opens_files else ()
    says = f"{file.name} has {{}} in the column {column.name}"
    yield from _traits(subject, traits, says)
    if column.kind != "text":
        return
    cells = [str(value) for value in column.values if value]
    distinct, spelt = sorted(set(cells)), {folded(text) for text in use.strings} - {"", folded(column.name)}
    folds_case = re.search(r"(?i)\b(lower|upper|casefold|nocase)\b", use.code)
    others = [cell for cell in distinct if (cell.casefold() if folds_case else cell) not in use.strings]
    yield from _traits(subject, [f'the new spelling "{cell}"' for cell in others if folded(cell) in spelt], says)
    # Code that knows some of a column's few values may be wrong for a new one.
    closed = len(others) < len(distinct) <= _MOST_CATEGORIES
    yield Measure("trait", f"values of the {subject}", "", steady=closed)
    for cell in others[: 4 * _MOST_CATEGORIES]:
        digest, new = hashlib.sha256(cell.encode()).hexdigest()[:6], f'the new value "{one_line(cell, 60)}"'
        yield Measure("trait", f"values of the {subject}", digest, says.replace("{}", new), steady=False)
    sample = cells[:: len(cells) // _MOST_SEARCHED + 1]
    for pattern in patterns:
        count, total = _matches(pattern, sample), len(sample)
        found = f"{count} of the {total} cells in the column {column.name} of {file.name} match {pattern}"
        yield Measure("all or share", f"{pattern} in the {subject}", (count, total), found, 2 * count >= total >= _FEW)


def _of_dates(column: Column, subject: str, file: str, today: str) -> Iterator[Measure]:
    """Measure how old a column's dates are. Code that counts back from today misses days in an old or short export."""
    if column.kind.startswith("date") and (days := sorted({str(value)[:10] for value in column.values if value})):
        oldest, newest = ((date.fromisoformat(today) - date.fromisoformat(day)).days for day in (days[0], days[-1]))
        slack, about = max(3, 3 * (oldest - newest) // len(days)), f"today is {today} and the {column.name} in {file}"
        yield Measure("age", f"end of the {subject}", (newest, slack), f"{about} ends on {days[-1]}", newest >= -1)
        start = (-oldest, max(slack, oldest // 2))
        yield Measure("age", f"start of the {subject}", start, f"{about} starts on {days[0]}", newest >= -1)


def _role(file: Input, use: FileUse) -> str:
    """A label that tells a file from the others of its run: the columns of it that the code names."""
    return f" ({', '.join(sorted(use.named(name for table in file.layout.tables for name in table.columns)))})"


def _looked_for(use: FileUse) -> Iterator[str]:
    """The plain texts that the code searches for, as in `"Total" in text` or `line.startswith("Total")`."""
    for node in use.nodes:
        match node:
            case ast.Compare(left=ast.Constant(value=str(text)), ops=[ast.In() | ast.NotIn()]) if len(text) > 2:
                yield text
            case ast.Call(func=ast.Attribute(attr=name), args=[ast.Constant(value=str(text)), *_]) if len(text) > 2:
                yield from (
                    [text] if re.fullmatch(r"startswith|r?(find|index|split|partition)|search|match", name) else ()
                )


def _passage(pattern: str, text: str) -> str:
    """The first match in a document, with the rest of its line."""
    with suppress(regex.error, TimeoutError):
        if found := regex.search(pattern, text, regex.IGNORECASE | regex.MULTILINE, timeout=1):
            return str(found[0]) + text[found.end() :].partition("\n")[0]
    return ""


def _matches(pattern: str, texts: list[str]) -> int:
    with suppress(regex.error, TimeoutError):
        search = regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE).search
        return sum(count for text, count in Counter(texts).items() if search(text, timeout=1))
    return 0


def _form(file: Input) -> Iterator[str]:
    """Describe a file's format, encoding and layout, which matter to code that opens the file itself."""
    encoding = f" in {found.name}".replace("-sig", " with a byte order mark") if (found := detect(file.content)) else ""
    yield f"is a {PurePosixPath(file.name).suffix.lower()} file{encoding}"
    for table in file.tables:
        yield f"is separated by {table.separator!r}" if table.separator else f"has the sheet {table.sheet}"
        yield f"has the columns {', '.join(column.name for column in table.columns)}"
        yield from (f"has {note.topic}" for note in table.notes)
        # Code may drop such rows by their place, which in a file without them would drop data.
        for rows in ("totals", "rows above its header", "row of units", "remarks"):
            yield from [f"has no {rows}"] * all(rows not in note.topic for note in table.notes)


def _spellings(column: Column, content: bytes) -> list[str]:
    """Describe how a column's cells are written, which matters only to code that opens the file itself."""
    cells = {cleaned(cell) for cell in column.spellings} - {""}
    quoted = {cell.decode(errors="replace") for cell in re.findall(rb'"((?:[^"]|"")*+)"', content)}
    found = ["stray spaces"] * any(cell != cleaned(cell) for cell in column.spellings)
    found += ["quotes"] * any(cell.replace('"', '""') in quoted for cell in column.spellings)
    found += ["words for a missing value, such as NA"] * any(cell.casefold() in MISSING for cell in cells)
    if column.kind == "text":
        found += ["leading zeros"] * any(re.fullmatch(r"0\d+", cell) is not None for cell in cells)
        return found + [f"the spelling {cell}" for cell in cells if cell.lower() in ("true", "false")]
    digits = r"\d" if column.kind.startswith("date") else r"\d+"
    shapes = {re.sub(r"[^\W\d]+", "a", re.sub(digits, "9", cell)).removeprefix("-") for cell in cells}
    return found + [f"{_KINDS[column.kind]} written like {shape}" for shape in sorted(shapes - {"9"})]
