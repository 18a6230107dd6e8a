"""Procedures as a learner: it indexes finished runs, learns from them afterwards, and acts on new requests."""

from contextlib import AbstractContextManager

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.core.episode import LogEvent
from evomagentic.core.learner import Action, Learner, Situation, Store, Workshop
from evomagentic.core.redaction import redact
from evomagentic.core.trace import Trace
from evomagentic.core.words import word_overlap
from evomagentic.skills.procedures import authoring, review, routing, serving
from evomagentic.skills.procedures.catalogue import Listed, ProcedureCache, worded_like
from evomagentic.skills.procedures.editing import ProcedureFolders
from evomagentic.skills.procedures.evidence import Evidence
from evomagentic.skills.procedures.routing import Route
from evomagentic.skills.procedures.runs import LONGEST_REQUEST, UserRequest
from evomagentic.skills.procedures.store import ProcedureStore, Stored
from evomagentic.skills.procedures.wordings import ProvenWording

SPOT_CHECK = "spot check: one request in 20 goes to the agent, to catch drift"
ROUTED = "routed"
"""The text of a use whose procedure a model picked."""

_SPOT_CHECK_EVERY = 20
_ALIKE, _SECONDS_TO_WAIT = 0.4, 5


class Procedures(Learner):
    name = "procedures"

    def __init__(self, home: Home) -> None:
        self._home = home
        self._catalogue = ProcedureCache()

    def act(self, situation: Situation) -> Action | None:
        trace, task = situation.trace, situation.task
        if trace is None or situation.files or task.workspace or task.check or len(trace.request) > LONGEST_REQUEST:
            return None
        store = ProcedureStore(situation.store.connection, situation.store.namespace)
        found = self._resumed(store, situation.action) if situation.action else self._found(store, situation, trace)
        if found is None:
            return None
        route, reason = found
        if reason:
            action = Action(reason=reason)
        else:
            action = serving.next_step(route.stored, route.wording, route.values, trace, situation.workshop)
        entry = route.stored.entry
        if not action.calls and _records(situation):
            text = action.reason or ("" if route.wording.template else ROUTED)
            kind = "declined" if action.declined else "answered"
            store.library.uses.note(entry.id, entry.version, situation.run_id, kind, redact(text))
            store.connection.commit()
        wording = route.wording.model_copy(update={"template": route.wording.template and "known"})
        state = {"skill": entry.id, "version": entry.version, "wording": wording.model_dump(), "values": route.values}
        return action.model_copy(update={"source": entry.skill.name, "state": state})

    def _resumed(self, store: ProcedureStore, previous: Action) -> tuple[Route, str | None] | None:
        if (stored := store.get(previous.state["skill"])) is None:
            return None
        route = Route(stored, ProvenWording(**previous.state["wording"]), previous.state["values"])
        unchanged = stored.serves and stored.entry.version == previous.state["version"]
        return route, None if unchanged else "it was changed or taken out of service while it ran"

    def _found(self, store: ProcedureStore, situation: Situation, trace: Trace) -> tuple[Route, str | None] | None:
        """The procedure for a request, and why it declines, if it does."""
        request, tools = UserRequest.of(trace), {tool.name: tool for tool in situation.tools}
        if _records(situation):
            self._review_new_labels(store, request.text, situation.workshop)
        listed = [
            one
            for one in self._catalogue.all(store.connection, store.namespace)
            if one.subject in (None, trace.subject)
        ]
        found = []
        for one in worded_like(listed, request.text):
            if (stored := self._current(store, one.id, situation)) and (read := stored.procedure.read(request.text)):
                reason = serving.unfit(stored, request, tools) or read[0].objection(read[1])
                found.append((Route(stored, *read), reason))
        # A subject's own procedure comes before a shared one.
        willing = [one for one in found if one[1] is None]
        willing = [one for one in willing if one[0].stored.entry.subject] or willing
        if trace.history or not found:
            if picked := self._routed(store, situation, trace, listed):
                willing = [(picked, None)]
            elif found:
                return found[0][0], found[0][1] or "earlier turns of the conversation may bear on it"
        if len(willing) != 1:
            return (willing[0][0], "another skill fits the request too") if willing else next(iter(found), None)
        return willing[0][0], SPOT_CHECK if self._is_due_a_check(store, willing[0][0].stored, situation) else None

    def _current(self, store: ProcedureStore, skill_id: str, situation: Situation) -> Stored | None:
        if (stored := store.get(skill_id)) is None or not _records(situation):
            return stored
        stored, news = ProcedureFolders(self._home, store).take_edit(stored)
        if news:
            situation.workshop.say(news)
        return stored

    def _routed(self, store: ProcedureStore, situation: Situation, trace: Trace, listed: list[Listed]) -> Route | None:
        if (
            not listed
            or situation.mode == "steady"
            or not routing.is_trusted(Evidence(store.connection, store.namespace))
        ):
            return None
        request, tools = UserRequest.of(trace), {tool.name: tool for tool in situation.tools}
        near = (store.get(one.id) for one in routing.near(listed, trace))
        choices = [stored for stored in near if stored and not serving.unfit(stored, request, tools)]
        choices = routing.open_to(situation.workshop, choices)
        return routing.route(choices, trace, situation.workshop) if choices else None

    def _is_due_a_check(self, store: ProcedureStore, stored: Stored, situation: Situation) -> bool:
        if not _records(situation):
            return False
        c = skill_uses.c
        counted = (
            c.skill == stored.entry.id,
            c.run_id != situation.run_id,
            (c.kind == "answered") | (c.text == SPOT_CHECK),
        )
        latest = store.library.uses.where(*counted, limit=_SPOT_CHECK_EVERY - 1)
        return sum(use.kind == "answered" for use in latest) == _SPOT_CHECK_EVERY - 1

    def _review_new_labels(self, store: ProcedureStore, text: str, workshop: Workshop) -> None:
        """Feedback comes between runs, and has to count for the very next request like the one that it was about."""
        labelled = Evidence(store.connection, store.namespace).newly_labelled()
        if any(word_overlap(request, text) >= _ALIKE for request in labelled):
            store.connection.rollback()
            with self._reviewing(store, _SECONDS_TO_WAIT) as free:
                if free:
                    self._review(store, workshop).run()

    def learn(self, event: LogEvent, store: Store) -> None:
        procedures = ProcedureStore(store.connection, store.namespace)
        if event.forgotten:
            return review.forget(procedures, ProcedureFolders(self._home, procedures), event.forgotten)
        evidence = Evidence(store.connection, store.namespace)
        if (
            (run := evidence.note(event)) is None
            or run.good is not False
            or not (event.episode and event.episode.used.skill)
        ):
            return None
        # A wrong write stops the skill at once. The next review finds whether a better one can be learned.
        for use in procedures.library.uses.where(skill_uses.c.run_id == run.id, skill_uses.c.kind == "answered"):
            if use.text == ROUTED:
                evidence.mark([run.id], routed=routing.MISS)
            elif stored := procedures.get(use.skill):
                wrong = {"standing": "suspended", "reason": f"it repeats the failed run {run.id}"}
                procedures.put(use.skill, stored.procedure.model_copy(update=wrong))
        return None

    def study(self, store: Store, workshop: Workshop) -> None:
        """For all subjects at once, since a procedure is learned from all of them."""
        procedures = ProcedureStore(store.connection, store.namespace)
        if not Evidence(store.connection, store.namespace).has_news():
            return
        try:
            with self._reviewing(procedures, 0) as free:
                while free and self._review(procedures, workshop).run():
                    pass
            with self._home.if_free(f"procedures/models/{store.namespace}") as free:
                if free:
                    self._study_with_a_model(procedures, workshop)
        finally:
            store.connection.rollback()

    def _study_with_a_model(self, store: ProcedureStore, workshop: Workshop) -> None:
        """Outside the lock for reviews, so that no request waits for a model."""
        evidence = Evidence(store.connection, store.namespace)
        for learned, subject in authoring.written(evidence, self._catalogue, workshop):
            with self._reviewing(store, -1):
                reviewer = self._review(store, workshop)
                if (shared := reviewer.is_shareable(learned)) or subject:
                    reviewer.settle(None if shared else subject, [learned])
                else:
                    workshop.say(f"The function {learned.draft.name} is not kept, since it holds one subject's value.")
        routing.shadow(store, self._catalogue.all(store.connection, store.namespace), evidence, workshop)

    def _review(self, store: ProcedureStore, workshop: Workshop) -> review.Reviewer:
        return review.Reviewer(store, self._catalogue, ProcedureFolders(self._home, store), workshop.say)

    def _reviewing(self, store: ProcedureStore, seconds: float) -> AbstractContextManager[bool]:
        return self._home.database.lock(f"procedures/review/{store.namespace}", seconds)


def _records(situation: Situation) -> bool:
    """A frozen run, or one that only asks what would happen, leaves the library as it is."""
    return not situation.frozen and situation.mode != "steady"
