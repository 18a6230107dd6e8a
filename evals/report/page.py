"""The report as one HTML file that needs no network and runs no script."""

import json
import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from evomagentic.backends.files.writing import replacing
from evomagentic.evals.records import Manifest, Record
from evomagentic.evals.report import charts, outcomes, tables, wording
from evomagentic.evals.report.summary import Crash, Summary

COLOURS = 9
UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, marks that reorder text, and the halves of characters that UTF-8 cannot hold."""


def write_page(path: Path, manifest: Manifest, records: list[Record], summary: Summary) -> None:
    page = UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], _render(manifest, records, summary))
    with replacing(path) as partial:
        # The Content-Security-Policy names the style by its hash, which a change of line endings would break.
        partial.write_text(page, encoding="utf-8", newline="\n")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(anchor=_anchor, outcomes=outcomes, plot=charts, tables=tables, words=wording)
    return environment


def _render(manifest: Manifest, records: list[Record], summary: Summary) -> str:
    environment = _environment()
    others = [name for name in summary.conditions if name != summary.baseline]
    # Classes and anchors are made of numbers, so that no text from a record ever becomes a name in the page.
    colours = {summary.baseline: "base"} | {name: f"k{index % COLOURS}" for index, name in enumerate(others)}
    style = environment.get_template("style.css.jinja").render()
    ordered = sorted(records, key=lambda record: (record.phase != "stream", record.repeat, record.position))
    stream = [record for record in ordered if record.phase == "stream"]
    streams: dict[tuple[str | None, str], list[Record]] = outcomes.grouped(stream, lambda r: (None, r.condition))
    streams.update(outcomes.grouped(stream, lambda record: (record.benchmark, record.condition)))
    return environment.get_template("page.html.jinja").render(
        style=style,
        style_hash=b64encode(sha256(style.encode()).digest()).decode(),
        colours=colours,
        summary=summary,
        manifest=manifest,
        manifest_json=json.dumps(manifest.model_dump(), indent=1, ensure_ascii=False, default=str),
        streams=streams,
        tasks=[{run.condition: run for run in runs} for runs in outcomes.grouped(ordered, _anchor).values()],
    )


def _anchor(run: Record | Crash) -> str:
    return f"{run.phase}-{run.repeat}-{run.position}"
