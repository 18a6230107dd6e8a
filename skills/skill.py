"""What a skill is: a function, its parameters, its tests, and what has to hold before it runs."""

import base64
import keyword
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer

from evomagentic.core.grading import matches
from evomagentic.skills.chore_profile import Profile

FILES = "files"
"""A parameter of this name gets the attachments' names, sorted. The manifest does not list it."""
LARGEST_FILES = 5_000_000
"""The most bytes of attachments that one test may have."""

Value = str | int | float
Arguments = dict[str, Value]
Letters = Literal["none", "lower", "capital", "any"]


def _skill_name(name: str) -> str:
    if len(name) > 64 or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise ValueError("a skill's name is up to 64 lower-case letters, digits and single inner hyphens")
    return name


def _parameter_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,59}", name) or keyword.iskeyword(name) or name == FILES:
        raise ValueError(f"{name!r} cannot be a parameter's name")
    return name


def _file_name(name: str) -> str:
    if {"", ".", ".."} & set(name.split("/")) or re.search(r"[\\\0]|^[A-Za-z]:", name):
        raise ValueError(f"{name!r} is not a plain file name or a relative path")
    return name


def _content(value: Any) -> Any:
    return base64.b64decode(str(value.get("base64")), validate=True) if isinstance(value, dict) else value


def _readable(content: bytes) -> str | dict[str, str]:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}


Name = Annotated[str, AfterValidator(_skill_name)]
Content = Annotated[bytes, BeforeValidator(_content), PlainSerializer(_readable, when_used="json")]


class Parameter(BaseModel, frozen=True, extra="forbid"):
    name: Annotated[str, AfterValidator(_parameter_name)]
    type: Literal["string", "integer", "number"] = "string"
    description: str = ""
    kind: str = "text"
    """For a skill that calls tools: how a request words the value, such as `date`. The function gets it as text."""
    choices: tuple[str, ...] = ()
    """The phrases that a value of the kind `choice` may be, in lower case."""

    def read(self, value: object) -> Value:
        """Convert a value to the parameter's type, or raise ValueError."""
        if self.type == "string":
            return str(value)
        text = str(value).replace("\N{MINUS SIGN}", "-")
        if "," in text and not re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?", text):
            raise ValueError(f"{self.name} has a comma that does not separate thousands. Write decimals with a point")
        text = text.replace(",", "")
        if not re.fullmatch(r"[-+]?\d{1,300}(\.0*)?" if self.type == "integer" else r"[-+]?\d{1,300}(\.\d+)?", text):
            raise ValueError(f"{self.name} is not {'a whole' if self.type == 'integer' else 'a'} number")
        return int(text.partition(".")[0]) if self.type == "integer" else float(text)


class Contents(BaseModel, frozen=True, extra="forbid"):
    """The data in a file that a skill made, without its styling."""

    headings: tuple[str, ...] = ()
    rows: tuple[tuple[Value, ...], ...] = ()
    """A table's filled cells, the words and numbers of a text's lines, or the values that a picture plots."""
    charts: tuple[str, ...] = ()
    digest: str = ""
    """A hash of the bytes, for a picture or a file that cannot be parsed."""

    def is_identical(self, other: "Contents") -> bool:
        return self.digest == other.digest if self.digest else self == other


