"""`runs list`, `runs show`, `runs why` and `runs prune`."""

from datetime import UTC, datetime
from typing import Annotated, Any

from sqlalchemy import select
from typer import Option

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import SELECTION
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.pruning import prune
from evomagentic.backends.storage.runs import RUNNING, StoredRun
from evomagentic.backends.storage.tables import skill_uses, skills
from evomagentic.backends.storage.traces import Traces
from evomagentic.cli.delivery import saved_files
from evomagentic.cli.ending import checked_by
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import HOME, STORE, Limit, RunId
from evomagentic.cli.terminal import note, out, show, show_sections, table, write_json
from evomagentic.core.clipping import count, one_line
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError
from evomagentic.core.usage import Usage
from evomagentic.skills.uses import Uses

_MAKERS = {"skill": "a skill", "read_ahead": "read-ahead", "policy": "a trained decision", "cheap": "the cheap model"}
_LEARNERS = {
    "all": "No learner was asked",
    "skills": "Skills",
    "read_ahead": "Read-ahead",
    "request_policy": "The policy",
    "cheap": "The cheap model",
}
_ENDED = {"ok": "", "error": ", and it failed", "refused": ", and refused"}


@command("runs list", *STORE)
def list_runs(cli: Invocation, limit: Limit = 50) -> None:
    runs = [
        _summary(run, cli.home) for run in cli.home.runs.latest(cli.settings.namespace, cli.settings.subject, limit)
    ]
    if cli.json:
        write_json(runs)
    elif not runs:
        note(f"There are no runs in {cli.place}.")
    else:
        room = max(out.width - 55, 20) if out.is_terminal else 100
        show(f"{'Run':12}  {'Started':16}  {'Status':11}  {'Tokens':>7}  Task", "bold")
        for run in runs:
            started = f"{datetime.fromisoformat(run['started']).astimezone():%Y-%m-%d %H:%M}"
            row = f"{run['run_id']:12}  {started}  {run['status']:11}  {Usage(**run['usage']).tokens:>7,}"
            show(f"{row}  {one_line(run['task'], room)}")


def _summary(run: StoredRun, home: Home) -> dict[str, Any]:
    # The command holds a lock while it works on a run, so one of its runs that is unlocked was interrupted.
    interrupted = run.status == RUNNING and "flags" in run.options and not home.is_held(run.thread_id or "")
    return {
        **run.result.model_dump(mode="json"),
        "status": "interrupted" if interrupted else run.status,
        "task": run.task.text,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "namespace": run.namespace,
        "subject": run.subject,
    }


@command("runs show", *STORE)
def show_run(cli: Invocation, run_id: RunId) -> None:
    # Imported here, so that `runs list` does not wait for NumPy.
    from evomagentic.backends.storage.choices import Choices
    from evomagentic.policy.decisions import POLICY
    from evomagentic.policy.observation import FOLLOW

    home, run = cli.home, cli.find_run(run_id)
    summary, result = _summary(run, home), run.result
    home.folders.fetch(run.id)
    folder = run.task.workspace or home.folder(run.id) / "workspace"
    event = Log(home.engine, run.namespace).standing(run.id)
    outcome, episode = (event.outcome, event.episode) if event else (None, None)
    task_type = episode.typing.id if episode else run.task.type
    with home.engine.connect() as connection:
        uses = Uses(connection).where(skill_uses.c.run_id == run.id)
        names = {use.skill: connection.scalar(select(skills.c.name).filter_by(id=use.skill)) for use in uses}
        routing = Choices(connection, run.namespace).of_run(run.id, POLICY)
    selection = home.journal(run.id).get(SELECTION)
    saved = [str(one.path) for one in saved_files(run)]
    if cli.json:
        fields = {"arm", "probability", "trial", "reason"}
        details = {
            "attachments": list(map(str, run.task.files)),
            "check": run.task.check,
            "workspace": str(folder),
            "decisions": [{"turn": choice.turn + 1, **choice.model_dump(include=fields)} for choice in routing],
            "saved": saved,
            "auto": selection,
            "skills": [{"name": names[u.skill], **u.model_dump(include={"version", "kind", "text"})} for u in uses],
            "type": task_type,
            "outcome": outcome,
        }
        write_json(summary | details | run.transcript.model_dump(mode="json"))
        return
    about = [run.task.text, *(f"File: {path}" for path in run.task.files)]
    about += [f"Check: {run.task.check}"] if run.task.check else []
    about += [f"Workspace: {folder}"] if folder.is_dir() and any(folder.iterdir()) else []
    about += [f"Type: {task_type}"] if task_type else []
    about += [f"Learners: {selection['learners']}. {selection['reason']}"] if selection else []
    about += [f"Turn {c.turn + 1} went to the {c.arm}. {c.reason}" for c in routing if c.arm != FOLLOW]
    about += [f"Recalled: {', '.join(result.used.memories)}"] if result.used.memories else []
    about += [f"Skill {names[use.skill]} {use.kind}: {one_line(use.text, 300)}" for use in uses]
    graded = {None: "", True: " (correct)", False: " (not correct)"}[result.correct]
    show_sections(
        [
            (f"Run {run.id}: {summary['status']}{checked_by(result)}", result.reason or "(none)"),
            ("Task", "\n".join(about)),
            *((title, text or "(none)") for title, text in run.transcript.sections()),
            (f"Answer{graded}", result.answer or "(none)"),
            ("Files", "\n".join(result.files)),
            ("Sources", "\n".join(result.sources)),
            ("Diff", result.diff),
            ("Saved as", "\n".join(saved)),
            ("Outcome", _described(outcome) if outcome else ""),
        ]
    )
    learning = {"learning, apart": result.learning_usage} if result.learning_usage.calls else {}
    usages = {**result.usage_by_role, "total": result.usage, **learning}
    columns = ("Calls", "Input", "Cached", "Output", "Seconds", "Dollars")
    out.print(table(["Role"], columns, ([role, *_figures(usage)] for role, usage in usages.items())))


