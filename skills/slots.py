"""What a parameter's values have been like, so that words added to a question are not swallowed as a value."""

import ast
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from evomagentic.core.clipping import one_line
from evomagentic.skills.inspection import literals
from evomagentic.skills.layouts import Inputs
from evomagentic.skills.skill import Case, Letters, Parameter, Slot
from evomagentic.skills.wording import QUALIFIERS, TOKEN, DeclinedError

_JOINING = frozenset(
    """against and as at between by each for from if in into it of or other than the them then to using
    with""".split()  # noqa: SIM905
)
"""An instruction that follows a list nearly always has one of these."""
_PERIODS = ("date", "day", "week", "month", "quarter", "year")
_FEW_WORDS, _FEWEST_PERIODS = 3, 3


def slot_of(parameter: Parameter, cases: Sequence[Case], surveys: Sequence[Inputs], code: str) -> Slot:
    values = [str(case.arguments[parameter.name]) for case in cases]
    used = any(isinstance(node, ast.Name) and node.id == parameter.name for node in ast.walk(ast.parse(code)))
    pairs = list(zip(values, cases, strict=True))
    if all(value in case.made for value, case in pairs):
        return Slot(suffix=PurePosixPath(values[0]).suffix)
    stated = [(value, case) for value, case in pairs if value in case.task]
    in_names = bool(stated) and all(_in_names(value, case.files) for value, case in stated)
    if in_names and not used:
        return Slot(in_names=True)
    if in_names and parameter.name in _PERIODS and cases[0].made:
        return Slot(period_in_names=True)
    # Each week's file holds that week alone, so the code rightly does not look at which one the request names.
    used |= parameter.name in _PERIODS and len({value for value, case in stated if case.made}) >= _FEWEST_PERIODS
    if parameter.type != "string":
        return Slot(most_words=2, only=None if used else tuple(sorted(set(values))))
    lengths = [len(TOKEN.findall(value)) for value in values]
    # What the code ignores, or tells apart by name, says nothing about a value that was not tested.
    named = not used or any(value.casefold() in literals(code) for value in values)
    holding = [
        {c for c, cells in found.values.items() if value in cells} for value, found in zip(values, surveys, strict=True)
    ]
    orders = {date_order(value) for value in values}
    return Slot(
        columns=tuple(sorted(set.intersection(*holding))),
        any_cell=bool(cases[0].made),
        separators="".join(mark for mark in ",;|" if all(mark in value for value in values)),
        date_order=orders.pop() if len(orders) == 1 else "",
        symbols="".join(sorted({symbol for value in values for symbol in _symbols(value)})),
        letters=_letters(values),
        digits=any(re.search(r"\d", value) for value in values),
        most_words=max(lengths) if max(lengths) <= _FEW_WORDS else None,
        qualifiers=tuple(sorted({word for value in values for word in _qualifiers(value)})),
        only=tuple(sorted({value.casefold() for value in values})) if named else None,
        in_files=all(_in_files(value, case.files) for value, case in zip(values, cases, strict=True)),
    )


def check_value(name: str, value: object, slot: Slot, inputs: Inputs) -> None:
    if fault := _fault(value, slot, inputs.contents, inputs):
        raise DeclinedError(f'its {name}, "{one_line(str(value), 80)}", {fault}')


def _fault(value: object, slot: Slot, files: Mapping[str, bytes], found: Inputs) -> str | None:
    if slot.in_names or slot.period_in_names:
        return None if _in_names(str(value), files) else "is not in the name of an attached file"
    if slot.suffix:
        is_name = re.fullmatch(rf"\w[\w.-]*{re.escape(slot.suffix)}", str(value)) and value not in files
        return None if is_name else f"is not a plain name for a new {slot.suffix} file"
    if slot.only is not None and str(value).casefold() not in slot.only:
        return "is not among the values that were tested"
    if not isinstance(value, str):
        return None
    if slot.any_cell and any(value in found.values.get(column, ()) for column in slot.columns):
        return None
    if new := sorted(_qualifiers(value) - set(slot.qualifiers)):
        return f'has "{new[0]}", which may change the question'
    if new := sorted(_symbols(value) - set(slot.symbols)):
        return f"has {new[0]!r}, which no tested value had"
    if slot.most_words and len(TOKEN.findall(value)) > slot.most_words:
        return "has more words than any tested value"
    if slot.letters not in ("any", _letters([value])) or (re.search(r"\d", value) and not slot.digits):
        return "is not written like the tested values"
    if not set(slot.separators) <= set(value) or slot.date_order not in ("", date_order(value)):
        return "is not laid out like the tested values"
    if slot.columns and not any(value in found.values.get(column, ()) for column in slot.columns):
        return f"is not in the column {slot.columns[0]}"
    # A value that is in its column need not be in the bytes, which may be a workbook's or in another encoding.
    return "is not in the files" if slot.in_files and not slot.columns and not _in_files(value, files) else None


def date_order(text: str) -> str:
    """Day and month cannot be told apart by one value, but the year can."""
    if re.match(r"\d{4}([-/.])\d\d?\1\d", text):
        return "year first"
    return "year last" if re.match(r"\d\d?([-/.])\d\d?\1\d{4}", text) else ""


def _symbols(value: str) -> set[str]:
    """An apostrophe, hyphen or ampersand within a word is part of the word."""
    return set(re.findall(r"[^\w ]", re.sub(r"(?<=[^\W\d])['&.-](?=[^\W\d])", "", value)))


def _qualifiers(value: str) -> frozenset[str]:
    return (QUALIFIERS | _JOINING).intersection(re.findall(r"\w+", value.casefold()))


def _letters(values: Sequence[str]) -> Letters:
    if not any(character.isalpha() for value in values for character in value):
        return "none"
    if all(value == value.lower() for value in values):
        return "lower"
    return "capital" if all(word[0].isupper() for value in values for word in value.split()) else "any"


def _in_names(value: str, files: Mapping[str, bytes]) -> bool:
    if value.isdecimal():
        return any(digits.lstrip("0") == value.lstrip("0") for name in files for digits in re.findall(r"\d+", name))
    pattern = rf"(?<![^\W\d_]){re.escape(value)}(?![^\W\d_])"
    return any(re.search(pattern, name, re.IGNORECASE) for name in files)


def _in_files(value: str, files: Mapping[str, bytes]) -> bool:
    named = any(value.casefold() in name.casefold() for name in files)
    pattern = re.compile(rb"(?<!\w)" + re.escape(value.encode()) + rb"(?!\w)")
    return named or any(pattern.search(content) for content in files.values())
