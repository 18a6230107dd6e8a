import base64
import json
import shutil
import sqlite3

import pytest
from PIL import Image
from pptx import Presentation

from evomagentic.backends.files.table_api import TableApi
from evomagentic.backends.files.table_database import load_tables
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace
from support.documents import SPOKEN, archive, docx, pdf
from support.scripted import call, done, native, passed, plan, program, script, solve, solved
from support.server import Says, error

pytestmark = pytest.mark.settings(team="always")


@pytest.fixture
def files(tmp_path):
    return WorkspaceFiles(Workspace(root=tmp_path, read_only=("kept.html",)), "openai/whisper-tiny")


def test_a_long_pdf_is_paged_and_searchable_and_its_preview_is_short(files, tmp_path):
    filler = "The committee met and noted the minutes of the meeting before.\n" * 5
    pdf(
        tmp_path / "report.pdf",
        *(f"Chapter {n}\n{filler}" + "The refund cap is 417." * (n == 31) for n in range(1, 41)),
    )
    assert files.preview("report.pdf").split("\n")[1:3] == ["## Page 1 of 40", "Chapter 1"]
    assert len(first := files.read("report.pdf", lines=10_000)) < 6200 and "For more, read with start=" in first
    line = int(files.search("refund cap").split(":")[1])
    assert "## Page 31 of 40" in files.read("report.pdf", line - 15, 16)


@pytest.mark.slow
def test_word_powerpoint_and_attached_pages_are_read_as_markdown_but_a_page_to_edit_is_not(files, tmp_path):
    docx(tmp_path / "memo.docx", "Bring the blue folder.")
    deck = Presentation()
    deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = "Results for März"
    deck.save(tmp_path / "deck.pptx")
    for name in ("kept.html", "source.html"):
        (tmp_path / name).write_bytes("<script>hidden()</script><h1>Café</h1>".encode("cp1252"))
    assert files.read("memo.docx") == "Bring the blue folder."
    assert "# Results for März" in files.read("deck.pptx")
    assert (files.read("kept.html"), "<h1>Café" in files.read("source.html")) == ("# Café", True)


@pytest.mark.slow
def test_a_sound_track_is_transcribed_only_when_it_is_read(files, tmp_path):
    shutil.copy(SPOKEN, tmp_path / "call.mp4")
    assert "transcribed when it is read" in files.preview("call.mp4")
    assert "not searched in full: call.mp4" in files.search("friday")
    assert files.read("call.mp4").startswith("[0:00]") and "call.mp4:1:" in files.search("friday", "call.mp4")


