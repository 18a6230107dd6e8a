"""Compile an episode into a short account of how it went. It keeps the method and leaves out the results."""

import ast
import re
from collections.abc import Sequence

from pydantic import BaseModel

from evomagentic.core.clipping import clip, one_line
from evomagentic.core.episode import FACT_ID, Episode, Outcome
from evomagentic.core.ledgers import NO_USABLE_REPLY, WHOLE_TASK, Step, Turn
from evomagentic.core.redaction import REDACTED
from evomagentic.core.similarity import Signature
from evomagentic.core.trace import Trace, TracedProgram

LONGEST_TASK, _LONGEST_PROGRAM, _LONGEST_REASONING, _LONGEST_LINE = 1200, 2400, 700, 200
_MOST_STEPS, _MOST_PITFALLS = 6, 2
_NUMBER = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*", re.ASCII)
_READS = re.compile(r"\b(open|read_\w+|load\w*|glob|rglob|iterdir|listdir|scandir|walk|connect|ExcelFile|ZipFile)\(")


class Pitfall(BaseModel, frozen=True):
    """Something that went wrong in an agent's turn."""

    agent: str
    source: str
    """Who reported it, such as `the critic`. The text may quote a file, so it is always shown as a quotation."""
    text: str


class EpisodeSummary(BaseModel, frozen=True):
    """What one run has to teach."""

    run_id: str
    task: str
    signature: Signature
    good: bool
    confirmed: bool
    worked: tuple[str, ...] = ()
    """The agents whose work gave a good answer, in order."""
    failed: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    tools: tuple[str, ...] = ()
    """The tools that it called, only in summaries from before format 6. They are listed, but never put in a prompt."""
    program: str = ""
    reasoning: str = ""
    author: str = ""
    """The agent whose program or reasoning it is."""
    pitfalls: tuple[Pitfall, ...] = ()
    relied_on: tuple[str, ...] = ()
    """The facts that the run was shown, and may have worked into its method."""

    @property
    def merit(self) -> int:
        """How informative the summary is. Of an experience's summaries, the one with the most merit represents it."""
        return 2 * bool(self.program or self.reasoning) + bool(self.pitfalls if not self.good else not self.pitfalls)

    def bare(self) -> "EpisodeSummary":
        """Copy the summary without any text that a model wrote. Only which agents succeeded and failed is left."""
        return self.model_copy(update={"steps": (), "program": "", "reasoning": "", "pitfalls": ()})


def _useful_turns(episode: Episode) -> list[Turn]:
    """The turns whose work led to the answer: those of the last plan that neither failed nor were rejected."""
    turns = [turn for turn in episode.transcript.turns if not turn.advice and turn.plan >= 0]
    last = turns[-1:]
    return [t for t in turns if t.ok and t.plan == last[0].plan and (t in last or not t.verdict or t.verdict.passed)]


def summarize(episode: Episode, trace: Trace | None, outcome: Outcome | None) -> EpisodeSummary | None:
    """Summarise a run, or give None if it has no outcome, no agent's work, or a failure that was not its fault."""
    turns = [turn for turn in episode.transcript.turns if not turn.advice and turn.plan >= 0]
    if outcome is None or not turns or episode.used.skill or episode.excuses(outcome):
        return None
    calls, sound = trace.calls if trace else (), _useful_turns(episode)
    stood = {turn.number for turn in sound}
    programs = [program for program in (trace.programs if trace else ()) if program.ok and program.turn in stood]
    if outcome.good and not sound:
        return None
    # "Where is order 7?" is close to "Refund order 7", and must not be shown a plan that acts.
    acted = any(not (call.read_only or call.built_in) for call in calls)
    sound = sound if outcome.good else []
    unsound = [] if episode.disturbed else [turn for turn in turns if turn not in sound]
    worked = tuple(dict.fromkeys(turn.agent for turn in sound))
    account = EpisodeSummary(
        run_id=episode.run_id,
        task=clip(episode.task, LONGEST_TASK),
        signature=Signature.of(episode.task, episode.typing.inputs),
        good=outcome.good,
        confirmed=outcome.confirmed,
        worked=worked,
        failed=tuple(dict.fromkeys(turn.agent for turn in unsound if turn.agent not in worked)),
        steps=tuple(_step(turn, episode) for turn in sound[:_MOST_STEPS]) if len(worked) > 1 and not acted else (),
        pitfalls=tuple(dict.fromkeys(filter(None, (_pitfall(turn, episode) for turn in unsound))))[-_MOST_PITFALLS:],
        relied_on=tuple(name for name in episode.used.memories if FACT_ID.fullmatch(name)),
    )
    return account.model_copy(update=_method(sound, programs, episode, outcome)) if sound else account


