"""`skills review` and `skills approve`."""

from evomagentic.cli.arguments import command_line
from evomagentic.cli.options import Flags
from evomagentic.cli.skills import Session, opened, print_sections
from evomagentic.cli.terminal import cost, count, note, spending, write_json
from evomagentic.core.errors import InputError, OutageError
from evomagentic.skills.approval import approve, awaits_a_person, contradictions
from evomagentic.skills.library import Entry
from evomagentic.skills.review import SkillReview, review_of
from evomagentic.skills.teaching import Teacher


def review_skills(flags: Flags, name: str | None) -> int:
    with opened(flags) as session:
        entries = [session.find(name)] if name else _waiting(session)
        reviews = [review_of(session.library, entry) for entry in _with_rules(session, entries)]
    if session.settings.json_output:
        write_json([review.model_dump(mode="json") for review in reviews])
    elif not reviews:
        note(f"No skill waits for a decision. To see them all: {command_line('skills list', flags)}")
    for review in () if session.settings.json_output else reviews:
        print_sections(_sections(review, flags | ({"subject": review.subject} if review.subject else {})))
    return 0


def _waiting(session: Session) -> list[Entry]:
    return [entry for entry in session.entries() if awaits_a_person(session.library, entry)]


def _with_rules(session: Session, entries: list[Entry]) -> list[Entry]:
    """Have a model write the prompt's rules as checks. The default local model is too weak, and is not asked."""
    settings = session.settings
    library = session.library
    changed = {entry.id for entry in entries if library.changed_run(entry, entry.circumstances(not entry.approved))}
    due = changed | {entry.id for entry in entries if entry.skill.tools and entry.skill.unchecked_rules is None}
    if not due or not (settings.teacher or "model" in settings.model_fields_set):
        return entries
    from evomagentic.backends.models.caller import BudgetMeter
    from evomagentic.graph.builder import provide

    meter = BudgetMeter(settings, {}, 0)
    try:
        teacher = Teacher(session.home, library, provide(None, settings).workshop(meter, note))
        for entry in (entry for entry in entries if entry.id in due and not entry.deprecated):
            teacher.add_rules(entry)
    except OutageError as error:
        note(f"The teacher could not look for rules: {error}", "yellow")
    if meter.spent.calls:
        note(f"The teacher: {cost(meter.spent)}", "dim")
    return [session.library.get(entry.id) or entry for entry in entries]


def _sections(review: SkillReview, flags: Flags) -> dict[str, str]:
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
        "Next": _next(review, flags),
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


def _next(review: SkillReview, flags: Flags) -> str:
    if not review.awaits:
        return ""
    overrule = "".join(f" --overrule {one.run_id}" for one in review.against)
    start = (
        "Edit it, or if the skill is right"
        if review.against
        else "To resume it"
        if review.state == "paused"
        else "To approve it"
    )
    approving = command_line(f"skills approve {review.name} --version {review.version}{overrule}", flags)
    return f"{start}: {approving}\nTo retire it: {command_line(f'skills deprecate {review.name}', flags)}"


def approve_skills(flags: Flags, name: str | None, everything: bool, version: int | None, overrule: list[str]) -> int:
    if bool(name) == everything or (everything and (version or overrule)):
        raise InputError("Give a skill's name, or else --all. --version and --overrule go with a name.")
    with opened(flags) as session:
        library, approved = session.library, []
        for entry in [session.find(name)] if name else [entry for entry in _waiting(session) if entry.skill.tools]:
            if everything and (against := contradictions(library, entry, limit=1)):
                note(f"{entry.skill.name} is not approved, since {against[0]}.", "yellow")
                continue
            entry = approve(library, entry, version, overrule)
            library.connection.commit()
            approved.append(summary := session.summary(entry))
            note(f"{entry.skill.name} is {summary['state']}: {summary['reason']}.")
    if session.settings.json_output:
        write_json(approved if everything else approved[0])
    elif not approved:
        note(f"No skill was approved. To see why: {command_line('skills list', flags)}")
    return 0
