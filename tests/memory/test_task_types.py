import pytest

from evomagentic import Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.type_ids import aliases, current
from evomagentic.core.episode import Episode, TaskTypeMatch
from evomagentic.evals.benchmarks.stream import load_stream
from evomagentic.learning.learners import catch_up
from support.command import command
from support.memory_tasks import SORT, UNRELATED, run, sorted_by_program
from support.scripted import solved

pytestmark = pytest.mark.settings(team="always", single_user=True)


def type_of(task, **given):
    result, model = run(solved(), task, **given)
    assert len(model.requests) == 4
    return command("runs", "show", result.run_id, "--json").json["type"]


@pytest.mark.slow
def test_one_kind_of_task_with_other_data_lands_in_one_type_with_no_model_call():
    kinds = [
        [SORT.format(words) for words in ("pear fig apple", "zinc tin", "walrus opera tundra quiet jam")],
        [f"Convert {n} degrees Fahrenheit to Celsius." for n in (3, 451, -40.5)],
        [f"Translate into French: {text}" for text in ("Good morning.", "The train is late.", "I like the red one.")],
    ]
    found = [[type_of(kind[turn]) for kind in kinds] for turn in range(3)]
    assert found[0] == found[1] == found[2]
    assert len(set(found[0])) == 3


@pytest.mark.slow
def test_reworded_tasks_over_files_of_one_layout_share_a_type(tmp_path):
    stream, found = load_stream("office", None, 24, 3), {}
    for number, example in enumerate(stream.examples):
        task = stream.prepare(example, tmp_path / str(number))
        result, _ = run([solved()[0], '{"reply": "42"}', *solved()[2:]], task.text, files=task.files)
        found.setdefault(example.benchmark, set()).add(command("runs", "show", result.run_id, "--json").json["type"])
    assert sum(map(len, found.values())) == len(set.union(*found.values())) <= len(found) + 1


def test_a_named_type_stands_gathers_tasks_like_its_own_and_recalls_however_they_are_worded():
    sorted_by_program("pear fig apple", task_type="ordering")
    assert type_of(SORT.format("zinc tin")) == "ordering"
    assert type_of(SORT.format("zinc tin"), task_type="metals") == "metals"
    assert run(solved(), UNRELATED, task_type="ordering")[0].used.memories


def test_merged_types_keep_their_ids_as_aliases_and_named_ones_are_never_merged():
    home = Home(Settings().home)
    typings = [TaskTypeMatch(id="t1"), TaskTypeMatch(id="t2"), TaskTypeMatch(id="t2", akin=("t1",))]
    typings += [
        TaskTypeMatch(id="ours", named=True, akin=("t2",)),
        TaskTypeMatch(id="theirs", named=True, akin=("ours",)),
    ]
    for number, typing in enumerate(typings):
        episode = Episode(run_id=str(number), task="x", answer="y", typing=typing, learners=("task types",))
        Log(home.engine, "default").add_episode(None, episode, None)
    catch_up(home, Settings(), "default")
    with home.engine.connect() as connection:
        assert [current(connection, "default", name) for name in ("t1", "t2", "theirs")] == ["ours", "ours", "theirs"]
        assert sorted(aliases(connection, "default", "t2")) == ["ours", "t1", "t2"]
