"""Ask a run's learners, and lend them the team's models."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from evomagentic.agents.learning import Notify
from evomagentic.agents.run import Run
from evomagentic.backends.models.caller import Caller
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.core.learner import Advice, Learner, Situation

T = TypeVar("T")


class LentModels:
    """The `Workshop` that learners get."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def ask(self, role: str, text: str) -> str | None:
        reply = self._caller.ask(role, Request(Prompt(parts=(Part(text),))))
        return reply.text if reply else None

    def ask_for(self, role: str, text: str, schema: dict[str, Any]) -> dict[str, Any] | None:
        def read(value: Any) -> dict[str, Any]:
            if missing := [key for key in schema.get("required", []) if key not in value]:
                raise ValueError(f"{missing[0]} is missing")
            return dict(value)

        return self._caller.ask_for(role, Prompt(parts=(Part(text),)), schema, read)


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
                agents=run.roster(),
                turns=tuple(run.state["turns"]),
                frozen=settings.frozen,
                store=LearnerStore(connection, learner.name, settings.namespace, settings.subject, commits=True),
                workshop=LentModels(run.models),
                query=query,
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
