import csv
import io
import json
from datetime import date

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import Workbook

from evomagentic.backends.files.task_file import BadRow, TaskRow, read_tasks
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task

CLEAN = 'id,task,expected\na,"Café, twice?",18\nb,Two,\n'
ROWS = [("a", "Café, twice?", "18"), ("b", "Two", None)]
OBJECTS = [{"ID": "a", "Task": "Café, twice?", "expected": 18.0, "notes": {}}, {"id": "b", "prompt": "Two"}]


@pytest.fixture
def read(tmp_path):
    def read(content, name="tasks.csv"):
        if isinstance(content, Workbook):
            content.save(tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tasks(tmp_path / name)

    return read


def values(rows):
    return [(row.id, row.task.text, row.expected) for row in rows]


def outline(rows):
    return [(row.line, row.task.text if isinstance(row, TaskRow) else None) for row in rows]


def workbook(*rows):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("cp1252"),
        "id;task;expected\na;Café, twice?;18\n;;\nb;Two\n",
        "sep=|\nid|task|expected\na|Café, twice?|18\nb|Two|",
        "id\ttask\texpected\na\tCafé, twice?\t18\nb\tTwo\t\n",
        "Task\nExported in May,,\n\n" + CLEAN,
        ' ID , Question ,Expected,Notes\na, "Café, twice?" ,18,x\n\nb,Two,,y\n',
        CLEAN.replace("Two", "Tw\0o"),
        CLEAN + "id,task,expected\n",
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("Two", "Two\0\0").replace(" ", "\xa0") + ",,\n" * 30,
    ],
)
def test_tables_as_people_save_them_read_the_same(read, content):
    assert values(read(content)) == ROWS


@pytest.mark.parametrize(
    "content",
    [
        "\n\n".join(map(json.dumps, OBJECTS)),
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=2).encode("utf-16"),
        '// x\n[{"id": "a", "task": "Café, twice?", "expected": 18,},\n{"id": "b", "task": "Two", "expected": NaN},]',
    ],
)
def test_json_as_people_save_it_reads_the_same(read, content):
    assert values(read(content, "tasks.json")) == ROWS


def test_a_workbook_reads_the_same(read):
    book = workbook(["Our tasks"], [], ["ID", "Task", "Expected"], ["a", "Café, twice?", 18.0], [], ["b", "Two"])
    book.create_sheet("About", 0).append(["Read me"])
    rows = read(book, "tasks.xlsx")
    assert values(rows) == ROWS
    assert [row.line for row in rows] == [4, 6]


def test_cells_read_as_they_are_shown(read):
    book = workbook(["task", "expected", "type"], ["a", 0.25, "sums"], ["b", date(2024, 2, 1)], ["c", 0], ["d", "=1+1"])
    book.active["B2"].number_format = "0%"
    book.active.merge_cells("C2:C3")
    *rows, formula = read(book, "tasks.xlsx")
    assert [(row.expected, row.task.type) for row in rows] == [("25%", "sums"), ("2024-02-01", "sums"), ("0", None)]
    assert "=1+1 and no value" in formula.problem


def test_two_sheets_of_tasks_are_ambiguous(read):
    book = workbook(["task"], ["a"])
    book.copy_worksheet(book.active)
    with pytest.raises(InputError, match="Hide or remove all but one"):
        read(book, "tasks.xlsx")


def test_a_single_column_needs_no_quotes(read):
    assert outline(read('task\nAdd 1, 2; go\n"Hi" in French?\n')) == [(2, "Add 1, 2; go"), (3, '"Hi" in French?')]


def test_joined_files_may_have_their_columns_in_another_order(read):
    rows = read("id,task,expected\na,One,1\nid,expected,task\nb,2,Two\n")
    assert values(rows) == [("a", "One", "1"), ("b", "Two", "2")]


def test_a_task_that_reads_like_a_total_or_a_footer_is_kept_as_it_is_written(read):
    rows = read("task,expected\nOne,007\nTwo,1.50\nTotal,8.5\n\nNote: say hello\n", "tasks.txt")
    found = [(row.task.text, row.expected) for row in rows]
    assert found == [("One", "007"), ("Two", "1.50"), ("Total", "8.5"), ("Note: say hello", None)]


def test_a_long_cell_is_read_whole(read):
    text = "word\n" * 50_000 + "end"
    assert outline(read(f'task,type\n"{text}",x\nnext,y\n')) == [(2, text), (50_003, "next")]


