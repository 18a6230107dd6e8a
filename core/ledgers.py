"""The manager's two ledgers, and the turns and verdicts that they are judged by.

Checkpoints name these classes by module and name, so neither may change.
"""

from typing import Literal

from pydantic import BaseModel

WHOLE_TASK = "Do the whole task."
NO_USABLE_REPLY = "The model gave no usable reply."
ASSISTANT = "assistant"
"""The one agent that takes a task first. The manager does not route to it."""
TEAM = "team"
"""The key in a run's `modes` that is "on" if past results say that the team should take the task from the start."""
RECALLER = "memory"
"""The agent whose turns repeat what was learned earlier."""
SKILL_WRITER = "skill_writer"
BUILT_IN_AGENTS = ("researcher", "coder", "file_manager", "tester", "critic", "planner", RECALLER, SKILL_WRITER)
USER = "user"
"""The agent whose turns are a person's answers."""
VISION = "vision"
"""The role whose model is shown pictures."""
OUTRIGHT = "skill"
"""The `agent` of a turn in which a learner answered the whole task."""


class Step(BaseModel, frozen=True):
    """Who is to act, and on what instruction."""

    agent: str
    instruction: str


def steps_in_words(steps: list[Step]) -> str:
    return "\n".join(f"{n}. {step.agent}: {' '.join(step.instruction.split())}" for n, step in enumerate(steps, 1))


class TaskLedger(BaseModel, frozen=True):
    """What is known about the task, and the plan."""

    given: list[str] = []
    to_look_up: list[str] = []
    to_derive: list[str] = []
    guesses: list[str] = []
    steps: list[Step]
    setback: str = ""
    """Why the previous plan was given up."""

    @property
    def is_one_step(self) -> bool:
        """Whether one agent's result is meant to be the answer.

        It is not when the step is a question to the user, or when a replan has kept results to be joined with it.
        """
        if len(self.steps) != 1 or self.steps[0].agent == USER:
            return False
        return self.steps[0].instruction == WHOLE_TASK or not (self.setback and self.given)


class ProgressLedger(BaseModel, frozen=True):
    """Where the run stands after a turn."""

    done: bool
    in_loop: bool
    progressing: bool
    next_step: Step | None = None
    """None when done."""
    answer: str = ""


class Verdict(BaseModel, frozen=True):
    """Whether an answer passed verification, and what verified it."""

    passed: bool
    by: Literal["check", "tester", "critic", "format", "skill"]
    reason: str = ""
    answer: str = ""
    """The answer that was judged."""
    tested: bool = False
    """Whether the tester also passed the answer, before the critic did."""
    vouches: bool = True
    """False if the critic has passed wrong answers as often as right ones, so that its pass verifies nothing."""


class Turn(BaseModel, frozen=True):
    """One agent acting on one instruction."""

    number: int
    plan: int
    """How many replans came before it. Agents see only the turns of the current plan.

    A learner's answer that was rejected has -1, and belongs to no plan.
    """
    agent: str
    instead_of: str | None = None
    """The agent that the manager proposed, if a learner gave the step to another."""
    instruction: str
    work: str = ""
    """How the result came about: the program, or the tools called."""
    result: str
    ok: bool = True
    advice: bool = False
    """Whether the result is only advice, such as a review, and so can never be the answer."""
    verdict: Verdict | None = None
    """The verdict on the answer that the manager gave after this turn."""


class Transcript(BaseModel, frozen=True):
    """A run's final ledgers, and every turn."""

    task_ledger: TaskLedger | None = None
    progress_ledger: ProgressLedger | None = None
    turns: list[Turn] = []

    def without_recollections(self) -> "Transcript":
        blank = {"result": "(What was recalled is not kept.)"}
        turns = [t.model_copy(update=blank) if t.agent == RECALLER and t.advice else t for t in self.turns]
        return self.model_copy(update={"turns": turns})

    def sections(self) -> list[tuple[str, str]]:
        """Titles and texts, for a person to read."""
        sections = [("Task ledger", _lines(self.task_ledger))] if self.task_ledger else []
        for turn in self.turns:
            instead = f", instead of the {turn.instead_of}" if turn.instead_of else ""
            title = f"Turn {turn.number}: {turn.agent}{instead}" + ("" if turn.ok else " (failed)")
            sections.append((title, "\n\n".join(filter(None, [f"Asked: {turn.instruction}", turn.work, turn.result]))))
            if verdict := turn.verdict:
                title = f"{'Passed' if verdict.passed else 'Rejected'} by the {verdict.by}"
                sections.append((title, f"Answer: {verdict.answer}\n{verdict.reason}".strip()))
        return sections + ([("Progress ledger", _lines(self.progress_ledger))] if self.progress_ledger else [])


def _lines(ledger: BaseModel) -> str:
    lines = []
    for name, value in ledger:
        items = [f"{v.agent}: {v.instruction}" if isinstance(v, Step) else str(v) for v in _listed(value)]
        if items:
            label = name.replace("_", " ").capitalize()
            lines.append(f"{label}: {items[0]}" if len(items) == 1 else "\n- ".join([f"{label}:", *items]))
    return "\n".join(lines)


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value in ("", None) else [value]
