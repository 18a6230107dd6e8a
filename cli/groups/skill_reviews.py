"""`skills review` and `skills approve`."""

from typing import Annotated

from typer import Argument, Option

from evomagentic.cli.groups.skills import summarize, visible_skills
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE
from evomagentic.cli.terminal import cost, note, show_sections, spending, warn, write_json
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import count
from evomagentic.core.errors import InputError, OutageError
from evomagentic.learning.approving import opened_library
from evomagentic.skills.approval import approve, awaits_a_person, contradictions, find
from evomagentic.skills.library import Entry, Library
from evomagentic.skills.review import SkillReview, review_of
from evomagentic.skills.teaching import Teacher


@command("skills review", *STORE, "teacher", "model", "base_url")
def review_skills(
    cli: Invocation, name: Annotated[str | None, Argument(help="Default: all that wait for a decision.")] = None
) -> None:
    with opened_library(cli.settings, note) as library:
        entries = [find(library, name, cli.settings.subject)] if name else _waiting(cli, library)
        reviews = [review_of(library, entry) for entry in _with_rules(cli, library, entries)]
    if cli.json:
        write_json(reviews)
    elif reviews:
        show_sections(section for review in reviews for section in _sections(cli, review).items())
    else:
        note(f"No skill waits for a decision. To see them all: {cli.suggest('skills list')}")


def _waiting(cli: Invocation, library: Library) -> list[Entry]:
    return [entry for entry in visible_skills(cli, library) if awaits_a_person(library, entry)]


def _with_rules(cli: Invocation, library: Library, entries: list[Entry]) -> list[Entry]:
    """Have a named model add the prompt's rules to each skill as checks. The default local one is too weak for that."""
    settings = cli.settings
    changed = {entry.id for entry in entries if library.changed_run(entry, entry.circumstances(not entry.approved))}
    due = changed | {entry.id for entry in entries if entry.skill.tools and entry.skill.unchecked_rules is None}
    if not due or not (settings.teacher or "model" in settings.model_fields_set):
        return entries
    from evomagentic.graph.builder import provide

    meter = BudgetMeter(settings)
    try:
        teacher = Teacher(cli.home, library, provide(None, settings).workshop(meter, note))
        for entry in (entry for entry in entries if entry.id in due and not entry.deprecated):
            teacher.add_rules(entry)
    except OutageError as error:
        warn(f"The teacher could not look for rules: {error}")
    if meter.spent.calls:
        note(f"The teacher: {cost(meter.spent)}", "dim")
    return [library.get(entry.id) or entry for entry in entries]


def _sections(cli: Invocation, review: SkillReview) -> dict[str, str]:
    owner = f", for {review.subject}" if review.subject else ""
    writes = [name for name, writes in review.tools.items() if writes]
    effect = f" It writes with {', '.join(writes)}." if writes else " It only looks things up." if review.tools else ""
    about = f"{review.description}{effect}\n{review.reason[:1].upper()}{review.reason[1:]}."
    against = (f"{one.reason}" + (f'\n  "{one.request}"' if one.request else "") for one in review.against)
    constants = (f"{value}: {source or 'no source was found'}" for value, source in review.constants.items())
    return {
        f"Skill {review.name}{owner}, version {review.version}: {review.state}": about,
        "Runs against it": "\n".join(against),
        "What the model is told has changed": review.told,
        "Requests that it takes": "\n".join(review.wordings),
        "It also takes them": "\n".join(review.also_under),
        "What may differ in the instructions": "\n".join(review.varying),
        f"Changes since version {review.approved}, which is approved": review.changes,
        "Code": review.code.strip(),
        "Record": _record(review) if review.tools else "",
        "Constants": "\n".join(constants),
        "Fields that it never reads": ", ".join(review.unread_fields),
        "Rules in the prompt and the tools' descriptions": _rules(review) if review.tools else "",
        "Next": _next_steps(cli, review) if review.awaits else "",
    }


def _record(review: SkillReview) -> str:
    trials = review.matched + review.differed
    record = "It has not yet been compared with the agent on a run that it was not made from."
    if review.error_bound is not None:
        record = (
            f"On runs that it was not made from, it matched the agent in {review.matched:,} of {trials:,}. With 95% "
            f"confidence, it differs on at most {review.error_bound:.1%} of the requests that it takes."
        )
    saved = review.would_save
    spared = spending(saved.calls, saved.tokens, saved.cost_usd) if saved.tokens else count(saved.calls, "call")
    sparing = f", and spared the model {spared}" if saved.calls else ""
    taken = f"Of the latest {count(review.requests, 'request')} in its wordings, it would have handled "
    unguarded = "\nIts code has no checks, since its runs are not in this home." * ("require(" not in review.code)
    return f"{record}\n{taken}{review.reproduced:,}{sparing}.{unguarded}"


def _rules(review: SkillReview) -> str:
    if review.unchecked_rules is None and not review.rules:
        return (
            "Nobody has looked for them. Check the code against your prompt, or give --teacher to have a model do it."
        )
    fired = {True: "checked, and seen to stop a request", False: "checked, but never seen to stop a request"}
    lines = [f'"{rule}": {fired[seen]}' for rule, seen in review.rules.items()]
    lines += [f'"{rule}": NOT CHECKED' for rule in review.unchecked_rules or ()]
    return "\n".join(lines) or "The teacher found none that bears on it."


def _next_steps(cli: Invocation, review: SkillReview) -> str:
    overrule = "".join(f" --overrule {one.run_id}" for one in review.against)
    subject = review.subject or cli.flags.get("subject")
    approving = cli.suggest(f"skills approve {review.name} --version {review.version}{overrule}", subject=subject)
    retiring = cli.suggest(f"skills deprecate {review.name}", subject=subject)
    purpose = "To resume it" if review.state == "paused" else "To approve it"
    purpose = "Edit it, or if the skill is right" if review.against else purpose
    return f"{purpose}: {approving}\nTo retire it: {retiring}"


@command("skills approve", *STORE)
def approve_skills(
    cli: Invocation,
    name: Annotated[str | None, Argument(help="A skill's name.")] = None,
    everything: Annotated[bool, Option("--all", help="Every skill that waits, unless a run contradicts it.")] = False,
    version: Annotated[int | None, Option(min=1, metavar="N", help="Only if it is still at this version.")] = None,
    overrule: Annotated[
        list[str] | None, Option(metavar="RUN", help="The skill is right, and this run is not.")
    ] = None,
) -> None:
    if bool(name) == everything or (everything and (version or overrule)):
        raise InputError("Give a skill's name, or else --all. --version and --overrule go with a name.")
    approved = []
    with opened_library(cli.settings, note) as library:
        if name:
            entries = [find(library, name, cli.settings.subject)]
        else:
            entries = [entry for entry in _waiting(cli, library) if entry.skill.tools]
        for entry in entries:
            if everything and (against := contradictions(library, entry, limit=1)):
                warn(f"{entry.skill.name} is not approved, since {against[0]}.")
                continue
            entry = approve(library, entry, version, overrule or [])
            library.connection.commit()
            approved.append(summary := summarize(cli, library, entry))
            note(f"{entry.skill.name} is {summary['state']}: {summary['reason']}.")
    if cli.json:
        write_json(approved if everything else approved[0])
    elif not approved:
        note(f"No skill was approved. To see why: {cli.suggest('skills list')}")
