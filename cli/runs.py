"""`runs list`, `runs show`, `runs why` and `runs prune`."""

from datetime import UTC, datetime
from typing import Any

from rich.padding import Padding
from rich.table import Table
from sqlalchemy import select

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.journal import SELECTION
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.pruning import prune
from evomagentic.backends.storage.runs import RUNNING, StoredRun
from evomagentic.backends.storage.tables import skill_uses, skills
from evomagentic.backends.storage.traces import Traces
from evomagentic.cli.arguments import find_run
from evomagentic.cli.delivery import saved_files
from evomagentic.cli.ending import checked_by
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import count, note, out, plain, write_json
from evomagentic.core.clipping import one_line
from evomagentic.core.episode import Outcome
from evomagentic.core.errors import InputError
from evomagentic.core.usage import Usage

_MAKERS = {"skill": "a skill", "read_ahead": "read-ahead", "policy": "a trained decision", "cheap": "the cheap model"}
_LEARNERS = {
    "all": "No learner was asked",
    "skills": "Skills",
    "read_ahead": "Read-ahead",
    "request_policy": "The policy",
    "cheap": "The cheap model",
}
_ENDED = {"ok": "", "error": ", and it failed", "refused": ", and refused"}


def list_latest(flags: Flags, limit: int) -> int:
    settings = settings_from(flags)
    home = Home.of(settings)
    runs = [_summary(run, home) for run in home.runs.latest(settings.namespace, settings.subject, limit)]
    if settings.json_output:
        write_json(runs)
    elif not runs:
        note(f"There are no runs in the namespace {settings.namespace} of {home.database.name}.")
    else:
        room = max(out.width - 55, 20) if out.is_terminal else 100
        out.print(f"{'Run':12}  {'Started':16}  {'Status':11}  {'Tokens':>7}  Task", style="bold", soft_wrap=True)
        for run in runs:
            started = f"{datetime.fromisoformat(run['started']).astimezone():%Y-%m-%d %H:%M}"
            row = f"{run['run_id']:12}  {started}  {run['status']:11}  {Usage(**run['usage']).tokens:>7,}"
            out.print(plain(f"{row}  {one_line(run['task'], room)}"), soft_wrap=True)
    return 0


def _summary(run: StoredRun, home: Home) -> dict[str, Any]:
    """A run that the command started and nobody is working on was interrupted."""
    ours = run.status == RUNNING and "flags" in run.options
    return {
        **run.result.model_dump(mode="json"),
        "status": "interrupted" if ours and not home.is_held(run.thread_id or "") else run.status,
        "task": run.task.text,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "namespace": run.namespace,
        "subject": run.subject,
    }


def show_run(flags: Flags, run_id: str) -> int:
    # Here, so that `runs list` does not wait for NumPy.
    from evomagentic.backends.storage.choices import Choices
    from evomagentic.policy.decisions import POLICY
    from evomagentic.policy.observation import FOLLOW
    from evomagentic.skills.uses import Uses

    settings = settings_from(flags)
    home = Home.of(settings)
    run = find_run(home, settings, flags, run_id)
    summary = _summary(run, home)
    home.folders.fetch(run.id)
    folder = run.task.workspace or home.folder(run.id) / "workspace"
    inputs: dict[str, Any] = {
        "attachments": list(map(str, run.task.files)),
        "check": run.task.check,
        "workspace": str(folder),
    }
    event = Log(home.engine, run.namespace).standing(run.id)
    outcome, episode = (event.outcome, event.episode) if event else (None, None)
    task_type = episode.typing.id if episode else run.task.type
    with home.engine.connect() as connection:
        uses = Uses(connection).where(skill_uses.c.run_id == run.id)
        names = {use.skill: connection.scalar(select(skills.c.name).filter_by(id=use.skill)) for use in uses}
        routing = Choices(connection, run.namespace).of_run(run.id, POLICY)
    selection = home.journal(run.id).get(SELECTION)
    fields = {"turn", "arm", "probability", "trial", "reason"}
    inputs["decisions"] = [choice.model_dump(include=fields) | {"turn": choice.turn + 1} for choice in routing]
    inputs["saved"] = [str(one.path) for one in saved_files(run)]
    inputs["auto"] = selection
    inputs["skills"] = [{"name": names[u.skill], **u.model_dump(include={"version", "kind", "text"})} for u in uses]
    inputs |= {"type": task_type, "outcome": outcome and outcome.model_dump()}
    if settings.json_output:
        write_json(summary | inputs | run.transcript.model_dump(mode="json"))
        return 0
    about = [run.task.text, *(f"File: {path}" for path in run.task.files)]
    about += [f"Check: {run.task.check}"] if run.task.check else []
    about += [f"Workspace: {folder}"] if folder.is_dir() and any(folder.iterdir()) else []
    about += [f"Type: {task_type}"] if task_type else []
    about += [f"Learners: {selection['learners']}. {selection['reason']}"] if selection else []
    about += [f"Turn {c.turn + 1} went to the {c.arm}. {c.reason}" for c in routing if c.arm != FOLLOW]
    about += [f"Recalled: {', '.join(run.result.used.memories)}"] if run.result.used.memories else []
    about += [f"Skill {names[use.skill]} {use.kind}: {one_line(use.text, 300)}" for use in uses]
    sections = [
        (f"Run {run.id}: {summary['status']}{checked_by(run.result)}", run.result.reason),
        ("Task", "\n".join(about)),
        *run.transcript.sections(),
        ("Answer" + {None: "", True: " (correct)", False: " (not correct)"}[run.result.correct], run.result.answer),
    ]
    left = {"Files": "\n".join(run.result.files), "Sources": "\n".join(run.result.sources), "Diff": run.result.diff}
    left["Saved as"] = "\n".join(inputs["saved"])
    sections += [(title, text) for title, text in left.items() if text]
    sections += [("Outcome", _described(outcome))] if outcome else []
    for title, text in sections:
        out.print(plain(title, "bold cyan"))
        out.print(Padding(plain(text or "(none)"), (0, 0, 1, 2), expand=False))
    learning = {"learning, apart": run.result.learning_usage} if run.result.learning_usage.calls else {}
    out.print(_costs({**run.result.usage_by_role, "total": run.result.usage, **learning}))
    return 0


