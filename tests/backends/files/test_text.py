import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic.backends.files.editing import replace_once
from evomagentic.backends.files.tables import read_tables
from evomagentic.backends.files.text import decode
from evomagentic.backends.files.workspace_files import WorkspaceFiles
from evomagentic.core.errors import InputError
from evomagentic.core.text import detect, reading_as
from evomagentic.core.workspace import Workspace

WESTERN = "Zoë paid 5 € for a “café”.\nÇa va?\n"
RUSSIAN = "Сколько будет дважды два? Напишите ответ числом, пожалуйста.\n"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_common_ways_of_saving_give_the_same_text(encoding, ending):
    assert decode(WESTERN.replace("\n", ending).encode(encoding)) == WESTERN


@pytest.mark.parametrize(
    ("text", "encoding"),
    [(RUSSIAN, "cp1251"), ("これは日本語のテストです。答えを数字で書いてください。\n", "shift_jis"), ("é", "cp1252")],
)
def test_legacy_encodings_are_recognised(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["region;amount\nSüd;1.234,50\n", "item,price\nnut,£5\n", "city,temp\nOslo,20°C\n"])
def test_a_short_western_table_is_not_taken_for_another_script(text):
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize(
    "data", [b"%PDF-1.4 all ascii", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(range(256)), bytes(64)]
)
def test_binary_data_is_refused(data):
    with pytest.raises(InputError, match="not text"):
        decode(data)


CITIES = {
    "cp1250": "Łódź Gdańsk Wrocław Plzeň",
    "iso8859-2": "Śląsk Dąbrowa Gdańsk Oświęcim",
    "cp1253": "Αθήνα Πάτρα Λάρισα",
    "cp1255": "ירושלים חיפה אילת",
    "cp949": "서울 부산 인천",
    "mac-roman": "Zürich Köln Créteil Genève",
    "cp1252": "Süd",
}


@pytest.mark.parametrize("encoding", CITIES)
def test_names_in_an_english_file_are_read_in_their_own_code_page(encoding):
    text = "".join(f"Where is depot {n}?;{city}\n" for n, city in enumerate(CITIES[encoding].split() * 10))
    assert decode(text.encode(encoding)) == text


def test_text_that_reads_well_in_two_code_pages_is_in_doubt_until_the_encoding_is_named(tmp_path):
    (tmp_path / "a.csv").write_bytes(data := "city;n\nPraha;1\nPlzeň;2\n".encode("cp1250"))
    with pytest.raises(InputError, match=r"Plzeň.* in cp1250.*--encoding"):
        decode(data)
    assert "--encoding" in WorkspaceFiles(Workspace(root=tmp_path)).read("a.csv")
    assert [note.doubt for note in read_tables(data, "a.csv")[0].notes] == [True]
    with reading_as("cp1250"):
        [table] = read_tables(data, "a.csv")
        assert (table.rows[1], table.notes, decode("Zoë".encode())) == (("Plzeň", 2), (), "Zoë")


@pytest.mark.parametrize(
    ("row", "encoding"),
    [("Żory,Lublin", "cp1250"), ("Doğan,Eskişehir", "cp1254"), ("佐藤,さくら", "cp932"), ("nut,5 €", "cp1252")],
)
def test_a_table_of_one_row_is_read_rightly_or_put_in_doubt(row, encoding):
    found = detect(data := f"name,city\r\n{row}\r\n".encode(encoding))
    assert found.doubt or row in data.decode(found.name)


def test_a_plain_ascii_file_takes_any_character_in_an_edit():
    assert replace_once(b"name = old\n", "a.py", "old", "Zoë")[0] == "name = Zoë\n".encode()


def test_terminal_colours_are_text():
    assert decode(b"\x1b[31mred\x1b[0m") == "\x1b[31mred\x1b[0m"


def test_a_preview_that_is_cut_inside_a_character_keeps_its_encoding(tmp_path):
    (tmp_path / "a.md").write_text("Süd!\n" + "€" * 9000)
    assert "Süd!" in WorkspaceFiles(Workspace(root=tmp_path)).preview("a.md")


TEXT = st.text("ab é€語😀\r\n", max_size=20)


@settings(derandomize=True, database=None, deadline=None)
@given(TEXT, TEXT, st.sampled_from([(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be")]))
def test_an_edit_leaves_every_other_byte_alone(before, after, form):
    mark, encoding = form
    edited, _ = replace_once(mark + f"{before}OLD{after}".encode(encoding), "a.txt", "OLD", "new")
    assert edited == mark + f"{before}new{after}".encode(encoding)
