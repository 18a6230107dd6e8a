"""Have the teacher model solve a task that the team failed, and keep its solution if it reaches the right answer."""

import ast
import itertools
import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

from sqlalchemy import exists, select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import facts, graph_entries
from evomagentic.core.clipping import clip, one_line
from evomagentic.core.episode import FACT_ID, Episode, Outcome
from evomagentic.core.errors import OutageError, RefusedError
from evomagentic.core.grading import matches
from evomagentic.core.learner import TEACHER, Workshop
from evomagentic.core.programs import fenced, program_in
from evomagentic.core.redaction import redact
from evomagentic.core.schemas import FLAG, TEXT, object_of
from evomagentic.core.words import borrowed_words
from evomagentic.memory.episode_summary import LONGEST_TASK, gives_away, reusable
from evomagentic.memory.knowledge.items import prompt
from evomagentic.memory.knowledge.store import KnowledgeGraph, entries, nodes, standing
from evomagentic.memory.task_types import type_of

Form = Literal["program", "reasoning"]

MOST_OF_A_TYPE = 3
_LOOKED_AT = 20
_LONGEST_TAUGHT, _LONGEST_REASONING, _LONGEST_STRATEGY = 4000, 1500, 400
_LARGEST_FILES = 20_000_000
_SECONDS = 20
_COMPUTES = (ast.BinOp, ast.Compare, ast.For, ast.While, ast.comprehension, ast.Subscript)


@dataclass(frozen=True)
class Failure:
    episode: Episode
    outcome: Outcome
    facts: dict[str, str]
    """The text of the facts and notes that bear on the run, by id."""

    def words_in(self, lesson: str, *more: str) -> list[str]:
        """The words that a lesson shares with this run's text, or with `more` that its teacher was shown."""
        episode = self.episode
        shown = [episode.task, episode.answer, self.outcome.answer or "", *episode.typing.inputs, *self.facts.values()]
        return sorted(borrowed_words(lesson, " ".join([*shown, *more])))


def failure_of(graph: KnowledgeGraph, run_id: str) -> Failure | None:
    event = Log(graph.connection.engine, graph.namespace).standing(run_id)
    if not (event and event.episode and event.outcome and event.outcome.confirmed and not event.outcome.good):
        return None
    shown = facts.c.id.in_(list(filter(FACT_ID.fullmatch, event.episode.used.memories)))
    query = select(facts.c.id, facts.c.text).where(shown | (facts.c.run_id == run_id), facts.c.confirmed)
    return Failure(event.episode, event.outcome, {row.id: row.text for row in graph.connection.execute(query)})