def test_paths_are_relative_to_the_task_file(read, tmp_path):
    (tmp_path / "data").mkdir()
    files = (tmp_path / "a.txt", tmp_path / "data/b.txt")
    for file in files:
        file.touch()
    task = Task(text="Go", files=files, workspace=tmp_path / "data", check="make", type="code")
    rows = read('task,files,workspace,check,type\nGo,a.txt; data\\b.txt,data,make,code\nGo,"a.txt\nno.txt"\nGo,,a.txt')
    assert rows[0].task == task
    assert "'no.txt' does not exist" in rows[1].problem
    assert "not a folder" in rows[2].problem
    assert read('{"task": "Go", "files": ["a.txt", "data/b.txt"]}', "tasks.jsonl")[0].task.files == files


def test_derived_ids_survive_new_rows_and_another_format(read):
    one, two, again = (row.id for row in read("task\none\ntwo\none\n"))
    assert again == f"{one}-2"
    assert [row.id for row in read("task\nnew\none\nnewer\ntwo\n")][1::2] == [one, two]
    assert read('{"task": "two"}', "tasks.jsonl")[0].id == two


def test_a_repeated_id_is_a_bad_row_with_an_id_of_its_own(read):
    first, second = read("id,task\na,one\na,two\n")
    assert first.id == "a"
    assert second == BadRow("a-line-3", 3, "The id 'a' is already used on line 2. Give each row its own id.")


@pytest.mark.parametrize("bad", ['"never closed,1', "an unquoted, comma,1", ",1"])
def test_a_bad_table_row_loses_no_other(read, bad):
    assert outline(read(f'task,expected\none,1\n{bad}\n"two",2\n')) == [(2, "one"), (3, None), (4, "two")]


@pytest.mark.parametrize(
    "bad",
    [
        '{"task": "cut',
        '{"task":',
        '{"task": "x", "files": [',
        '{"task": "x" "y", "meta": [{"a": 1}, {"task": "inner"}]}',
        "words",
        "[1]",
        '{"task": ["x"]}',
        '{"task": "x", "task": "y"}',
        '{"id": 3}',
    ],
)
def test_a_bad_json_line_loses_no_other(read, bad):
    rows = read(f'{{"task": "one"}}\n{bad}\n{{"task": "two"}}\n', "tasks.jsonl")
    assert outline(rows) == [(1, "one"), (2, None), (3, "two")]


@pytest.mark.parametrize(("indent", "lines"), [(2, [2, 5, 8]), (0, [2, 5, 8]), (None, [1, 1, 1])])
def test_a_bad_object_in_an_array_loses_no_other(read, indent, lines):
    text = json.dumps([{"task": "one"}, {"task": "BAD"}, {"task": "two"}], indent=indent).replace('"BAD"', "BAD")
    assert outline(read(text, "tasks.json")) == list(zip(lines, ["one", None, "two"], strict=True))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "tasks.csv", "empty"),
        ("task\n", "tasks.csv", "empty"),
        ("[]", "tasks.json", "empty"),
        ("text,type\nWhy?,question\nHow?,x\n", "tasks.csv", "no task column .*'text', 'type'"),
        ('{"text": "x"}', "tasks.jsonl", "no task column"),
        ("question,prompt\na,b\n", "tasks.csv", "line 1: 'question' and 'prompt'"),
        ("not json", "tasks.json", "line 1: This is not valid JSON"),
        (b"%PDF-1.4", "tasks.pdf", "PDF"),
        (b"PK\x03\x04", "tasks.xlsx", "not a readable xlsx"),
    ],
)
def test_an_unusable_file_names_the_cause(read, content, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(content, name)


def test_a_missing_file_names_the_cause(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_tasks(tmp_path / "tasks.csv")


CELL = st.text('ab é語,;\t\n"\\/{}[]#', min_size=1, max_size=12).map(str.strip).filter(bool)


@settings(
    max_examples=50,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_whatever_the_standard_writers_write_is_read_back(read, pairs, separator):
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("task", "expected"), *pairs])
    lines = "\n".join(json.dumps({"task": task, "expected": expected}) for task, expected in pairs)
    for rows in (read(table.getvalue()), read(lines, "tasks.jsonl")):
        assert [(row.task.text, row.expected) for row in rows] == pairs
        assert len({row.id for row in rows}) == len(pairs)