def explain_run(flags: Flags, run_id: str) -> int:
    """Say who took each step of a run, and why each learner did or did not."""
    settings = settings_from(flags)
    home = Home.of(settings)
    run = find_run(home, settings, flags, run_id)
    with home.engine.connect() as connection:
        if (trace := Traces(connection, run.namespace).get(run.id)) is None:
            raise InputError(f"Run {run.id} has no trace. It has not finished, or is from before format 5.")
    reasons = trace.reasons or ({"all": trace.gap} if trace.gap else {})
    cheap = {call.step for call in trace.model_calls if call.cheap} - {c.step for c in trace.model_calls if not c.cheap}
    steps = [{"by": "cheap" if c.step in cheap else c.agent, "call": c.name, "status": c.status} for c in trace.calls]
    last = trace.model_calls[-1:]
    replied = trace.reply_by or ("cheap" if last and last[0].cheap else "model" if run.result.usage.calls else "skill")
    if settings.json_output:
        write_json(
            {"run_id": run.id, "request": trace.request, "steps": steps, "reply_by": replied, "reasons": reasons}
        )
        return 0
    lines = [f"{step['call']}: asked for by {_named(step['by'])}{_ENDED[step['status']]}" for step in steps]
    said = [f"{_LEARNERS.get(name, name)}: {reason.rstrip('.')}." for name, reason in reasons.items()]
    sections = {
        f"Run {run.id}": f"{one_line(trace.request, 300)}\n{run.result.reason}",
        "Steps": "\n".join([*lines, f"The reply came from {_named(replied)}."]),
        "Why": "\n".join(said) or _no_reasons(run),
    }
    for title, text in sections.items():
        out.print(plain(title, "bold cyan"))
        out.print(Padding(plain(text), (0, 0, 1, 2), expand=False))
    return 0


def _named(maker: str) -> str:
    return _MAKERS.get(maker, "the model" if maker in ("model", "assistant", "imported") else f"the {maker}")


def _no_reasons(run: StoredRun) -> str:
    if run.options.get("host") == "import":
        return "It was imported, so no learner was asked."
    if "shadow" in run.options:
        return "It ran in shadow mode, so no learner took a step."
    return "No learner had anything to say. Either learning was off, or nothing had been learned for such requests."


def prune_runs(flags: Flags, days: float | None) -> int:
    settings = settings_from(flags)
    if days is None and not settings.keep_days:
        raise InputError("`keep_days` is 0, which keeps everything. Give --older-than DAYS.")
    pruned = prune(Home.of(settings), settings.keep_days if days is None else days, made_files=True)
    if settings.json_output:
        write_json({"pruned": pruned})
    note(f"Removed the checkpoints and files of {count(pruned, 'run')}.")
    return 0


def _described(outcome: Outcome) -> str:
    trust = "confirmed" if outcome.confirmed else "unconfirmed"
    lines = [f"{'Good' if outcome.good else 'Bad'}, {trust} (source: {outcome.source})"]
    lines += [f"Right answer: {outcome.answer}"] if outcome.answer and not outcome.good else []
    return "\n".join(lines + ([f"Note: {outcome.note}"] if outcome.note else []))


def _costs(usages: dict[str, Usage]) -> Table:
    table = Table("Role", box=None, pad_edge=False)
    for column in ("Calls", "Input", "Cached", "Output", "Seconds", "Dollars"):
        table.add_column(column, justify="right")
    for role, usage in usages.items():
        numbers = (f"{n:,}" for n in (usage.calls, usage.input_tokens, usage.cached_tokens, usage.output_tokens))
        dollars = "-" if usage.cost_usd is None else f"{usage.cost_usd:.4f}"
        table.add_row(plain(role), *numbers, f"{usage.seconds:.1f}", dollars)
    return table