class Corrector:
    """Writes corrections. With `patient`, a type is skipped until it recurs, so one-off tasks cost no model call."""

    def __init__(self, graph: KnowledgeGraph, home: Home, workshop: Workshop, patient: bool) -> None:
        self._graph = graph
        self._home = home
        self._workshop = workshop
        self._patient = patient

    def correct_one(self) -> None:
        """Correct the latest failure that the teacher has not seen and that is worth a model call, if there is one."""
        graph, is_due = self._graph, cache(self._due)
        for type_node, task_type, run_id in self._unseen():
            failure = failure_of(graph, run_id) if is_due(task_type) else None
            if not (failure and (failure.outcome.answer or failure.outcome.note) and self._forms(failure)):
                continue
            known = [node for node in graph.of_type("correction", task_type) if node.facts == sorted(failure.facts)]
            if len(known) < MOST_OF_A_TYPE:
                return self._attempt(failure, type_node)
        return None

    def _attempt(self, failure: Failure, type_node: str) -> None:
        """Try a correction once. It is retried after an outage or Ctrl-C, but not after a refusal or a spent budget."""
        graph, run_id, settled = self._graph, failure.episode.run_id, False
        try:
            settled = self._correct(failure, type_node)
        except (OutageError, KeyboardInterrupt) as error:
            settled = not isinstance(error, RefusedError)
            raise
        finally:
            graph.connection.rollback()
            if not settled and failure_of(graph, run_id):
                graph.say(run_id, "dropped", [type_node])
                graph.connection.commit()

    def _unseen(self) -> list[tuple[str, str, str]]:
        tried = graph_entries.alias().c
        seen = exists().where(tried.run_id == entries.run_id, tried.item == entries.item, tried.number > entries.number)
        query = select(entries.item, nodes.type, entries.run_id).join(nodes.id.table, nodes.id == entries.item)
        query = query.filter_by(namespace=self._graph.namespace, subject=self._graph.subject or "", kind="type")
        query = query.where(entries.says == "bad", standing(), ~seen).order_by(entries.number.desc()).limit(_LOOKED_AT)
        return [(row.item, row.type, row.run_id) for row in self._graph.connection.execute(query)]

    def _due(self, task_type: str) -> bool:
        """Whether to try a type again. The back-off doubles, in failures, with each correction that was dropped."""
        graph = self._graph
        types = [node.id for node in graph.of_type("type", task_type)]
        if self._patient and len(graph.latest(types, "good", "bad", "seen", limit=2)) < 2:
            return False
        history = [says for _, says in graph.latest(types, "bad", "taught", "dropped", limit=200)]
        history = list(itertools.takewhile(lambda says: says != "taught", history))
        return "dropped" not in history or history.index("dropped") >= 2 ** (history.count("dropped") - 1)

    def _forms(self, failure: Failure) -> list[Form]:
        """The forms that a correction may take. Reasoning quotes results, so it needs a task with no other input."""
        episode = failure.episode
        if len(episode.task) > _LONGEST_TAUGHT:
            return []
        possible: dict[Form, bool] = {"program": self._files(episode) is not None, "reasoning": episode.self_contained}
        known = self._graph.of_type("correction", type_of(episode), limit=1)
        first = known[0].body["form"] if known else "program"
        return sorted((form for form in possible if possible[form]), key=lambda form: form != first)

    def _files(self, episode: Episode) -> dict[str, bytes] | None:
        """Read a run's attachments, or give None if they are gone, too large, or not all that the run used."""
        if not episode.standalone:
            return None
        paths = self._home.attachments(episode.folder, episode.attachments)
        usable = all(path.is_file() and not path.is_symlink() for path in paths)
        small = usable and sum(path.stat().st_size for path in paths) <= _LARGEST_FILES
        return {path.name: path.read_bytes() for path in paths} if small else None

    def _correct(self, failure: Failure, type_node: str) -> bool:
        graph, episode = self._graph, failure.episode
        tries = ((form, self._worked(failure, form)) for form in self._forms(failure))
        form, worked = next(((form, worked) for form, worked in tries if worked), (None, ""))
        if form is None:
            self._workshop.say(f"A correction of run {episode.run_id} missed the right answer, and is dropped.")
            return False
        task_type = type_of(episode)
        known = [node for node in graph.of_type("strategy", task_type) if node.facts == sorted(failure.facts)]
        strategy = "" if known else self._strategy(failure, worked)
        # Write first, to take the database's lock. Then check that the run was not overturned or forgotten meanwhile.
        graph.say(episode.run_id, "taught", [type_node])
        if failure_of(graph, episode.run_id) != failure:
            return True
        under = {"facts": sorted(failure.facts)}
        made = [
            graph.node("correction", None, task_type, worked, task=clip(episode.task, LONGEST_TASK), form=form, **under)
        ]
        if strategy:
            borrowed = failure.words_in(strategy, *_openings(self._files(episode) or {}).values())
            made.append(graph.node("strategy", None, task_type, strategy, borrowed=borrowed, **under))
        capability = graph.node("capability", task_type, task_type)
        for node in made:
            graph.written([episode.run_id], node, graph.edge(node, "experience_of", capability))
        graph.connection.commit()
        self._workshop.say(f"The teacher corrected run {episode.run_id}: {', '.join(made)}.")
        return True

    def _worked(self, failure: Failure, form: Form) -> str:
        episode, workshop = failure.episode, self._workshop
        files = self._files(episode) or {}
        asked = prompt("correct", failure=failure, form=form, files=_openings(files), sandbox=workshop.sandbox)
        reply = redact(workshop.ask(TEACHER, asked) or "").strip()
        if form == "reasoning":
            lines = [line for line in reply.splitlines() if line.strip()]
            shown = len(reply) <= _LONGEST_REASONING and len(reply.split()) >= 8 and "```" not in reply
            return reply if shown and self._reaches(failure, reply, lines[-1], prose=True) else ""
        if not (code := program_in(reply)):
            return ""
        ran, output = workshop.run_python(code, files, _SECONDS)
        program = ran and reusable(code, episode.model_copy(update={"answer": output}))
        if not (program and _computes(code, output, episode.task)):
            return ""
        worked = fenced(program)
        return worked if self._reaches(failure, f"{worked}\nOutput: {output}", output.strip(), prose=False) else ""

    def _reaches(self, failure: Failure, worked: str, result: str, prose: bool) -> bool:
        """Whether a correction gets the right answer. With only a note, its result must be new and pass the critic."""
        if right := failure.outcome.answer:
            ending = re.split(r"(?i)\banswer(?: is)?\b:?", result)[-1] if prose else result
            return matches(ending, right) or (prose and _ends_with(result, right))
        if not result or matches(result, failure.episode.answer):
            return False
        asked = prompt("follows_note", failure=failure, worked=clip(worked, 4000))
        verdict = self._workshop.ask_for("critic", asked, object_of(review=TEXT, passed=FLAG))
        return bool(verdict and verdict["passed"] is True)

    def _strategy(self, failure: Failure, worked: str) -> str:
        reply = self._workshop.ask_for(
            TEACHER, prompt("strategy", failure=failure, worked=worked), object_of(strategy=TEXT)
        )
        text = one_line(redact(str(reply["strategy"])), _LONGEST_STRATEGY) if reply else ""
        return "" if gives_away(text, failure.outcome.answer, failure.episode.task) else text


def _openings(files: dict[str, bytes]) -> dict[str, str]:
    return {name: clip(redact(content[:600].decode(errors="replace")), 600) for name, content in files.items()}


def _ends_with(line: str, answer: str) -> bool:
    said, wanted = (re.findall(r"-?\w+(?:\.\d+)?", text.casefold()) for text in (line, answer))
    return bool(wanted) and said[-len(wanted) :] == wanted and said[-len(wanted) - 1 : -len(wanted)] != ["not"]


def _computes(code: str, output: str, task: str) -> bool:
    """Whether a program works out its output. A teacher that is shown the answer may just print it."""
    try:
        tree = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    constants = [str(node.value) for node in tree if isinstance(node, ast.Constant)]
    written_in = any(matches(output, constant) for constant in constants)
    works = any(isinstance(node, _COMPUTES) for node in tree)
    return not gives_away(" ".join(constants), output, task) and (works or not written_in)
