"""`feedback`: mark a run as right or wrong, with a note to learn from."""

from typing import Annotated

from typer import Option

from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.delivery import DRY_RUN, out_of
from evomagentic.cli.ending import say_progress
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import ALL, RunId
from evomagentic.cli.run import Session, recalls_memories
from evomagentic.cli.terminal import named, note, write_json
from evomagentic.core.clipping import storable
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError
from evomagentic.learning.outcomes import conclude, stated


@command("feedback", *ALL)
def give_feedback(
    cli: Invocation,
    run_id: RunId,
    good: Annotated[bool, Option("--good", help="Its answer was right.")] = False,
    bad: Annotated[bool, Option("--bad", help="Its answer was wrong.")] = False,
    text: Annotated[str, Option("--note", metavar="TEXT", help="What the team should know for related tasks.")] = "",
    answer: Annotated[str | None, Option(metavar="TEXT", help="The right answer.")] = None,
    redo: Annotated[bool, Option("--redo", help="With --bad and --note: run it again with the note.")] = False,
) -> int:
    if good == bad:
        raise InputError("Give either --good or --bad.")
    text = text.strip()
    if redo and not (bad and text):
        raise InputError("--redo goes with --bad and a --note that says what to do differently.")
    run = cli.find_run(run_id)
    if redo and "flags" not in run.options:
        raise InputError(f"The run {named(run)} was not started by this command, which lacks its tools to redo it.")
    record_verdict(cli, run, good, text, answer)
    if redo:
        session = Session(cli.inheriting(run), out_of(run), None, run.options.get("expect"), DRY_RUN in run.options)
        return session.start(*session.corrected(run, text))
    if text and not recalls_memories(cli.settings):
        note("Runs recall notes with --learn memory.", "dim")
    if cli.json:
        from evomagentic.cli.groups.memory import memories_from

        write_json({"run_id": run.id, "correct": good, "memories": memories_from(cli, run)})
    say_progress(cli, run, run_name=run_id)
    return 0


def record_verdict(cli: Invocation, run: StoredRun, good: bool, text: str, answer: str | None = None) -> None:
    """Store a run's outcome, and say whose later requests will get the note `text`."""
    answer = storable(answer or "").strip() or None
    conclude(cli.home, run, Outcome(good=good, source="feedback", answer=answer, note=stated(text, "note")))
    note(f"The run {named(run)} now counts as {'right' if good else 'wrong'}.")
    if not text:
        return
    if run.subject is None:
        readers = "Your note is kept for your own tasks like it. An app's users do not get it."
    elif run.subject.startswith("run="):
        readers = "The run has no subject, user or thread, so no later request gets your note yet."
    else:
        readers = f"Only {run.subject}'s later requests of this kind get your note."
    place = {"subject": None, "namespace": None if run.namespace == "default" else run.namespace}
    note(f"{readers} To make it a rule for everyone, as you wrote it:")
    note(f"  {cli.suggest(f'memory approve {run.id}', **place)}")
    if run.subject:
        note(f"To see it reworded and tested first: {cli.suggest('memory review', **place)}", "dim")
