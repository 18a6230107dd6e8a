"""`memory review`, `memory approve` and `memory reject`: turn notes and recurring failures into rules."""

from typing import Annotated

from typer import Argument, Option

from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import NAMESPACE
from evomagentic.cli.terminal import note, show, warn, write, write_json
from evomagentic.core.clipping import count, one_line
from evomagentic.learning.rules import ProposedRule, approve_rule, reject_rule, review_rules
from evomagentic.memory.rules import standing_rules
from evomagentic.skills.approval import paused_by_rule

_NOTES_SHOWN = 3
ProposalId = Annotated[str, Argument(metavar="ID", help="The id of a proposal, of a note, or of a note's run.")]


@command("memory review", "model", "base_url", "teacher", *NAMESPACE)
def review(cli: Invocation) -> None:
    settings = cli.settings
    # The default model is not used: it is a large download, and seldom the one that the app runs on.
    model = settings.model if "model" in settings.model_fields_set else None
    found = review_rules(model=model, settings=settings, say=note)
    if cli.json:
        write_json(found)
        return
    for proposal in found.proposed:
        _show_proposal(proposal)
    if found.proposed:
        note(f"Approve one with: {cli.suggest('memory approve ID')}. Add --text to reword it.")
    else:
        note("No proposed rule waits for review. They come from `feedback --note`, and from failures that recur.")
    if found.in_force:
        show("\nRules in force", "bold")
    for rule in found.in_force:
        show(f"{rule.id}  {rule.text}")
        show(f"  Confirmed runs under it: {rule.good} good, {rule.bad} bad.")
        for flag in rule.flags:
            show(f"  {flag}", "yellow")


def _show_proposal(proposal: ProposedRule) -> None:
    show(f"{proposal.id}  {proposal.text}", "bold")
    worded = "The teacher worded it" if proposal.by_teacher else "It is a note, word for word,"
    show(f"  {worded} from {count(len(proposal.runs), 'run')}, such as {proposal.runs[0]}.")
    for text in [text for text in proposal.notes if text != proposal.text][:_NOTES_SHOWN]:
        show(f"  Note: {one_line(text, 300)}")
    if proposal.failures or proposal.good_runs:
        changed = f" ({', '.join(proposal.changes)})" if proposal.changes else ""
        show(
            f"  {'It' if proposal.tested else 'So far it'} fixes {proposal.fixes} of "
            f"{count(proposal.failures, 'failure')}, and changes {len(proposal.changes)} of "
            f"{count(proposal.good_runs, 'good run')}{changed}."
        )
    elif proposal.tested:
        show("  It could not be tested: none of its runs can be replayed, or the model gave no reply.", "yellow")
    if not proposal.tested:
        show("  Its test is not done. Your app does it after later runs, or add --model with your agent's.", "yellow")
    if proposal.customers_words:
        show(f"  Only one customer's conversation has these words: {', '.join(proposal.customers_words)}.", "yellow")
    if proposal.contradicts:
        show(f"  It contradicts {', '.join(proposal.contradicts)}. Approve it with --replaces, or not.", "yellow")
    show(f"  Approving it pauses {', '.join(proposal.pauses) or 'no skill'}.\n")


@command("memory approve", *NAMESPACE)
def approve(
    cli: Invocation,
    name: ProposalId,
    text: Annotated[str | None, Option(metavar="RULE", help="Your own wording.")] = None,
    replaces: Annotated[list[str] | None, Option(metavar="ID", help="A rule that no longer holds.")] = None,
) -> None:
    namespace = cli.settings.namespace
    with cli.home.engine.connect() as connection:
        paused = paused_by_rule(connection, namespace, None)
    made = approve_rule(cli.resolve_last(name), text=text, replaces=replaces or [], settings=cli.settings)
    with cli.home.engine.connect() as connection:
        wording = next(rule.text for rule in standing_rules(connection, namespace, None) if rule.id == made)
    write_json({"id": made, "text": wording, "paused": paused}) if cli.json else write(made)
    note(f"Every request now gets this rule: {wording}")
    if paused:
        warn(f"It pauses {', '.join(paused)}. See: {cli.suggest('skills review')}")
    note(f"To take it back: {cli.suggest(f'memory forget {made}')}", "dim")


@command("memory reject", *NAMESPACE)
def reject(cli: Invocation, name: ProposalId) -> None:
    reject_rule(cli.resolve_last(name), settings=cli.settings)
    write_json({"rejected": name}) if cli.json else note("Rejected. Its notes stay with their subjects.")
