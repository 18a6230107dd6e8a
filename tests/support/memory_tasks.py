"""Runs with memory on, and the tasks that its tests share."""

from evomagentic import Settings, feedback
from support.background import wait_for_learning
from support.command import command
from support.scripted import done, passed, plan, program, script, solve, solved

SORT = "Sort these words alphabetically, and separate them with spaces: {}"
UNRELATED = "Who painted the ceiling of the Sistine Chapel?"


def run(replies, task, *, learn="memory", frozen=False, settings=None, **given):
    """The result, and the model with the requests that it got."""
    # After the run, the teacher words a rule from each note, and the assistant is asked again with it.
    again = {} if (settings or {}).get("team", Settings().team) == "auto" else {"assistant": "Noted."}
    model = script(*replies, teacher="None.", **again)
    result = solve(model, task, settings={"learn": learn, "frozen": frozen, **(settings or {})}, **given)
    wait_for_learning()
    return result, model


def coded(code, answer):
    return [plan("coder"), program(code), done(answer), passed()]


def sorted_by_program(words, good=True, **given):
    code = f"print(' '.join(sorted({words!r}.split())))"
    result, model = run(coded(code, " ".join(sorted(words.split()))), SORT.format(words), **given)
    if good is not None:
        feedback(result.run_id, good)
    return result, model


def sorted_by_heart(words, good=False, **given):
    result, model = run(solved(words), SORT.format(words), **given)
    if good is not None:
        feedback(result.run_id, good)
    return result, model


def everything_sent(task, **given):
    """The requests of a run that changes nothing."""
    _, model = run(solved(), task, frozen=True, **given)
    return "\n".join(model.texts)


def memories(*flags):
    return command("memory", "list", "--json", *flags).json


def files_holding(text):
    home = Settings().home
    return [path.relative_to(home) for path in home.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
