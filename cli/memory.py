"""The `memory` commands."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path

from rich.padding import Padding

from evomagentic.backends.files.writing import replacing
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.cli.arguments import LAST, find_run
from evomagentic.cli.options import Flags, settings_from
from evomagentic.cli.terminal import count, note, out, plain, write, write_json
from evomagentic.core.clipping import one_line
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.forgetting import Forgetting
from evomagentic.learning.learners import catch_up, index_of
from evomagentic.learning.outcomes import stated
from evomagentic.learning.remembering import remember
from evomagentic.memory.catalogue import Catalogue, MemoryEntry
from evomagentic.memory.knowledge.audit import as_graphml, as_html
from evomagentic.memory.knowledge.snapshot import snapshot
from evomagentic.skills.examples import program_id


@contextmanager
def _catalogue(settings: Settings) -> Iterator[Catalogue]:
    home = Home.of(settings)
    catch_up(home, settings, settings.namespace)
    with home.engine.connect() as connection:
        yield Catalogue(connection, index_of(home, settings), settings.namespace, settings.subject)


def memories_from(settings: Settings, run: StoredRun) -> list[str]:
    with _catalogue(settings.model_copy(update={"namespace": run.namespace, "subject": None})) as catalogue:
        return [name for name in catalogue.from_run(run.id) if name != program_id(run.id)]


def _say_if_off(settings: Settings, kept: bool) -> None:
    if kept and not {"memory", "graph"} & set(settings.learning):
        note("Runs recall memories with --learn memory.", "dim")


def list_memories(flags: Flags, limit: int) -> int:
    settings = settings_from(flags)
    with _catalogue(settings) as catalogue:
        entries = catalogue.latest(limit)
    place = f"the namespace {settings.namespace} of {Home.of(settings).database.name}"
    return _table(entries, settings, f"There are no memories in {place}.")


def search_memories(flags: Flags, query: str, limit: int) -> int:
    settings = settings_from(flags)
    if not (query := stated(query, "query")):
        raise InputError("The query is empty.")
    with _catalogue(settings) as catalogue:
        entries = catalogue.search(query, limit)
    return _table(entries, settings, "No memory is close to that.")


def _table(entries: list[MemoryEntry], settings: Settings, if_empty: str) -> int:
    if settings.json_output:
        write_json([entry.model_dump(mode="json") for entry in entries])
    elif not entries:
        note(if_empty)
    else:
        room = max(out.width - 54, 20) if out.is_terminal else 100
        out.print(f"{'Memory':12}  {'Kind':10}  {'Status':11}  Runs  Helped  Text", style="bold", soft_wrap=True)
        for entry in entries:
            kind = {None: entry.kind, True: "success", False: "failure"}[entry.good]
            status = "unconfirmed" if entry.status == "active" and not entry.confirmed else entry.status
            helped = f"{entry.helped}/{entry.helped + entry.hurt}" if entry.helped or entry.hurt else "-"
            row = f"{entry.id:12}  {kind:10}  {status:11}  {len(entry.runs):>4}  {helped:>6}"
            out.print(plain(f"{row}  {one_line(entry.text.removeprefix('Earlier task: '), room)}"), soft_wrap=True)
    return 0


def show_memory(flags: Flags, memory_id: str) -> int:
    settings = settings_from(flags)
    with _catalogue(settings) as catalogue:
        entry = catalogue.find(memory_id)
    if entry is None:
        raise InputError(
            f"There is no memory {memory_id!r} in the namespace {settings.namespace}. See `evomagentic memory list`."
        )
    if settings.json_output:
        write_json(entry.model_dump(mode="json"))
        return 0
    out.print(plain(f"{entry.kind.capitalize()} {entry.id}: {entry.status}", "bold cyan"))
    out.print(Padding(plain(entry.text), (0, 0, 1, 2), expand=False))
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
    out.print(plain("\n".join(f"{name}: {value}" for name, value in about.items() if value)))
    return 0


def add_memory(flags: Flags, text: str, expires: str | None, always: bool, replaces: list[str]) -> int:
    settings = settings_from(flags)
    until = None if expires is None else datetime.fromtimestamp(_moment(expires))
    fact_id = remember(text, always=always, replaces=replaces, expires=until, settings=settings)
    with _catalogue(settings) as catalogue:
        entry = catalogue.find(fact_id)
    assert entry is not None
    write_json(entry.model_dump(mode="json")) if settings.json_output else write(fact_id)
    if entry.text != stated(text, "fact"):
        note(f"A secret was taken out. It is kept as: {entry.text}", "yellow")
    if entry.kind == "rule" and not always:
        note("It replaces a rule, so it always applies too.")
    _say_if_off(settings, entry.kind == "fact")
    return 0


def _moment(text: str) -> float:
    """A date means the end of that day, in local time."""
    try:
        if span := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower()):
            moment = time.time() + float(span[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}[span[2]]
        elif re.fullmatch(r"[\d-]{8,10}", text.strip()):
            moment = datetime.combine(date.fromisoformat(text.strip()) + timedelta(1), datetime.min.time()).timestamp()
        else:
            moment = datetime.fromisoformat(text.strip()).timestamp()
        datetime.fromtimestamp(moment)
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"--expires is a date such as 2030-01-31, or a span such as 30d or 12h, not {text!r}."
        ) from None
    if moment <= time.time():
        raise InputError(f"--expires {text} is in the past.")
    return moment


def write_graph(flags: Flags, page: Path) -> int:
    settings = settings_from(flags)
    catch_up(home := Home.of(settings), settings, settings.namespace)
    with home.engine.connect() as connection:
        graph = snapshot(connection, settings.namespace, settings.subject)
    page = page.expanduser()
    if page.is_dir():
        raise InputError(f"{page} is a folder. Name the page, as in --out {page / 'graph.html'}.")
    page = page.with_suffix(".html") if page.suffix == ".graphml" else page
    files = {page: as_html(graph), page.with_suffix(".graphml"): as_graphml(graph)}
    for path, text in files.items():
        with replacing(path) as partial:
            # The page's policy names its script by a hash, which a change of line endings would break.
            partial.write_text(text, encoding="utf-8", newline="\n")
    if settings.json_output:
        write_json(graph.model_dump())
    size = f"{count(len(graph.nodes), 'node')} and {count(len(graph.edges), 'edge')}"
    note(f"Wrote {size} to {' and '.join(map(str, files))}.")
    if not graph.nodes:
        note("The graph grows from runs with a --teacher, or with --learn all or graph.", "dim")
    return 0


def forget(flags: Flags, name: str | None) -> int:
    settings = settings_from(flags)
    # Only the flag names a subject to erase. One from a variable or a config file would go by a slip.
    if name is None and not flags.get("subject"):
        raise InputError("Name a memory or a run by its id, or a whole subject with --subject.")
    if name and name.lower() == LAST:
        name = find_run(Home.of(settings), settings, flags, name).id
    forgetting = Forgetting(settings)
    gone = forgetting.subject(flags["subject"]) if name is None else forgetting.named(name)
    if settings.json_output:
        write_json(gone.model_dump())
    note(
        f"Forgotten: {count(len(gone.runs), 'run')}" + (f", and {', '.join(gone.memories)}." if gone.memories else ".")
    )
    if gone.shown_to:
        note(f"These runs recalled it, and what their models wrote may repeat it: {', '.join(gone.shown_to)}", "yellow")
    return 0
