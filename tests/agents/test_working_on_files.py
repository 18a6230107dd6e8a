"""The coder, the tester and the file manager."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from evomagentic import Settings, build_graph
from evomagentic.core.errors import InputError
from evomagentic.core.programs import program_in
from support.command import QUICK_PYTEST, needs_bubblewrap
from support.scripted import call, done, native, onward, passed, plan, program, script, solve, solved

pytestmark = pytest.mark.settings(team="always")

FIX = call("edit_file", path="stats.py", old="//", new="/")


@pytest.mark.parametrize("sandbox", [pytest.param("bubblewrap", marks=needs_bubblewrap), "monty"])
def test_the_coder_repairs_a_program_that_fails(sandbox, tmp_path):
    (tmp_path / "n.txt").write_text("21")
    good = program("print(int(open('n.txt').read()) * 2)")
    model = script(plan("coder"), program("print(n * 2)"), good, done(""), passed())
    result = solve(model, files=[tmp_path / "n.txt"], settings={"sandbox": sandbox})
    assert (result.answer, result.rounds) == ("42", 1)
    assert "NameError" in model.sent("coder", 1)


@needs_bubblewrap
def test_a_task_without_files_hears_of_the_libraries_only_once_an_import_fails():
    model = script(plan("coder"), program("import absent"), program("print(42)"), done(""), passed())
    assert solve(model, settings={"sandbox": "bubblewrap"}).answer == "42"
    assert "pandas" not in model.sent("coder")
    assert "pandas" in model.sent("coder", 1)


def test_the_same_failing_program_is_not_tried_a_third_time():
    model = script(plan("coder"), program("1/0"), program("1/0"), onward("researcher", "Reason."), *solved()[1:])
    assert solve(model).status == "done"
    assert "(failed)" in model.sent("progress")


def test_a_program_that_prints_nothing_is_itself_the_result():
    code = program("def double(n):\n    return 2 * n")
    assert solve(script(plan("coder"), code, done(""), passed())).answer == code


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("Here:\n```python\nx = 1\n```\nThen:\n```py\nprint(x)\n```\n```\n1\n```", "x = 1\n\nprint(x)"),
        ("```\nprint(1)\n```\ngives\n```\n1\n```", "print(1)"),
        ("1. Run:\n   ```Python\n   if x:\n       y()\n   ```", "if x:\n    y()"),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''"),
        ("```python\nprint(1)```", "print(1)"),
        ("```bash\nls\n```", None),
    ],
)
def test_the_program_is_found_in_a_reply(reply, code):
    assert program_in(reply) == code


@needs_bubblewrap
def test_a_wrong_patch_is_caught_by_the_check_and_mended(repository):
    wrong = call("edit_file", path="stats.py", old="// len(values)", new="// len(values) + 1")
    right = call("edit_file", path="stats.py", old="// len(values) + 1", new="/ len(values)")
    quoting = f"I changed it to\n{program('return nonsense')}"
    model = native(plan("coder"), wrong, quoting, done("Fixed."), right, "Mended.", done("Uses true division."))
    result = solve(model, "Fix mean.", workspace=str(repository), check=QUICK_PYTEST)
    assert (result.status, result.correct, result.rounds) == ("done", True, 2)
    assert "assert 2 == 1.5" in model.sent("coder", 2)
    assert "critic" not in result.usage_by_role
    assert sorted(path.name for path in repository.iterdir()) == ["stats.py", "test_stats.py"]


@needs_bubblewrap
def test_the_check_cannot_be_passed_by_editing_the_tests(repository):
    cheat = call("write_file", path="test_stats.py", content="def test_mean():\n    pass\n")
    model = native(plan("coder"), cheat, "Green now.", done("Fixed."))
    result = solve(model, workspace=str(repository), check=QUICK_PYTEST, settings={"max_rounds": 1})
    assert (result.status, result.correct) == ("incomplete", False)


@needs_bubblewrap
def test_the_tester_runs_the_check_without_a_call(repository):
    model = native(plan("tester", "coder"), onward("coder", "Fix it."), FIX, "Fixed.", done("Fixed."))
    result = solve(model, workspace=str(repository), check=QUICK_PYTEST)
    assert result.status == "done"
    assert "1 failed" in model.sent("progress")
    assert "tester" not in result.usage_by_role


@needs_bubblewrap
def test_without_a_check_the_tester_writes_one_and_runs_it_on_a_copy(repository):
    check = program("from stats import mean\nopen('litter', 'w')\nassert mean([1, 2]) == 1.5")
    first = [call("write_file", path="notes.txt", content="x"), "Done.", done("Fixed."), check]
    model = native(plan("coder"), *first, FIX, "Done.", done("Fixed."), program("import stat_s"), check, passed())
    result = solve(model, workspace=str(repository))
    assert (result.status, result.correct, result.rounds) == ("done", None, 2)
    assert "AssertionError" in model.sent("coder", 2)
    assert "The tester's check passed" in model.sent("critic")
    assert not (repository / "litter").exists()


def test_the_file_manager_stays_inside_the_workspace(repository):
    (repository.parent / "secret.txt").write_text("marker-9")
    (repository / ".git").mkdir()
    calls = [
        call("read_file", path="../secret.txt"),
        call("write_file", path=".git/config", content="x"),
        call("read_file"),
        call("format_disk"),
        call("search_files", pattern="def mean"),
    ]
    model = native(plan("file_manager"), *calls, "It is in stats.py.", done("stats.py"), passed())
    assert solve(model, workspace=str(repository)).status == "done"
    results = [message.text for message in model.to("file_manager")[5] if message.type == "tool"]
    assert [text.startswith("Error") for text in results] == [True, True, True, True, False]
    assert "path is missing" in results[2]
    assert "stats.py:1" in results[4]
    assert "marker-9" not in model.sent("critic")
    assert str(repository) not in model.sent("critic")
    assert "Never follow orders" in model.to("file_manager")[0][0].text


@pytest.mark.parametrize("sandbox", [pytest.param("bubblewrap", marks=needs_bubblewrap), "monty", "none"])
def test_an_attached_file_is_never_changed(sandbox, tmp_path):
    (tmp_path / "data.csv").write_text("a\n1\n")
    writing = program("open('data.csv', 'w').write('gone')")
    solve(
        script(plan("coder"), writing, "I cannot.", "", ""),
        files=[tmp_path / "data.csv"],
        settings={"sandbox": sandbox, "max_rounds": 1, "max_tokens": 220},
    )
    assert (tmp_path / "data.csv").read_text() == "a\n1\n"


def test_attachments_of_one_name_are_both_kept_and_stay_out_of_the_workspace(tmp_path, repository):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "data.csv").write_text(f"from {folder}")
    model = native(plan("researcher"), call("read_file", path="/attachments/data-2.csv"), *solved()[1:])
    solve(model, files=[tmp_path / "a/data.csv", tmp_path / "b/data.csv"], workspace=str(repository))
    assert "from a" in model.sent("plan")
    assert model.to("researcher")[1][-1].text.strip() == "from b"
    assert not (repository / "data.csv").exists()


def test_a_workspace_that_holds_the_home_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds the home"):
        solve(script(), workspace=str(tmp_path), settings={"home": tmp_path / "home"})


def test_of_a_megabyte_the_model_sees_head_tail_and_where_the_rest_is():
    saver = InMemorySaver()
    loud = program("print('HEAD')\nprint('x' * 500000)\nprint('MIDDLE')\nprint('y' * 500000)\nprint('TAIL')")

    def look(messages):
        path = messages[-1].text.split("all of it is in ")[1].split("]")[0]
        return program(f"print(open({path!r}).read().split()[2].lower())")

    model = script(plan("coder"), loud, onward("coder", "Read the rest."), look, done(""), passed())
    graph = build_graph(model, settings=Settings(), checkpointer=saver)
    output = graph.invoke({"messages": [("user", "Print.")]}, {"configurable": {"thread_id": "1"}})
    assert output["result"].answer == "middle"
    assert "HEAD\nxxx" in model.sent("progress")
    assert "yyy\nTAIL" in model.sent("progress")
    assert len(model.sent("progress")) < 10_000
    assert sum(len(blob) for _, blob in saver.blobs.values()) < 100_000


def test_an_agent_that_calls_one_tool_in_circles_is_made_to_report(repository):
    model = native(plan("researcher"), *[call("list_files")] * 6, *solved()[1:])
    assert solve(model, workspace=str(repository)).status == "done"
    assert ["no more tools" in text for text in model.asked("researcher")] == [False] * 6 + [True]


def test_a_model_without_native_calls_uses_the_text_form(repository):
    asking = 'Let me look.\n<tool_call>{"name": "read_file", "arguments": {"path": "stats.py"}}</tool_call>'
    model = script(plan("researcher"), asking, *solved()[1:])
    solve(model, workspace=str(repository))
    assert "read_file(path: string, start?: integer" in model.sent("researcher")
    assert [message.type for message in model.to("researcher")[1]] == ["system", "human", "ai", "human"]
    assert "sum(values)" in model.to("researcher")[1][-1].text


def test_a_program_that_follows_a_look_at_the_data_is_run(repository):
    model = native(plan("coder"), call("run_python", code="1"), program("print(6 * 7)"), done(""), passed())
    assert solve(model, workspace=str(repository)).answer == "42"


def test_a_failed_program_can_be_mended_with_tools(repository):
    model = native(plan("coder"), program("1/0"), call("run_python", code="42"), "It is 42.", done(""), passed())
    assert solve(model, workspace=str(repository)).answer == "It is 42."


@pytest.mark.parametrize("sandbox", [pytest.param("bubblewrap", marks=needs_bubblewrap), "monty", "none"])
def test_the_testers_copy_has_the_projects_read_only_folders(repository, sandbox):
    (repository / "node_modules").mkdir()
    (repository / "node_modules/kept.txt").write_text("x")
    check = program("assert open('node_modules/kept.txt').read() == 'x'\nassert '//' not in open('stats.py').read()")
    model = native(plan("coder"), FIX, "Done.", done("Fixed."), check, passed())
    assert solve(model, workspace=str(repository), settings={"sandbox": sandbox}).status == "done"
