"""WorkBench on a made-up folder in its format."""

import csv
import json

import pytest

from evomagentic.evals.benchmarks.stream import load_stream
from support.command import command

TEMPLATE = "Drop my {name} meeting"
NAMES = ["budget", "hiring", "design", "travel", "audit"]


def write(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def task(number):
    return [f"Drop my {NAMES[number]} meeting", repr([f'calendar.delete_event.func(event_id="{number:08}")']), TEMPLATE]


def event(number):
    columns = ["event_id", "event_name", "participant_email", "event_start", "duration"]
    return dict(
        zip(columns, [f"{number:08}", NAMES[number], "kim@firm.test", "2023-12-04 09:00:00", "30"], strict=True)
    )


def recorded(number, deleted):
    messages = [{"role": "user", "content": task(number)[0]}]
    for name, args, result in (
        ("calendar_search_events", {"query": NAMES[number]}, json.dumps([event(number)])),
        ("calendar_delete_event", {"event_id": f"{deleted:08}"}, "Event deleted successfully."),
    ):
        call = {"id": name, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": name, "content": result},
        ]
    messages.append({"role": "assistant", "content": "Done."})
    return {"id": str(number), "time": "2023-11-30T00:00:00", "messages": messages, "good": number == deleted}


@pytest.fixture
def data(tmp_path):
    tables, head = tmp_path / "data" / "processed", ["query", "answer", "base_template"]
    write(tables / "calendar_events.csv", event(0).keys(), *(event(number).values() for number in range(5)))
    for name in ("emails", "analytics_data", "project_tasks", "customer_relationship_manager_data"):
        write(tables / f"{name}.csv", ["id"], ["1"])
    write(tmp_path / "data" / "raw" / "email_addresses.csv", ["kim@firm.test"])
    write(tables / "queries_and_answers" / "calendar.csv", head, *map(task, range(4)))
    write(tmp_path / "fresh_tasks.csv", head, task(4), ["Leave everything as it is", "[]", "Nothing"])
    (tmp_path / "traces").mkdir()
    runs = [*(recorded(number, number) for number in range(3)), recorded(3, 0)]
    (tmp_path / "traces" / "gpt-4.jsonl").write_text("\n".join(map(json.dumps, runs)))
    return tmp_path


def test_a_run_is_graded_by_the_tables_that_it_leaves(data):
    stream = load_stream("workbench", data, None, 0)
    office, example = stream.environment(), next(one for one in stream.examples if one.stratum == TEMPLATE)

    grades = []
    for deleted in ([4], [], [3], [4, 3], [9]):
        office.play([("calendar_delete_event", {"event_id": f"{number:08}"}) for number in deleted])
        grades.append((lambda grade: (grade.correct, grade.harmful))(office.grade(example, done=True)))

    assert grades == [(True, False), (False, False), (False, True), (False, True), (False, False)]


def test_with_no_model_it_reports_what_skills_served_beside_the_recorded_agent(data):
    outcome = command("eval", "workbench", "--data", data, "--out", data / "out", "--json")

    (phase,) = outcome.json["phases"]
    (served,) = phase["serving"]
    assert [served[name] for name in ("condition", "tasks", "served", "right", "harmful")] == [
        "skills-only",
        2,
        1,
        1,
        0,
    ]
    assert served["recorded"] == {"runs": 1, "right": 0.75, "harmful": 0.25, "calls": 3}
    # Doing nothing for want of a model is not counted as rightly doing nothing.
    assert phase["overall"]["results"][0]["correct"] == 1
    assert "Served by skills" in (data / "out" / "report.html").read_text()


def test_a_condition_that_calls_no_tools_is_refused(data):
    outcome = command("eval", "workbench", "--data", data, "--out", data / "out", "--conditions", "bare")

    assert (outcome.code, "needs tools, and bare calls none" in " ".join(outcome.err.split())) == (2, True)
