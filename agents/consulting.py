"""Ask a run's learners."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

from langchain_core.tools import BaseTool

from evomagentic.agents.learning import Notify
from evomagentic.agents.run import Run
from evomagentic.agents.workshop import LentTeam
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.core.learner import Advice, Learner, Situation

T = TypeVar("T")


def notifier(run: Run) -> Notify | None:
    return (lambda text: run.announce("notice", "learning", text)) if run.services.listener else None


def consult(
    run: Run, hook: str, ask: Callable[[Learner, Situation], T | None], query: str | None = None
) -> Iterator[T]:
    """What each learner with this hook gives, for as long as the caller wants more."""
    for learner in run.services.learning.having(hook):
        given = None
        with (
            run.services.learning.guard(learner.name, hook, notifier(run)),
            run.services.home.engine.connect() as connection,
        ):
            typing, settings = run.state["typing"], run.settings
            situation = Situation(
                run_id=run.state["run_id"],
                task=run.task,
                task_type=typing.id or "",
                inputs=typing.inputs,
                files=run.attachments,
                standalone=run.standalone,
                recalled=tuple(run.used.memories),
                agents=run.roster(),
                turns=tuple(run.state["turns"]),
                frozen=settings.frozen,
                store=LearnerStore(connection, learner.name, settings.namespace, settings.subject, commits=True),
                workshop=LentTeam(run.services, run.meter, partial(run.announce, "notice", learner.name), run.models),
                query=query,
                harmless=run.services.harmless,
                mode=run.state.get("modes", {}).get(learner.name, "on"),
            )
            given = ask(learner, situation)
        if given is not None:
            yield given


def recall(run: Run, query: str | None = None) -> list[Advice]:
    """The learners' advice. Its sources are noted as used."""

    def ask(learner: Learner, situation: Situation) -> list[Advice]:
        given = [Advice.model_validate(advice) for advice in learner.recall(situation) or ()]
        return [a.model_copy(update={"sources": a.sources or (learner.name,)}) for a in given if a.text.strip()]

    advice = [one for given in consult(run, "recall", ask, query) for one in given]
    memories = dict.fromkeys([*run.used.memories, *(name for one in advice for name in one.sources)])
    run.used = run.used.model_copy(update={"memories": list(memories)})
    return advice


def with_learned_tools(run: Run, instruction: str, tools: list[BaseTool]) -> list[BaseTool]:
    """A tool whose name is taken is left out."""
    taken = {tool.name: tool for tool in tools}
    for given in consult(
        run, "tools", lambda learner, situation: [t for t in learner.tools(situation) if t.name], instruction
    ):
        taken |= {tool.name: tool for tool in given if tool.name not in taken}
    return list(taken.values())
