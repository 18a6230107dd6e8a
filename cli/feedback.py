"""`feedback`."""

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.arguments import command_line, find_run, named
from evomagentic.cli.ending import say_progress
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import note, write_json
from evomagentic.core.clipping import storable
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError
from evomagentic.learning.outcomes import conclude, stated


def record_verdict(
    home: Home, run: StoredRun, good: bool, answer: str | None, text: str, flags: Flags | None = None
) -> None:
    answer = storable(answer or "").strip() or None
    conclude(home, run, Outcome(good=good, source="feedback", answer=answer, note=stated(text, "note")))
    note(f"The run {named(run)} now counts as {'right' if good else 'wrong'}.")
    if text.strip():
        place = {**(flags or {}), "subject": None, "namespace": run.namespace != "default" and run.namespace}
        note(f"{_readers(run.subject)} To make it a rule for everyone, as you wrote it:")
        note(f"  {command_line(f'memory approve {run.id}', place)}")
        if run.subject:
            note(f"To see it reworded and tested first: {command_line('memory review', place)}", "dim")


def _readers(subject: str | None) -> str:
    if subject is None:
        return "Your note is kept for your own tasks like it. An app's users do not get it."
    if subject.startswith("run="):
        return "The run has no subject, user or thread, so no later request gets your note yet."
    return f"Only {subject}'s later requests of this kind get your note."


def give_feedback(flags: Flags, run_id: str, good: bool, bad: bool, answer: str | None, text: str, redo: bool) -> int:
    if good == bad:
        raise InputError("Give either --good or --bad.")
    if redo and not (bad and text.strip()):
        raise InputError("--redo goes with --bad and a --note that says what to do differently.")
    home = Home.of(settings := settings_from(flags))
    run = find_run(home, settings, flags, run_id)
    if redo and "flags" not in run.options:
        raise InputError(f"The run {named(run)} was not started by this command, which lacks its tools to redo it.")
    record_verdict(home, run, good, answer, text, flags)
    if redo:
        from evomagentic.cli.run import redo_run

        return redo_run(flags, run, text.strip())
    if text.strip() and not {"memory", "graph"} & set(settings.learning):
        note("Runs recall notes with --learn memory.", "dim")
    if settings.json_output:
        from evomagentic.cli.memory import memories_from

        write_json({"run_id": run.id, "correct": good, "memories": memories_from(settings, run)})
    say_progress(home, settings, run, "", command_line(f"skills save {run_id} NAME", flags))
    return 0
