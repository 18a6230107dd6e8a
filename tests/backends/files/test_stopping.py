"""Reading and copying end when the run is cancelled or out of time."""

import contextvars
import threading
import zipfile

import pytest

from evomagentic.backends.files import archives, documents, sheets
from evomagentic.backends.files.tables import read_tables
from evomagentic.backends.run_files import copy_in
from evomagentic.core.concurrency import StoppedError, deadline, stop_signal
from evomagentic.core.errors import OutOfTimeError
from support.documents import workbook


def unpack(folder):
    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        archive.writestr("a.txt", "text")
    archives.unpack(folder / "a.zip", folder / "a")


WORK = {
    "a workbook": lambda folder: sheets.read_sheets(workbook(folder / "a.xlsx", S=[[1]]).read_bytes(), "a.xlsx"),
    "a table": lambda folder: read_tables(f"id,place\n1,{folder}\n".encode(), "a.csv"),
    "a document": lambda folder: documents.document_text(f"<p>{folder}</p>".encode(), ".html", "a.html"),
    "an archive": unpack,
    "a copy": lambda folder: copy_in([workbook(folder / "a.xlsx", S=[[1]])], folder / "copies"),
}


@pytest.mark.parametrize("work", WORK)
def test_work_on_an_attachment_ends_with_the_run(work, tmp_path):
    late, cancelled = contextvars.copy_context(), contextvars.copy_context()
    late.run(deadline.set, 0.0)
    cancelled.run(stop_signal.set, signal := threading.Event())
    signal.set()
    for context, error in ((late, OutOfTimeError), (cancelled, StoppedError)):
        (folder := tmp_path / error.__name__).mkdir()
        with pytest.raises(error):
            context.run(WORK[work], folder)


def test_attaching_a_file_that_is_in_its_place_already_keeps_it(tmp_path):
    (tmp_path / "report.txt").write_text("Up.")
    assert copy_in([tmp_path / "report.txt"], tmp_path) == ["report.txt"]
    assert (tmp_path / "report.txt").read_text() == "Up."
