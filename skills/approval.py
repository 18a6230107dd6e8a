"""What a person decides about a skill: to approve it, to go back to another version, or to overrule a run."""

from collections.abc import Sequence

from sqlalchemy import Connection

from evomagentic.core.errors import InputError
from evomagentic.skills.circumstances import FIRST_TURN, Circumstances, Prompt, prompts_of
from evomagentic.skills.library import CALLS_TOOLS, Entry, Library
from evomagentic.skills.replay_tests import ReplayTests
from evomagentic.skills.trials import Contradiction


def find(library: Library, name: str, subject: str | None) -> Entry:
    """Find a skill by name or id: the subject's own, or a shared one, or with no subject the only one so named."""
    named = [entry for entry in library.open_to(subject) if name in (entry.skill.name, entry.id)]
    others = [] if named or subject else [e for e in library.where(CALLS_TOOLS) if name in (e.skill.name, e.id)]
    if len(others) > 1:
        raise InputError(
            f"Several subjects have a skill {name!r}, such as {others[0].subject}. Name one with --subject."
        )
    if not (named or others):
        raise InputError(
            f"There is no skill {name!r}. See `evomagentic skills list`, and check --namespace and --subject."
        )
    return (named or others)[0]


def awaits_a_person(library: Library, entry: Entry) -> bool:
    """Whether the skill is ready or paused, or has a version, a prompt or earlier turns that wait for approval."""
    standing, tested, allowed = library.standing(entry), entry.tested_under, entry.circumstances(library.trust)
    if standing.state != "serving" or not tested:
        return standing.state in ("ready", "paused")
    proven = any(tested.covers(trace) and not allowed.covers(trace) for trace in library.latest_runs(entry))
    return proven or standing.version != entry.version or not {*tested.earlier} <= {*allowed.earlier, FIRST_TURN}


def approve(library: Library, entry: Entry, version: int | None = None, overrule: Sequence[str] = ()) -> Entry:
    """Let a skill's current version serve, under today's instructions and tools. The caller commits.

    Raises InputError if it is not ready, or if a run contradicts it and is not among those to `overrule`.
    """
    name = entry.skill.name
    if entry.deprecated:
        raise InputError(f"{name} is retired. Bring it back with `evomagentic skills deprecate {name} --undo`.")
    if version not in (None, entry.version):
        raise InputError(f"{name} is at version {entry.version}, not {version}. Review it again.")
    tests, against = ReplayTests(library), contradictions(library, entry)
    for prefix in overrule:
        if not prefix or not any(one.run_id.startswith(prefix) for one in against):
            raise InputError(
                f"No run {prefix!r} contradicts {name}. `evomagentic skills review {name}` lists those that do."
            )
    if standing := [one for one in against if not one.run_id.startswith(tuple(overrule))]:
        raise InputError(
            f"{name} cannot be approved, since {standing[0]}. Edit it to decline or reproduce that run. "
            f"If the skill is right and the run is not, add --overrule {standing[0].run_id}."
        )
    if not entry.skill.tools:
        return library.use_version(entry.id, entry.version) if library.standing(entry).state == "paused" else entry
    for one in against:
        tests.evidence.overrule(one.run_id)
    if (state := library.standing_by_its_runs(entry)).state == "draft":
        raise InputError(f"{name} is a draft: {state.reason}.")
    tests.move_approval(entry)
    library.set(entry.id, approved_under=_to_approve(library, entry))
    return library.get(entry.id) or entry


def contradictions(library: Library, entry: Entry, limit: int = 1000) -> list[Contradiction]:
    """The runs that contradict the skill's current version."""
    if entry.skill.tools:
        return library.trials.against(entry.id, limit=limit)
    return [Contradiction(use.run_id, "wrong") for use in library.uses.marked_wrong(entry.id, entry.since_use, limit)]


def _to_approve(library: Library, entry: Entry) -> Circumstances:
    """What an approval covers: the prompts already tested or approved, and the latest run's if it is new."""
    known = entry.circumstances(trust=True)
    if not (latest := library.latest_runs(entry)):
        return known if known.prompts else Circumstances(prompts=(Prompt(complete=False, any_instructions=True),))
    changed = library.changed_run(entry, known) if known.prompts else latest[0]
    if changed is None:
        return known
    prompts = prompts_of(latest[::-1], known.patterns)[::-1]
    return known | Circumstances(prompts=(prompts[latest.index(changed)],))


def restore(library: Library, entry: Entry, version: int) -> Entry:
    """Go back to an earlier version. Raises InputError if a run since then contradicts it."""
    if not entry.skill.tools:
        return library.use_version(entry.id, version)
    tests, skill = ReplayTests(library), library.version(entry, version)
    found = tests.findings(skill, rows := tests.tests(entry.subject, skill, entry))
    if against := next((Contradiction(run_id, one.against) for run_id, one in found.items() if one.against), None):
        raise InputError(f"Version {version} of {skill.name} does not pass its tests now: {against}.")
    library.use_version(entry.id, version)
    restored = tests.changed(entry, rows, found)
    if restored.approved != version:  # The person has asked that the later version should not serve.
        library.set(entry.id, approved=None)
    return library.get(entry.id) or restored


def paused_by_rule(connection: Connection, namespace: str, subject: str | None = None) -> list[str]:
    """The names of the approved skills that a new rule would pause, for one subject or with None for all.

    Any change to what the model is told pauses every skill that calls tools, whatever the rule says.
    """
    library = Library(connection, namespace)
    entries = library.open_to(subject, CALLS_TOOLS) if subject else library.where(CALLS_TOOLS)
    return [entry.skill.name for entry in entries if library.is_serving(entry)]
