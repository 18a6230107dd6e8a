"""`memory review`, `memory approve` and `memory reject`."""

from evomagentic.backends.storage.home import Home
from evomagentic.cli.arguments import LAST, command_line, find_run
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import count, note, out, plain, write, write_json
from evomagentic.core.clipping import one_line
from evomagentic.core.settings import Settings
from evomagentic.learning.rules import ProposedRule, approve_rule, reject_rule, review_rules
from evomagentic.memory.rules import standing_rules
from evomagentic.skills.approval import paused_by_rule

_NOTES_SHOWN = 3


def review(flags: Flags) -> int:
    settings = settings_from(flags)
    # The default model is a large download, and is seldom the app's.
    model = settings.model if "model" in settings.model_fields_set else None
    found = review_rules(model=model, settings=settings, say=note)
    if settings.json_output:
        write_json(found.model_dump())
        return 0
    for proposal in found.proposed:
        _show(proposal)
    if found.proposed:
        note(f"Approve one with: {command_line('memory approve ID', flags)}. Add --text to reword it.")
    else:
        note("No proposed rule waits for review. They come from `feedback --note`, and from failures that recur.")
    if found.in_force:
        out.print("\nRules in force", style="bold")
    for rule in found.in_force:
        _line(f"{rule.id}  {rule.text}")
        _line(f"  Confirmed runs under it: {rule.good} good, {rule.bad} bad.")
        for flag in rule.flags:
            _line(f"  {flag}", "yellow")
    return 0


def _show(proposal: ProposedRule) -> None:
    _line(f"{proposal.id}  {proposal.text}", "bold")
    worded = "The teacher worded it" if proposal.by_teacher else "It is a note, word for word,"
    _line(f"  {worded} from {count(len(proposal.runs), 'run')}, such as {proposal.runs[0]}.")
    for text in [text for text in proposal.notes if text != proposal.text][:_NOTES_SHOWN]:
        _line(f"  Note: {one_line(text, 300)}")
    if proposal.failures or proposal.good_runs:
        changed = f" ({', '.join(proposal.changes)})" if proposal.changes else ""
        _line(
            f"  {'It' if proposal.tested else 'So far it'} fixes {proposal.fixes} of "
            f"{count(proposal.failures, 'failure')}, and changes {len(proposal.changes)} of "
            f"{count(proposal.good_runs, 'good run')}{changed}."
        )
    elif proposal.tested:
        _line("  It could not be tested: none of its runs can be replayed, or the model gave no reply.", "yellow")
    if not proposal.tested:
        _line("  Its test is not done. Your app does it after later runs, or add --model with your agent's.", "yellow")
    if proposal.customers_words:
        _line(f"  Only one customer's conversation has these words: {', '.join(proposal.customers_words)}.", "yellow")
    if proposal.contradicts:
        _line(f"  It contradicts {', '.join(proposal.contradicts)}. Approve it with --replaces, or not.", "yellow")
    _line(f"  Approving it pauses {', '.join(proposal.pauses) or 'no skill'}.\n")


def _line(text: str, style: str = "") -> None:
    out.print(plain(text, style), soft_wrap=True)


def approve(flags: Flags, name: str, text: str | None, replaces: list[str]) -> int:
    home = Home.of(settings := settings_from(flags))
    with home.engine.connect() as connection:
        paused = paused_by_rule(connection, settings.namespace, None)
    made = approve_rule(_named(name, settings, flags), text=text, replaces=replaces, settings=settings)
    with home.engine.connect() as connection:
        wording = next(rule.text for rule in standing_rules(connection, settings.namespace, None) if rule.id == made)
    write_json({"id": made, "text": wording, "paused": paused}) if settings.json_output else write(made)
    note(f"Every request now gets this rule: {wording}")
    if paused:
        note(f"It pauses {', '.join(paused)}. See: {command_line('skills review', flags)}", "yellow")
    note(f"To take it back: {command_line(f'memory forget {made}', flags)}", "dim")
    return 0


def reject(flags: Flags, name: str) -> int:
    reject_rule(_named(name, settings := settings_from(flags), flags), settings=settings)
    write_json({"rejected": name}) if settings.json_output else note("Rejected. Its notes stay with their subjects.")
    return 0


def _named(name: str, settings: Settings, flags: Flags) -> str:
    return find_run(Home.of(settings), settings, flags, name).id if name.lower() == LAST else name
