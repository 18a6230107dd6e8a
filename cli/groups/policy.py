"""The `policy` commands."""

import typer

from evomagentic.cli.options import NAMESPACE, POLICY, Flags, with_flags

policy_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, help="See and reset the policy.")


@policy_app.command("show")
@with_flags(POLICY)
def policy_show(flags: Flags) -> int:
    """Show what the policy serves, at what measured error and for what saving, and where it overrides the manager."""
    from evomagentic.cli.policy import show_policy

    return show_policy(flags)


@policy_app.command("reset")
@with_flags(NAMESPACE)
def policy_reset(flags: Flags) -> int:
    """Erase what the policy and auto have learned. This cannot be undone."""
    from evomagentic.cli.policy import reset_policy

    return reset_policy(flags)
