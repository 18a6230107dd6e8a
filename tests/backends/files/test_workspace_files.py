import re

import pytest
from openpyxl import Workbook

from evomagentic.backends.files import search
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.core.errors import InputError
from evomagentic.core.workspace import Workspace


@pytest.fixture
def files(tmp_path):
    return WorkspaceFiles(Workspace(root=tmp_path))


def test_a_listing_has_sizes_and_skips_tool_folders(files):
    files.write(".git/config", "x")
    assert files.is_empty()
    files.write("src/a.py", "x" * 1500)
    files.write("b.txt", "hi")
    assert files.list() == "b.txt (2 B)\nsrc/\nsrc/a.py (1.5 kB)"
    assert not files.is_empty()


def test_a_cut_listing_says_so_and_keeps_the_top_level(files):
    for number in range(120):
        files.write(f"a/{number}.txt", "")
    files.write("z.txt", "")
    assert files.list().endswith("z.txt (0 B)\n[Cut at 100 entries. List a subfolder, or find files by name.]")


def test_reading_says_how_to_get_the_rest(files):
    files.write("a.txt", "one\ntwo\nthree\n")
    assert files.read("/workspace/a.txt") == "one\ntwo\nthree\n"
    assert files.read("a.txt", 2, 1) == "two\n[Lines 2-2 of 3. For more, read with start=3.]"
    with pytest.raises(InputError, match="from 1 to 3"):
        files.read("a.txt", 4)


def test_the_end_of_a_very_long_line_can_be_found_and_read(files):
    files.write("a.json", "x" * 20_000 + "needle\nlast")
    assert len(files.read("a.json")) < 6_100
    number = re.match(r"a\.json:(\d+): …x+needle$", files.search("needle"))[1]
    assert files.read("a.json", int(number)).endswith("needle\nlast")


def test_a_workbook_is_read_searched_and_previewed_as_rows(files, tmp_path):
    book = Workbook()
    book.active.append(["city", "sales"])
    book.active.append(["Oslo", 18.0])
    book.create_sheet("Totals").append(["=1+1"])
    book.save(tmp_path / "a.xlsx")
    assert files.read("a.xlsx") == "## Sheet Sheet (2 rows)\ncity | sales\nOslo | 18\n## Sheet Totals (1 rows)\n=1+1\n"
    assert files.search("oslo") == "a.xlsx:3: Oslo | 18"
    assert "city | sales" in files.preview("a.xlsx")


def test_a_damaged_workbook_stops_neither_a_search_nor_a_preview(files, tmp_path):
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04 cut short")
    assert "not searched in full: a.xlsx" in files.search("x")
    assert "not a readable xlsx" in files.preview("a.xlsx")


def test_a_binary_file_is_described(files, tmp_path):
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\0\0")
    assert files.read("a.png").startswith("a.png (8 B) is a PNG image")
    with pytest.raises(InputError, match="not text"):
        files.edit("a.png", "PNG", "GIF")


def test_a_misspelt_name_gets_a_suggestion(files):
    files.write("data/sales.csv", "")
    with pytest.raises(InputError, match=r"Did you mean data/sales\.csv\?"):
        files.read("Sale.csv")


@pytest.mark.parametrize("pattern", [r"tot\w+", "total(", "total(a[0])", "TOTAL|total"])
def test_a_search_takes_expressions_and_plain_text(files, pattern):
    files.write("a.py", "x = 1\n    y = total(a[0])\n")
    assert files.search(pattern) == "a.py:2: y = total(a[0])"


def test_a_search_is_cut(files):
    files.write("a.txt", "hit\n" * 100)
    assert files.search("hit").endswith("a.txt:40: hit\n[Cut at 40 matches. Narrow the pattern or the path.]")


def test_a_pathological_pattern_is_given_up(files, monkeypatch):
    monkeypatch.setattr(search, "LINE_SECONDS", 0.05)
    files.write("a.txt", "a" * 200 + "!")
    with pytest.raises(InputError, match="simpler pattern"):
        files.search("(a|aa)+$")
    assert files.search("((a{9999}){9999}){9999}").startswith("No matches")


@pytest.mark.parametrize("pattern", ["*.csv", "sales", "**/*.csv", "data/*.CSV", "data/**/*.csv"])
def test_files_are_found_by_name(files, pattern):
    for name in ("data/Sales.csv", "data/notes.txt", "node_modules/sales.csv"):
        files.write(name, "")
    assert files.find(pattern) == "data/Sales.csv (0 B)"


def test_writing_keeps_the_mode_and_a_failed_write_keeps_the_file(files, tmp_path):
    files.write("run.sh", "old")
    (tmp_path / "run.sh").chmod(0o750)
    assert files.write("run.sh", "new") == "Replaced run.sh (3 B)."
    with pytest.raises(InputError, match="cannot hold"):
        files.write("run.sh", "\ud83d")
    assert [(file.read_text(), file.stat().st_mode & 0o777) for file in tmp_path.iterdir()] == [("new", 0o750)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_an_edit_keeps_encoding_and_line_endings(files, tmp_path, encoding):
    (tmp_path / "a.txt").write_bytes("café\r\none\r\ntwo\r\n".encode(encoding))
    assert files.edit("a.txt", "one\ntwo", "1\n2\né") == "Edited a.txt at line 2."
    assert (tmp_path / "a.txt").read_bytes() == "café\r\n1\r\n2\r\né\r\n".encode(encoding)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = 1", "y", r"2 times .*lines 1, 2"),
        ("aa", "y", "2 times"),
        ("z", "y", "does not occur"),
        ("x=1", "y", "other spacing"),
        ("", "y", "old is empty"),
        ("é", "語", "cannot hold"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(files, tmp_path, old, new, message):
    data = "x = 1\nx = 1\naaa é\n".encode("cp1252")
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(InputError, match=message):
        files.edit("a.txt", old, new)
    assert (tmp_path / "a.txt").read_bytes() == data


def test_moving_makes_folders_and_overwrites_nothing(files, recwarn):
    files.write("a.txt", "first")
    assert files.move("a.txt", "old/") == "Moved a.txt to old/a.txt."
    files.write("a.txt", "second")
    with pytest.raises(InputError, match="already exists"):
        files.move("a.txt", "old")
    with pytest.raises(InputError, match="into itself"):
        files.move("old", "old/older")
    assert files.read("old/a.txt") == "first"
    assert not [warning for warning in recwarn if "langchain-community" in str(warning.message)]


def test_files_and_folders_are_deleted(files, tmp_path):
    files.write("a.txt", "")
    files.write("b/c.txt", "")
    assert files.delete("a.txt") == "Deleted a.txt."
    files.delete("b")
    assert list(tmp_path.iterdir()) == []


def test_a_preview_is_short(files):
    files.write("a.csv", ("x" * 500 + "\n") * 100)
    preview = files.preview("a.csv")
    assert preview.startswith("a.csv (50.1 kB)\nxxx")
    assert len(preview) <= 300