def test_what_is_too_large_or_damaged_is_refused_with_the_cause(files, tmp_path, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.files.documents.MOST_PAGES", 2)
    monkeypatch.setattr("evomagentic.backends.files.archives.LARGEST_UNPACKED", 10_000)
    pdf(tmp_path / "long.pdf", "a", "b", "c")
    (tmp_path / "cut.pdf").write_bytes(b"%PDF-1.4\n\0 nothing")
    docx(tmp_path / "swollen.docx", "a" * 20_000)
    (tmp_path / "locked.docx").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(100))
    (tmp_path / "list.mp3").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mp3\n")
    causes = {
        "long.pdf": "has 3 pages, and the limit is 2",
        "cut.pdf": "is damaged",
        "swollen.docx": "unpacks to 20.1 kB, and the limit is 10.0 kB",
        "locked.docx": "has a password",
        "list.mp3": "cannot be read",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            files.read(name)
    assert "is damaged" in files.preview("cut.pdf")


def test_a_missing_extra_names_itself(files, tmp_path, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.files.documents.find_spec", lambda name: None)
    docx(tmp_path / "memo.docx", "Hello.")
    assert "memo.docx needs the `documents` extra" in files.preview("memo.docx")


def test_an_attached_archive_is_unpacked_and_cannot_write_outside_its_folder(tmp_path):
    packed = archive(tmp_path / "data.zip", {"2024/notes.txt": "seven", "__MACOSX/._notes.txt": "junk"})
    model = script(plan("coder"), program("print(open('data/2024/notes.txt').read())"), done(""), passed())
    result = solve(model, files=[packed])
    assert (result.answer, result.files) == ("seven", []) and "junk" not in model.sent("plan")
    with pytest.raises(InputError, match="leads outside it"):
        solve(script(*solved()), files=[archive(tmp_path / "bad.zip", {"../escaped.txt": "x"})])


def test_a_picture_goes_to_a_model_that_can_see(server, tmp_path):
    Image.new("RGB", (4000, 2000), "red").save(tmp_path / "flag.bmp")
    asked = {"path": "flag.bmp", "question": "What colour is it?"}
    server.will(plan("researcher"), Says(calls=[("view_image", asked)]), "Red.", "It is red.", done("red"), passed())
    result = solve(None, "What colour is the flag?", files=[tmp_path / "flag.bmp"], settings=server.settings())
    image, _ = server.requests[2]["messages"][-1]["content"]
    (tmp_path / "sent.jpg").write_bytes(
        base64.b64decode(image["image_url"]["url"].removeprefix("data:image/jpeg;base64,"))
    )
    assert Image.open(tmp_path / "sent.jpg").size == (1568, 784)
    assert (result.status, result.usage_by_role["vision"].calls) == ("done", 1)
    assert "base64" not in json.dumps(server.requests[3:])


def test_a_model_that_cannot_see_costs_only_the_look(server, tmp_path):
    Image.new("RGB", (4, 4)).save(picture := tmp_path / "dot.png")
    asked = {"path": "dot.png", "question": "What is it?"}
    refusal = error(400, "This model takes no images.")
    server.will(plan("researcher"), Says(calls=[("view_image", asked)]), refusal, "Unknown.", done("unknown"), passed())
    assert solve(None, files=[picture], settings=server.settings()).status == "done"
    assert "did not take the picture" in server.sent("researcher", 1)

    model = native(plan("researcher"), call("view_image", **asked), "Unknown.", done("unknown"), passed())
    model.profile = {"image_inputs": False}
    solve(model, files=[picture])
    assert "--role-model vision=" in model.sent("researcher", 1)


def test_read_text_gives_a_program_the_text_of_any_document_or_says_why_not(tmp_path):
    (tmp_path / "inbox").mkdir()
    pdf(tmp_path / "inbox/a.pdf", "Paper Co\nTotal 12.50", "Page two")
    pdf(tmp_path / "inbox/scan.pdf", "")
    (tmp_path / "inbox/cut.pdf").write_bytes(b"%PDF-1.4\n\0 nothing")
    (tmp_path / "inbox/b.txt").write_bytes("Müller 7\r\n".encode("utf-16"))
    load_tables(connection := sqlite3.connect(":memory:"), Workspace(root=tmp_path), "read_text(any_file)")
    read_text = TableApi(connection).read_text
    assert read_text("inbox/a.pdf").splitlines()[:2] == ["Paper Co", "Total 12.50"]
    assert read_text(tmp_path / "inbox/b.txt") == "Müller 7\n"
    for name, cause in {"scan.pdf": "may be a scan", "cut.pdf": "is damaged", "none.pdf": "was not a file"}.items():
        with pytest.raises(ValueError, match=cause):
            read_text(f"inbox/{name}")


def test_read_text_refuses_a_file_that_it_would_have_to_cut(tmp_path, monkeypatch):
    monkeypatch.setattr("evomagentic.backends.files.table_database.LARGEST", 10)
    (tmp_path / "log.txt").write_text("line\n" * 10)
    load_tables(connection := sqlite3.connect(":memory:"), Workspace(root=tmp_path), "read_text('log.txt')")
    with pytest.raises(ValueError, match="over the limit"):
        TableApi(connection).read_text("log.txt")
