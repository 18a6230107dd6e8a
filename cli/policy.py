"""`policy show` and `policy reset`."""

from rich.table import Table

from evomagentic.backends.storage.home import Home
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import count, note, out, plain, write_json
from evomagentic.learning.learners import catch_up, policy_of
from evomagentic.policy.overview import TypeOverview, overview, reset

_MOST_TYPES = 30


def show_policy(flags: Flags) -> int:
    settings = settings_from(flags)
    home = Home.of(settings)
    catch_up(home, settings, settings.namespace)
    found = overview(home, policy_of(home, settings), settings)
    if settings.json_output:
        write_json(found.model_dump(mode="json", by_alias=True))
        return 0
    about = f"{count(found.parameters, 'parameter')}, {count(found.updates, 'update')}, baseline {found.baseline:.3f}"
    out.print(plain(f"The {found.rule} rule: {about}", "bold cyan"), soft_wrap=True)
    if not found.types:
        note(f"It has made no decision in the namespace {settings.namespace} of {home.database.name}.")
    for one in found.types[:_MOST_TYPES]:
        share = f"overrides {one.overrides} of {count(one.decisions, 'decision')}" if one.decisions else "no decisions"
        relied_on = f"; auto relies on {one.learners}" if one.learners else ""
        out.print(plain(f"\nType {one.type}: {share}{relied_on}", "bold"), soft_wrap=True)
        if one.actions:
            out.print(_actions(one))
    if len(found.types) > _MOST_TYPES:
        note(f"\nThe other {count(len(found.types) - _MOST_TYPES, 'type')} are in --json.")
    return 0


def _actions(one: TypeOverview) -> Table:
    table = Table("Manager's pick", "Given to", box=None, pad_edge=False)
    for column in ("Times", "As trials", "Confirmed right"):
        table.add_column(column, justify="right")
    for action in one.actions:
        chosen = "(followed)" if action.chosen == action.proposed else action.chosen
        right = f"{action.right} of {action.confirmed}" if action.confirmed else "-"
        table.add_row(plain(action.proposed), plain(chosen), str(action.decisions), str(action.trials), right)
    return table


def reset_policy(flags: Flags) -> int:
    settings = settings_from(flags)
    home = Home.of(settings)
    catch_up(home, settings, settings.namespace)
    updates = reset(home, policy_of(home, settings), settings.namespace)
    if settings.json_output:
        write_json({"updates_removed": updates})
    note(f"The policy of the namespace {settings.namespace} starts afresh, without its {count(updates, 'update')}.")
    return 0