def _method(
    sound: Sequence[Turn], programs: Sequence[TracedProgram], episode: Episode, outcome: Outcome
) -> dict[str, object]:
    """Pick the method to keep from a good run: its last working program, or else its reasoning."""
    if programs:
        author = next(turn.agent for turn in sound if turn.number == programs[-1].turn)
        return {"author": author, "program": reusable(programs[-1].code, episode)}
    turn = sound[-1]
    # Reasoning holds its results, which stay true only if the text is the whole task.
    fit = episode.self_contained and outcome.confirmed and len(turn.result) <= _LONGEST_REASONING
    return {"author": turn.agent, "reasoning": turn.result if fit and len(episode.task) <= LONGEST_TASK else ""}


def reusable(program: str, episode: Episode) -> str:
    """Return a program if it is fit to show again, or "" if it has the run's inputs, answer or a secret in it."""
    try:
        tree = ast.parse(program)
        literals = " ".join(str(node.value) for node in ast.walk(tree) if isinstance(node, ast.Constant))
        without_comments = ast.unparse(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    if not episode.self_contained:
        program = without_comments  # Comments often quote results.
        copied = not _READS.search(program) and (
            episode.typing.inputs or gives_away(literals, " ".join(_NUMBER.findall(literals)), episode.task)
        )
        if copied or gives_away(literals, episode.answer, episode.task):
            return ""
    return program if len(program) <= _LONGEST_PROGRAM and REDACTED not in program else ""


def gives_away(text: str, answer: str | None, task: str) -> bool:
    """Whether a text has the answer, or one of its numbers, and the task does not. 0, 1 and 2 do not count."""
    answer = (answer or "").strip()
    parts = {answer, *(number.replace(",", "") for number in _NUMBER.findall(answer))} - {"", "0", "1", "2"}
    patterns = [re.compile(rf"(?ai)(?<![\w.]){re.escape(part)}(?!\w|\.\d*[1-9])") for part in parts]
    return any(pattern.search(text) and not pattern.search(task) for pattern in patterns)


def _without_results(text: str, episode: Episode) -> str:
    """Shorten a text to one line, and blank the answer and any number that the task did not give."""
    if (answer := episode.answer.strip()) and answer not in episode.task:
        text = re.sub(rf"(?a)(?<!\w){re.escape(answer)}(?!\w)", "…", text)
    given = set(_NUMBER.findall(episode.task))
    return one_line(_NUMBER.sub(lambda match: match[0] if match[0] in given else "…", text), _LONGEST_LINE)


def _step(turn: Turn, episode: Episode) -> Step:
    return Step(agent=turn.agent, instruction=_without_results(turn.instruction, episode) or WHOLE_TASK)


def _pitfall(turn: Turn, episode: Episode) -> Pitfall | None:
    if turn.verdict and not turn.verdict.passed:
        if turn.verdict.by == "critic" and not episode.self_contained:
            return None  # It tends to name what it took for the right result.
        source, text = f"the {turn.verdict.by}", turn.verdict.reason
    elif not turn.ok and turn.result != NO_USABLE_REPLY:
        source, text = "its error", turn.result
    else:
        return None
    lines = [line for line in text.splitlines() if line.strip()]
    if source != "the critic":
        lines = [line for line in lines if re.search(r"\w(Error|Exception)\b", line)][-1:] or lines[-1:]
    return Pitfall(agent=turn.agent, source=source, text=_without_results(" ".join(lines), episode)) if lines else None


def shape(program: str) -> str:
    """Fingerprint a program's syntax tree, ignoring its constants, variable names and layout."""
    return " ".join(type(node).__name__ + getattr(node, "attr", "") for node in ast.walk(ast.parse(program)))
