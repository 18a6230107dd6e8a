"""Say in one line how far a request is from being done by a skill, and what the user can do about it."""

import re
from collections.abc import Sequence
from typing import Any

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.backends.storage.tables import skill_uses
from evomagentic.backends.storage.traces import Traces
from evomagentic.core.clipping import one_line
from evomagentic.core.learner import Store
from evomagentic.core.words import word_overlap
from evomagentic.skills.examples import Examples, outside_help, programs_of
from evomagentic.skills.library import Entry, Library, Standing
from evomagentic.skills.records import NOT_PICKED
from evomagentic.skills.trials import CONFIRMED_NEEDED as NEEDED

_ALIKE, _LATEST = 0.5, 50


def progress(home: Home, store: Store, run: StoredRun, confirm: str, save: str, trust: bool) -> str:
    """The line to print after a run, or "". `confirm` and `save` are the commands to suggest."""
    library = Library(store.connection, store.namespace, trust)
    event = Log(home.engine, store.namespace).standing(run.id)
    trace = Traces(store.connection, store.namespace).get(run.id)
    if not (event and event.episode and trace) or run.status != "done":
        return ""
    verdict = event.outcome.good if event.outcome and event.outcome.confirmed else None
    to_confirm = f" If this one is right: {confirm}" if verdict is None else ""
    uses = library.uses.where(skill_uses.c.run_id == run.id)
    tried = [(use, entry) for use in uses if (entry := library.get(use.skill))]
    if run.result.used.skill:
        answered = next((entry for use, entry in tried if use.kind == "answered"), None)
        return _of_the_skill(answered, library.standing(answered), verdict, to_confirm) if answered else ""
    if verdict is False:
        return ""
    if run.task.workspace or run.task.check:
        return "No skill comes from a run with a workspace or a check."
    if helper := outside_help(event.episode, trace):
        for entry in filter(None, map(library.get, library.trials.skills_tried_on([run.id]))):
            name, standing = entry.skill.name, library.standing(entry)
            if standing.state in ("ready", "paused"):
                review = f"See `evomagentic skills review {name}`."
                return f"The skill {name} is {standing.state}: {standing.reason}. {review}"
        if all(call.built_in for call in trace.calls):
            return f"No skill comes from a run that used {helper}."
        return f"A skill that calls your tools needs {NEEDED} confirmed runs of a request, and approval.{to_confirm}"
    has_program = bool(programs_of(event.episode, trace))
    if trace.files and not has_program:
        return f"No program wrote its files. To have the model write one and keep it: {save}"
    if own := next((entry for use, entry in tried if entry.by_person and trace.files and use.text != NOT_PICKED), None):
        teach = "To teach it" if verdict else "If this is right, teach it"
        return f"{teach} to {own.skill.name}: {save.replace('NAME', own.skill.name)}"
    if declined := next((entry for use, entry in tried if use.text != NOT_PICKED and trace.files), None):
        return f"A confirmed run like this teaches {declined.skill.name} to take such input too.{to_confirm}"
    if trace.history:
        return f"To keep this as a skill: {save}" if trace.files else ""
    types = library.types([event.episode.typing.id or ""])
    done = _confirmed([row.body for row in Examples(store, home).bodies(types, _LATEST) if not row.hit], run.task.text)
    now = f" To make one now: {save}" if has_program and run.task.files else ""
    if done >= NEEDED:
        return f"{done} runs like this are confirmed, so a skill is tried when it next comes up.{now}"
    then = now.replace(" To", "; or, to", 1) if to_confirm else now
    return f"Towards a skill: {done} of {NEEDED} confirmed runs.{to_confirm}{then}"


def _of_the_skill(entry: Entry, standing: Standing, verdict: bool | None, to_confirm: str) -> str:
    """The line for a run that this skill answered."""
    if standing.state != "serving":
        return f"The skill {entry.skill.name} is {standing.state}: {standing.reason}."
    if standing.trusted or entry.skill.tools:
        return f"The skill {entry.skill.name} is trusted, and needs no model." if verdict and standing.trusted else ""
    return f"The skill {entry.skill.name} {standing.reason.removeprefix('it ').replace(', with', ':')}.{to_confirm}"


def why_no_skills(home: Home, store: Store) -> str:
    """Say which request is nearest to becoming a skill, for a home that has none."""
    bodies = [row.body for row in Examples(store, home).bodies(None, _LATEST) if row.body.get("confirmed")]
    nearest = max(((_confirmed(bodies, body["task"]), body["task"]) for body in bodies), default=(0, ""))
    if not nearest[0]:
        return f"A skill is learned from {NEEDED} confirmed runs of a request, and none is confirmed yet."
    request = f'"{one_line(nearest[1], 60)}"'
    if nearest[0] < NEEDED:
        return f"The nearest is {request}, with {nearest[0]} of {NEEDED} confirmed runs."
    return f"{request} has {nearest[0]} confirmed runs. A skill is tried when it next comes up, and that run says how."


def _confirmed(bodies: Sequence[dict[str, Any]], text: str) -> int:
    """Count the confirmed examples that are worded much like the text. A type of task would be too broad."""
    words = re.sub(r"\d+", "", text)
    right = (body for body in bodies if body.get("confirmed") and body.get("answer"))
    return sum(word_overlap(words, re.sub(r"\d+", "", body["task"])) >= _ALIKE for body in right)