def _described(outcome: Outcome) -> str:
    trust = "confirmed" if outcome.confirmed else "unconfirmed"
    lines = [f"{'Good' if outcome.good else 'Bad'}, {trust} (source: {outcome.source})"]
    lines += [f"Right answer: {outcome.answer}"] if outcome.answer and not outcome.good else []
    return "\n".join(lines + ([f"Note: {outcome.note}"] if outcome.note else []))


def _figures(usage: Usage) -> list[str]:
    counts = (f"{n:,}" for n in (usage.calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens))
    return [*counts, f"{usage.seconds:.1f}", "-" if usage.cost_usd is None else f"{usage.cost_usd:.4f}"]


@command("runs why", *STORE)
def explain_run(cli: Invocation, run_id: RunId) -> None:
    run = cli.find_run(run_id)
    with cli.home.engine.connect() as connection:
        if (trace := Traces(connection, run.namespace).get(run.id)) is None:
            causes = "It has not finished, it took no step, or an earlier release made it."
            raise InputError(f"Run {run.id} has no trace. {causes} {run.result.reason}".strip())
    reasons = trace.reasons or ({"all": trace.gap} if trace.gap else {})
    cheap = {call.step for call in trace.model_calls if call.cheap} - {c.step for c in trace.model_calls if not c.cheap}
    steps = [{"by": "cheap" if c.step in cheap else c.agent, "call": c.name, "status": c.status} for c in trace.calls]
    last = trace.model_calls[-1:]
    replied = trace.reply_by or ("cheap" if last and last[0].cheap else "model" if run.result.usage.calls else "skill")
    if cli.json:
        write_json(
            {"run_id": run.id, "request": trace.request, "steps": steps, "reply_by": replied, "reasons": reasons}
        )
        return
    lines = [f"{step['call']}: asked for by {_maker_name(step['by'])}{_ENDED[step['status']]}" for step in steps]
    said = [f"{_LEARNERS.get(name, name)}: {reason.rstrip('.')}." for name, reason in reasons.items()]
    sections = {
        f"Run {run.id}": f"{one_line(trace.request, 300)}\n{run.result.reason}",
        "Steps": "\n".join([*lines, f"The reply came from {_maker_name(replied)}."]),
        "Why": "\n".join(said) or _no_reasons(run),
    }
    show_sections(sections.items())


def _maker_name(maker: str) -> str:
    return _MAKERS.get(maker, "the model" if maker in ("model", "assistant", "imported") else f"the {maker}")


def _no_reasons(run: StoredRun) -> str:
    if run.options.get("host") == "import":
        return "It was imported, so no learner was asked."
    if "shadow" in run.options:
        return "It ran in shadow mode, so no learner took a step."
    return "No learner had anything to say. Either learning was off, or nothing had been learned for such requests."


@command("runs prune", *HOME)
def prune_runs(
    cli: Invocation,
    older_than: Annotated[float | None, Option(min=0, metavar="DAYS", help="Default: keep_days, 30.")] = None,
) -> None:
    if older_than is None and not cli.settings.keep_days:
        raise InputError("`keep_days` is 0, which keeps everything. Give --older-than DAYS.")
    pruned = prune(cli.home, cli.settings.keep_days if older_than is None else older_than, made_files=True)
    if cli.json:
        write_json({"pruned": pruned})
    note(f"Removed the checkpoints and files of {count(pruned, 'run')}.")
