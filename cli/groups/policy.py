"""`policy show` and `policy reset`."""

from collections.abc import Iterator

from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import NAMESPACE
from evomagentic.cli.terminal import note, out, show, show_sections, table, write_json
from evomagentic.core.clipping import count, one_line
from evomagentic.learning.learners import catch_up, policy_of
from evomagentic.policy.overview import CheapOverview, DecisionOverview, Overview, Saving, TypeOverview, overview, reset
from evomagentic.policy.trained_decisions import FEWEST_RUNS, percent

_MOST_TYPES = 30
_NO_DECISION = f"No {FEWEST_RUNS} runs under the same instructions have answers that come from a closed set."


@command("policy show", "policy_rule", *NAMESPACE)
def show_policy(cli: Invocation) -> None:
    home, settings = cli.home, cli.settings
    catch_up(home, settings, settings.namespace)
    found = overview(home, policy_of(home, settings), settings, lambda text: note(text, "dim"))
    if cli.json:
        write_json(found)
        return
    paragraphs = [*map(_decision, found.decisions), *map(_cheap, found.cheap_model)]
    for title, *lines in paragraphs or [["No trained decision", _NO_DECISION]]:
        show_sections([(title, "\n".join(filter(None, lines)))])
    if found.types or not paragraphs:
        _show_routing(found, cli.place)


def _decision(one: DecisionOverview) -> list[str]:
    such_as = f" Its commonest answers: {', '.join(one_line(answer, 60) for answer in one.commonest)}."
    lines = [
        f"A trained decision among {count(one.answers, 'answer')}",
        f"It has learned from {count(one.runs, 'different request')}.{such_as if one.commonest else ''}",
        one.obstacle,
    ]
    for budget in (budget for budget in one.budgets if not one.obstacle):
        at = f"At max_error {percent(budget.max_error)} it"
        if budget.threshold is not None:
            lines.append(
                f"{at} {'takes' if budget.max_error == one.max_error else 'would take'} {budget.taken / budget.of:.0%} "
                f"of requests. Of {budget.of:,} later ones it took {budget.taken:,}, and differed from the agent in "
                f"{budget.wrong:,}. So its error is at most {budget.bound:.1%} of requests, with 95% confidence."
            )
        else:
            lines.append(f"{at} would take none" + (f", for {budget.needs:,} more runs." if budget.needs else " yet."))
    if one.checks:
        lines.append(
            f"Since then it has differed from the model in {one.failed_checks:,} of {count(one.checks, 'check')}."
        )
    if one.max_error is None:
        lines.append("It is off. Turn it on with Settings(max_error=0.02), --max-error or EVOMAGENTIC_MAX_ERROR.")
    return [*lines, _saved("answered", one.served, tokens=True)]


def _cheap(one: CheapOverview) -> list[str]:
    plan = (
        f"It gets {one.share:.0%} of requests. Going by {count(one.outcomes, 'outcome')}, that costs "
        f"{100 * one.loss:.1f} points of success, or {100 * one.bound:.1f} with the margin for doubt. "
        f"The budget is {100 * one.max_error:.1f}."
    )
    finished = f"The main model had to finish {one.taken_over:,} of them." if one.taken_over else ""
    return [
        f"The cheap model, {one.model}",
        one.obstacle() or plan,
        _saved("taken", one.served, tokens=False),
        finished,
    ]


def _saved(verb: str, served: Saving, tokens: bool) -> str:
    amounts = [f"{served.tokens:,} tokens"] if tokens and served.tokens else []
    amounts += [f"${served.cost_usd:,.2f}"] if served.cost_usd else []
    saved = f", which saved about {' and '.join(amounts)}" if amounts else ""
    return f"It has {verb} {count(served.requests, 'request')}{saved}." if served.requests else ""


def _show_routing(found: Overview, where: str) -> None:
    about = f"{count(found.parameters, 'parameter')}, {count(found.updates, 'update')}, baseline {found.baseline:.3f}"
    show(f"Routing within the team, by the {found.rule} rule: {about}", "bold cyan")
    if not found.types:
        note(f"It has made no decision in {where}.")
    for one in found.types[:_MOST_TYPES]:
        share = f"overrides {one.overrides} of {count(one.decisions, 'decision')}" if one.decisions else "no decisions"
        relied_on = f"; auto relies on {one.learners}" if one.learners else ""
        show(f"\nType {one.type}: {share}{relied_on}", "bold")
        if one.actions:
            figures = ("Times", "As trials", "Confirmed right")
            out.print(table(("Manager's pick", "Given to"), figures, _action_rows(one)))
    if len(found.types) > _MOST_TYPES:
        note(f"\nThe other {count(len(found.types) - _MOST_TYPES, 'type')} are in --json.")


def _action_rows(one: TypeOverview) -> Iterator[tuple[object, ...]]:
    for action in one.actions:
        chosen = "(followed)" if action.chosen == action.proposed else action.chosen
        right = f"{action.right} of {action.confirmed}" if action.confirmed else "-"
        yield action.proposed, chosen, action.decisions, action.trials, right


@command("policy reset", *NAMESPACE)
def reset_policy(cli: Invocation) -> None:
    home, settings = cli.home, cli.settings
    catch_up(home, settings, settings.namespace)
    updates = reset(home, policy_of(home, settings), settings.namespace)
    if cli.json:
        write_json({"updates_removed": updates})
    note(f"The policy of the namespace {settings.namespace} starts afresh, without its {count(updates, 'update')}.")
