"""The one model call that memory may spend on an experience: why a failure happened, where its ledgers do not say."""

from sqlalchemy import select

from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import experiences
from evomagentic.core.clipping import clip
from evomagentic.core.learner import Store, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.schemas import TEXT, object_of
from evomagentic.core.templates import render
from evomagentic.memory.episode_summary import REVIEW, Pitfall, gives_away, without_results
from evomagentic.memory.experiences import Experience, Experiences

_SCHEMA = object_of(lesson=TEXT)


def reflect(store: Store, workshop: Workshop) -> None:
    """Look into one confirmed failure that has happened twice. A kind of task that never comes back costs nothing."""
    kept, c = Experiences(store.connection, store.namespace), experiences.c
    due = select(c.id).filter_by(namespace=store.namespace, subject=store.subject, good=False, reflected=False)
    for experience in kept.named(list(store.connection.scalars(due.where(c.confirmed > 1).limit(1)))):
        lesson = _lesson(experience, store, workshop)
        # The run may have been overturned or forgotten while the model was writing.
        if (
            kept.mark_reflected(experience.id)
            and lesson
            and experience.account in (e.account for e in kept.named([experience.id]))
        ):
            kept.revise(experience.account.model_copy(update={"pitfalls": (lesson,)}))
        store.connection.commit()


def _lesson(experience: Experience, store: Store, workshop: Workshop) -> Pitfall | None:
    event = Log(store.connection.engine, store.namespace).standing(experience.account.run_id)
    if experience.account.pitfalls or not (event and event.episode and event.outcome and event.outcome.answer):
        return None
    episode, right = event.episode, event.outcome.answer
    turn = next(turn for turn in reversed(episode.transcript.turns) if not turn.advice)
    work, given = clip(f"{turn.work}\n{turn.result}".strip(), 3000), clip(episode.answer, 500)
    values = {"task": experience.account.task, "agent": turn.agent, "work": work, "right": clip(right, 500)}
    reply = workshop.ask_for("memory", render("memory/prompts/reflect", answer=given, **values), _SCHEMA)
    text = without_results(redact(str(reply["lesson"])), episode) if reply else ""
    if not text or gives_away(text, right, episode.task):
        return None
    return Pitfall(agent=turn.agent, source=REVIEW, text=text)