class Case(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """A task with its verified answer: a skill's test."""

    task: str = Field(min_length=1)
    arguments: Arguments = {}
    files: dict[Annotated[str, AfterValidator(_file_name)], Content] = {}
    answer: str = Field(min_length=1)
    made: dict[str, Contents] = {}
    """The files that the skill has to make. If there are any, the answer's text is not compared."""
    today: str = ""
    """The date of its run, as YYYY-MM-DD, for a function that takes `today`."""
    run_id: str | None = None
    held_out: bool = False
    """Whether the test was hidden from the skill's author."""

    @property
    def outcome(self) -> str:
        """The expected result as text, for telling whether two tests expect the same."""
        return str([one.digest or one.rows for one in self.made.values()]) if self.made else self.answer

    def with_arguments(self, arguments: Arguments) -> "Case":
        return self.model_copy(update={"arguments": arguments})

    def as_held_out(self) -> "Case":
        return self.model_copy(update={"held_out": True})


class Slot(BaseModel, frozen=True):
    """What a parameter's tested values had in common.

    A wording's hole matches any text, so "North excluding returns" would pass for a region. A value that is unlike the
    tested ones is therefore declined.
    """

    symbols: str = ""
    letters: Letters = "any"
    digits: bool = True
    most_words: int | None = None
    qualifiers: tuple[str, ...] = ()
    only: tuple[str, ...] | None = None
    in_files: bool = False
    columns: tuple[str, ...] = ()
    """The columns in which every tested value was a whole cell."""
    separators: str = ""
    """The separators, such as a comma, that every tested value had."""
    date_order: str = ""
    in_names: bool = False
    """The value only says which attachment is meant, as the 7 of "week 7" does with week7.csv."""
    period_in_names: bool = False
    """The value is a week or a month that the attachment's name gives too, so the two have to agree."""
    any_cell: bool = False
    """Any cell of `columns` is accepted, however it is written."""
    suffix: str = ""
    """If the value names a file to make: that file's extension."""


class Wording(BaseModel, frozen=True):
    template: str
    """The request's text, with `{name}` for each argument that it states."""
    fixed: Arguments = {}
    """The arguments that the wording implies without stating them."""
    private: bool = False
    """Only one or two subjects have used it, so an export of a shared skill leaves it out."""


class Preconditions(BaseModel, frozen=True):
    """The requests and files that a skill takes. They are derived from its tests, and it declines all others."""

    wordings: tuple[Wording, ...] = ()
    neutral: tuple[str, ...] = ()
    """Sentences, such as a greeting, that made no difference in the tests and are ignored in a request."""
    slots: dict[str, Slot] = {}
    file_names: tuple[str, ...] = ()
    makes: tuple[str, ...] = ()
    """The names of the files that the first test made. Empty for a skill that only gives an answer."""
    usual: Arguments = {}
    """The first test's arguments, which are the defaults for any that a person leaves out."""
    profile: Profile = Profile()
    """What the tested files and results were like."""


class Skill(BaseModel, frozen=True):
    """A function `solve`, with the requests that it takes. Its effects are an answer, files, or calls of `tools`."""

    name: Name
    description: str = Field(min_length=1, max_length=1024)
    tags: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    code: str = ""
    """Python source that defines `solve`. A skill without code is guidance for the agents."""
    document: str = ""
    """The SKILL.md that a person wrote. If it is empty, one is generated."""
    facts: tuple[str, ...] = ()
    """The ids of the user's facts that applied when its tests were answered."""
    preconditions: Preconditions = Preconditions()
    head_start: int = 0
    """Confirmed answers that count towards ending its probation, until one answer is wrong or disputed."""
    tools: dict[str, bool] = {}
    """The user's tools that it calls, and whether each one writes. Empty for a skill that computes its result."""
    family: str = ""
    """For a skill that calls tools: the `ToolRun.family` of the runs that it is learned from."""
    author: Literal["code", "model", "person"] = "code"
    """For a skill that calls tools: whether it was induced from runs, written by the teacher, or edited."""
    unchecked_rules: tuple[str, ...] | None = None
    """The prompt's rules that the teacher could not write as checks. None until the teacher has been asked."""

    @property
    def private_templates(self) -> set[str]:
        return {wording.template for wording in self.preconditions.wordings if wording.private}

    @property
    def has_checks(self) -> bool:
        """Whether a skill that calls tools has its preconditions in its code, as `require` lines."""
        return "require(" in self.code

    @property
    def templates(self) -> tuple[str, ...]:
        """The wordings of the requests that it takes, with `{name}` for each parameter."""
        return tuple(wording.template for wording in self.preconditions.wordings)


def same_answer(given: str, verified: str) -> bool:
    """Compare a skill's answer with a verified one, which may be a sentence around the same number."""
    return matches(given, verified) or (
        bool(re.fullmatch(r"-?[\d.]+", given) and len(re.findall(r"\d[\d,.]*", verified)) == 1)
        and matches(verified, given)
    )
