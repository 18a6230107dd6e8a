"""The `memory` commands, except those for proposed rules, which are in `rules.py`."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from evomagentic.backends.files.writing import replacing
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.invocation import Invocation, command
from evomagentic.cli.options import STORE, Limit
from evomagentic.cli.run import recalls_memories
from evomagentic.cli.terminal import note, out, show, show_sections, warn, write, write_json
from evomagentic.core.clipping import count, one_line
from evomagentic.core.errors import InputError
from evomagentic.learning.forgetting import Forgetting
from evomagentic.learning.learners import catch_up, index_of
from evomagentic.learning.outcomes import stated
from evomagentic.learning.remembering import remember
from evomagentic.memory.catalogue import Catalogue, MemoryEntry
from evomagentic.memory.knowledge.audit import as_graphml, as_html
from evomagentic.memory.knowledge.snapshot import snapshot
from evomagentic.skills.examples import program_id

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


@contextmanager
def _catalogue(cli: Invocation) -> Iterator[Catalogue]:
    settings = cli.settings
    catch_up(cli.home, settings, settings.namespace)
    with cli.home.engine.connect() as connection:
        yield Catalogue(connection, index_of(cli.home, settings), settings.namespace, settings.subject)


def memories_from(cli: Invocation, run: StoredRun) -> list[str]:
    """The ids of the memories that were learned from a run."""
    with _catalogue(Invocation.of(cli.flags | {"namespace": run.namespace, "subject": None})) as catalogue:
        return [name for name in catalogue.from_run(run.id) if name != program_id(run.id)]


@command("memory list", *STORE)
def list_memories(cli: Invocation, limit: Limit = 50) -> None:
    with _catalogue(cli) as catalogue:
        _show_list(cli, catalogue.latest(limit), f"There are no memories in {cli.place}.")


@command("memory search", *STORE)
def search_memories(cli: Invocation, query: Annotated[str, Argument(help="Any words.")], limit: Limit = 10) -> None:
    if not (query := stated(query, "query")):
        raise InputError("The query is empty.")
    with _catalogue(cli) as catalogue:
        _show_list(cli, catalogue.search(query, limit), "No memory is close to that.")


def _show_list(cli: Invocation, entries: list[MemoryEntry], if_empty: str) -> None:
    if cli.json:
        write_json(entries)
    elif not entries:
        note(if_empty)
    else:
        room = max(out.width - 54, 20) if out.is_terminal else 100
        show(f"{'Memory':12}  {'Kind':10}  {'Status':11}  Runs  Helped  Text", "bold")
        for entry in entries:
            kind = {None: entry.kind, True: "success", False: "failure"}[entry.good]
            status = "unconfirmed" if entry.status == "active" and not entry.confirmed else entry.status
            helped = f"{entry.helped}/{entry.helped + entry.hurt}" if entry.helped or entry.hurt else "-"
            row = f"{entry.id:12}  {kind:10}  {status:11}  {len(entry.runs):>4}  {helped:>6}"
            show(f"{row}  {one_line(entry.text.removeprefix('Earlier task: '), room)}")


@command("memory show", *STORE)
def show_memory(
    cli: Invocation, memory_id: Annotated[str, Argument(metavar="ID", help="A memory's id, or the start of it.")]
) -> None:
    with _catalogue(cli) as catalogue:
        entry = catalogue.find(memory_id)
    if entry is None:
        raise InputError(f"There is no memory {memory_id!r} in {cli.place}. See: {cli.suggest('memory list')}")
    if cli.json:
        write_json(entry)
        return
    show_sections([(f"{entry.kind.capitalize()} {entry.id}: {entry.status}", entry.text)])
    about = {
        "Trust": "confirmed" if entry.confirmed else "unconfirmed",
        "Subject": entry.subject,
        "Task type": entry.type,
        "From runs": ", ".join(entry.runs),
        "Runs that recalled it": (entry.helped or entry.hurt) and f"{entry.helped} right, {entry.hurt} wrong",
        "Replaced by": entry.superseded_by,
        "Expires": entry.expires and f"{entry.expires.astimezone():%Y-%m-%d %H:%M}",
        "Updated": f"{entry.updated.astimezone():%Y-%m-%d %H:%M}",
    }
    show("\n".join(f"{name}: {value}" for name, value in about.items() if value))


@command("memory add", *STORE)
def add_memory(
    cli: Invocation,
    fact: Annotated[str, Argument(help="Without --subject, it holds for the whole namespace.")],
    expires: Annotated[str | None, Option(metavar="WHEN", help="A date, or a span such as 30d or 12h.")] = None,
    always: Annotated[bool, Option("--always", help="Make it a rule, which every prompt gets.")] = False,
    replaces: Annotated[list[str] | None, Option(metavar="ID", help="A fact that no longer holds.")] = None,
) -> None:
    until = None if expires is None else _expiry(expires.strip())
    fact_id = remember(fact, always=always, replaces=replaces or [], expires=until, settings=cli.settings)
    with _catalogue(cli) as catalogue:
        entry = catalogue.find(fact_id)
    assert entry is not None
    write_json(entry) if cli.json else write(fact_id)
    if entry.text != stated(fact, "fact"):
        warn(f"A secret was taken out. It is kept as: {entry.text}")
    if entry.kind == "rule" and not always:
        note("It replaces a rule, so it always applies too.")
    if entry.kind == "fact" and not recalls_memories(cli.settings):
        note("Runs recall memories with --learn memory.", "dim")


def _expiry(text: str) -> datetime:
    """Read a span from now, a time, or a date, which means the end of that day in local time."""
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.lower()):
            moment = datetime.fromtimestamp(time.time() + float(span[1]) * _SECONDS[span[2]])
        else:
            moment = datetime.fromisoformat(text) + timedelta(days=1 if re.fullmatch(r"[\d-]{8,10}", text) else 0)
        is_past = moment.timestamp() <= time.time()
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"--expires is a date such as 2030-01-31, or a span such as 30d or 12h, not {text!r}."
        ) from None
    if is_past:
        raise InputError(f"--expires {text} is in the past.")
    return moment


@command("memory graph", *STORE)
def write_graph(
    cli: Invocation,
    page: Annotated[Path, Option("--out", metavar="PATH", help="The page. GraphML goes beside it.")] = Path(
        "graph.html"
    ),
) -> None:
    settings = cli.settings
    catch_up(cli.home, settings, settings.namespace)
    with cli.home.engine.connect() as connection:
        graph = snapshot(connection, settings.namespace, settings.subject)
    page = page.expanduser()
    if page.is_dir():
        raise InputError(f"{page} is a folder. Name the page, as in --out {page / 'graph.html'}.")
    page = page.with_suffix(".html") if page.suffix == ".graphml" else page
    files = {page: as_html(graph), page.with_suffix(".graphml"): as_graphml(graph)}
    for path, text in files.items():
        with replacing(path) as partial:
            # The page's content security policy names its script by a hash, which a change of line endings would break.
            partial.write_text(text, encoding="utf-8", newline="\n")
    if cli.json:
        write_json(graph)
    size = f"{count(len(graph.nodes), 'node')} and {count(len(graph.edges), 'edge')}"
    note(f"Wrote {size} to {' and '.join(map(str, files))}.")
    if not graph.nodes:
        note("The graph grows from runs with a --teacher, or with --learn all or graph.", "dim")


@command("memory forget", *STORE)
def forget(
    cli: Invocation, name: Annotated[str | None, Argument(metavar="[ID]", help="A memory's or a run's id.")] = None
) -> None:
    # Only the flag can name a subject to erase, so that one from a variable or a config file is not erased by mistake.
    if name is None and not cli.flags.get("subject"):
        raise InputError("Name a memory or a run by its id, or a whole subject with --subject.")
    forgetting = Forgetting(cli.settings)
    gone = forgetting.subject(cli.flags["subject"]) if name is None else forgetting.named(cli.resolve_last(name))
    if cli.json:
        write_json(gone)
    note(
        f"Forgotten: {count(len(gone.runs), 'run')}" + (f", and {', '.join(gone.memories)}." if gone.memories else ".")
    )
    if gone.shown_to:
        warn(f"These runs recalled it, and what their models wrote may repeat it: {', '.join(gone.shown_to)}")
