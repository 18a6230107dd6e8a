"""Find the skill for a live request that needs the user's tools, and work out its next step. Nothing here writes."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from evomagentic.backends.storage.tables import cursors, events, skill_uses, skills
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.learner import Action, Situation
from evomagentic.core.trace import BY_SKILL, Trace
from evomagentic.skills.circumstances import Circumstances
from evomagentic.skills.induction.replay import next_step
from evomagentic.skills.induction.runs import LONGEST_REQUEST, is_learnable, run_of
from evomagentic.skills.library import CALLS_TOOLS, LEARNER, Entry, Library, Standing
from evomagentic.skills.replay_tests import finding_of
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import anchors, read

SPOT_CHECK_ONE_IN = 20
"""Once a skill has served this many requests, about one in this many goes to the agent, for comparison."""

_MOST_UNLEARNED = 200
_HERE = skills.c.namespace == bindparam("namespace"), CALLS_TOOLS
_STAMP = select(func.count(), func.sum(skills.c.revision)).where(*_HERE)
_REVISIONS = select(skills.c.id, skills.c.revision).where(*_HERE)
_e = events.c
_CURSOR = select(cursors.c.number).filter_by(namespace=bindparam("namespace"), learner=LEARNER).scalar_subquery()
_UNLEARNED = select(_e.about, _e.body).where(
    _e.namespace == bindparam("namespace"), _e.kind.in_(("episode", "outcome"))
)
_UNLEARNED = _UNLEARNED.where(_e.number > func.coalesce(_CURSOR, 0)).limit(_MOST_UNLEARNED)


@dataclass(frozen=True)
class InService:
    standing: Standing
    circumstances: Circumstances
    spot_checked: bool


@dataclass
class Listed:
    """A skill that calls tools, as the cache holds it."""

    entry: Entry
    versions: dict[int, Skill]
    """The latest version and the approved version, by number."""
    _anchors: list[frozenset[str]] = field(init=False)
    _service: InService | None = None

    def __post_init__(self) -> None:
        self._anchors = [anchors(template) for skill in self.versions.values() for template in skill.templates]

    def knows(self, request: str, lowered: str) -> bool:
        likely = any(all(word in lowered for word in words) for words in self._anchors)
        return likely and any(read(skill, request) is not None for skill in self.versions.values())

    def service(self, library: Library) -> InService:
        if self._service is None:
            standing, circumstances = library.standing_by_its_runs(self.entry), self.entry.circumstances(library.trust)
            self._service = InService(standing, circumstances, served_count(library, self.entry) >= SPOT_CHECK_ONE_IN)
        return self._service


class SkillCache:
    """The skills that call tools, kept in memory. Each use checks them against the home with one query."""

    def __init__(self) -> None:
        self._namespaces: dict[str, tuple[tuple[Any, ...], list[Listed]]] = {}

    def all(self, library: Library) -> list[Listed]:
        here = {"namespace": library.namespace}
        stamp = tuple(library.connection.execute(_STAMP, here).one())
        known, listed = self._namespaces.get(library.namespace, ((0, None), []))
        if stamp != known:
            revisions = {row.id: row.revision for row in library.connection.execute(_REVISIONS, here)}
            listed = [one for one in listed if revisions.get(one.entry.id) == one.entry.revision]
            changed = revisions.keys() - {one.entry.id for one in listed}
            for entry in library.where(skills.c.id.in_(changed) if listed else CALLS_TOOLS):
                numbers = {entry.version, entry.approved or entry.version}
                listed.append(Listed(entry, {number: library.version(entry, number) for number in numbers}))
            self._namespaces[library.namespace] = stamp, listed
        return listed


def knowing(listed: list[Listed], request: str, subject: str | None) -> list[Listed]:
    """Return the subject's and the shared skills whose wordings match a request, in any state. The subject's first."""
    lowered = request.lower()
    found = (one for one in listed if one.entry.subject in (None, subject) and one.knows(request, lowered))
    return sorted(found, key=lambda one: (not one.entry.subject, one.entry.skill.name))


def served_count(library: Library, entry: Entry) -> int:
    """Count the requests that a skill has served, up to one more than `SPOT_CHECK_ONE_IN`."""
    answered = skill_uses.c.skill == entry.id, skill_uses.c.kind == "answered"
    return len(library.uses.where(*answered, limit=SPOT_CHECK_ONE_IN + 1))


def act(cache: SkillCache, library: Library, situation: Situation, is_edited: Callable[[Entry], bool]) -> Action | None:
    """Return the next step of the one skill that takes the request, or the reason that none does."""
    trace, task = situation.trace, situation.task
    assert trace is not None
    if situation.files or task.workspace or task.check:
        return Action(reason="a skill that calls tools takes no request with files, a workspace or a check")
    if len(trace.request) > LONGEST_REQUEST:
        return Action(reason=f"a skill that calls tools takes no request of over {LONGEST_REQUEST:,} characters")
    if not (listed := cache.all(library)):
        return Action(reason="no skill that calls tools has been learned yet")
    if not (found := knowing(listed, trace.request, trace.subject)):
        return Action(reason="no skill knows this wording yet")
    # Retiring a skill keeps every other skill from its requests too.
    found = [one for one in found if one.entry.deprecated][:1] or found
    steps = [(one, _step(one, library, situation, trace)) for one in found]
    willing = [(one, step) for one, step in steps if not step.declined or step.finished]
    willing = [(one, step) for one, step in willing if one.entry.subject == willing[0][0].entry.subject]
    one, step = (willing or sorted(steps, key=lambda pair: pair[0].service(library).standing.state != "serving"))[0]
    if any(other.calls != step.calls for _, other in willing):
        step = Action(reason=f"{willing[-1][0].entry.skill.name} fits the request too, and would do otherwise")
    elif not step.declined and not situation.frozen and not _has_written(trace):
        reason = _last_objection(one, library, trace, is_edited)
        step = Action(reason=reason) if reason else step
    name = one.entry.skill.name
    reason = step.reason and (f"{name}: {step.reason}" if step.finished else f"{name} declined, since {step.reason}")
    return step.model_copy(update={"source": name, "reason": reason})


def _step(one: Listed, library: Library, situation: Situation, trace: Trace) -> Action:
    service, name = one.service(library), one.entry.skill.name
    standing, circumstances = service.standing, service.circumstances
    if standing.state == "ready":
        return Action(reason=f"it is ready, and waits for approval (see `evomagentic skills review {name}`)")
    if standing.version is None:
        return Action(reason=f"it is {'a draft' if standing.state == 'draft' else standing.state}: {standing.reason}")
    skill = one.versions[standing.version]
    if (values := read(skill, trace.request)) is None:
        return Action(reason=f"only version {one.entry.version} knows this wording, and it waits for approval")
    if missing := skill.tools.keys() - {tool.name for tool in trace.tools}:
        return Action(reason=f"there is no tool {min(missing)}")
    # The reason is stored with the run, so it quotes no rule or note, which a user may later have forgotten.
    if change := circumstances.change_in(trace, quoting=not situation.recalled):
        return Action(reason=f"it is paused: {change} (see `evomagentic skills review {name}`)")
    if objection := circumstances.objection_to_history(trace):
        return Action(reason=objection)
    is_drawn = zlib.crc32(trace.run_id.encode()) % SPOT_CHECK_ONE_IN == 0 and not _has_written(trace)
    if is_drawn and service.spot_checked and not situation.frozen and situation.mode != "steady":
        return Action(reason=f"spot check: about one request in {SPOT_CHECK_ONE_IN} goes to the agent, to be compared")
    return next_step(skill, values, trace, situation.steps_left, situation.calls_left)


def _has_written(trace: Trace) -> bool:
    return any(call.agent == BY_SKILL and not call.read_only for call in trace.calls)


def _last_objection(one: Listed, library: Library, trace: Trace, is_edited: Callable[[Entry], bool]) -> str | None:
    """Look for what the cache cannot know yet: an edit to the folder, or a run or label that has only been logged."""
    if is_edited(one.entry):
        return "its folder has an edit that is still to be tested"
    unlearned = library.connection.execute(_UNLEARNED, {"namespace": library.namespace}).all()
    if len(unlearned) == _MOST_UNLEARNED:
        return "many runs are still to be compared with it"
    skill = one.versions[one.service(library).standing.version or one.entry.version]
    for run_id, body in unlearned:
        if _may_contradict(skill, library.connection, library.namespace, run_id, body):
            return f"run {run_id} has just been recorded or labelled, and may contradict it"
    return None


def _may_contradict(skill: Skill, connection: Connection, namespace: str, run_id: str, body: dict[str, Any]) -> bool:
    episode, outcome = body.get("episode"), body.get("outcome") or {}
    wrong = outcome.get("good") is False and outcome["source"] not in ("critic", "rating")
    if episode and LEARNER not in episode["learners"]:
        return False
    if not wrong and (not episode or episode["used"]["skill"] or read(skill, episode["task"]) is None):
        return False
    store = Traces(connection, namespace)
    if (trace := store.get(run_id)) is None:
        return False
    if wrong:
        requests = [trace.request, *(message.text for message in trace.history if message.role == "user")]
        return any(read(skill, request) is not None for request in requests)
    return is_learnable(trace := store.whole(trace)) and bool(finding_of(skill, run_of(trace)).against)
