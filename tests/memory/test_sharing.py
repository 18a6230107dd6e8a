"""What one caller's runs teach another's, and what they never do."""

import random
import string
import zipfile
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from evomagentic import Settings, build_graph, feedback
from evomagentic.backends.storage.home import Home
from support.command import command
from support.help_desk import MARKED, REFUND, serve
from support.memory_tasks import files_holding, memories
from support.scripted import script, solved
from support.skill_tasks import SORT, learned_sorting, skill_model, sort
from support.teaching_tasks import STRATEGY, digits

pytestmark = pytest.mark.settings(team="always", single_user=True)

CALLERS = {
    "a subject": {"context": {"subject": "7"}},
    "a user": {"context": {"user_id": 7}},
    "a thread": {"configurable": {"thread_id": "7"}},
    "nobody": {},
    "the operator": {"single_user": True},
}


def owner(result):
    return Home(Settings().home).runs.find(result.run_id).subject


def refunded(order, good=True, opening="", **given):
    result, _ = serve(opening + REFUND.format(order), **given)
    if good is not None:
        feedback(result.run_id, good)
    return result


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "team"), [(0, "auto"), (1, "always")])
def test_words_planted_wherever_a_callers_text_enters_reach_no_other_caller_and_no_export(seed, team):
    chance, planted = random.Random(seed), {}

    def word(caller):
        planted[new := "zq" + "".join(chance.choices(string.ascii_lowercase, k=8))] = caller
        return new

    def request(name, kind):
        # Each request of nobody's is another caller's.
        caller = (name, len(planted)) if name == "nobody" else name
        given, answer = {"tool_text": word(caller), "learn": "all", "team": team, **CALLERS[name]}, word(caller)
        if kind == "sorting":
            items = [word(caller) for _ in range(3)]
            text, answer = SORT.format(" ".join(items)), " ".join(sorted(items))
        else:
            text = f"I am {word(caller).title()}, at {word(caller)}. {REFUND.format(chance.randrange(1000, 2000))}"
        if kind == "follow-up":
            given["earlier"] = [(role, f"Remember {word(caller)}.") for role in ("system", "user", "assistant")]
        if kind == "file":
            (file := Path(f"{word(caller)}.csv").absolute()).write_text(f"id,{word(caller)}\n1,{word(caller)}\n")
            given["files"] = [file]
        result, sent = serve(text, **given)
        seen = {planted[found.lower()] for found in MARKED.findall(f"{sent} {result.answer} {result.used.skill}")}
        assert seen == {caller}, (name, kind)
        if chance.random() < 0.25:
            feedback(result.run_id, False, note=f"Call me {word(caller)}.", source="rating")
        note = f"refund {word(caller)} at once" if kind != "sorting" else ""
        feedback(result.run_id, chance.random() < 0.7, answer=answer, note=note)
        return result

    requests = [(name, kind) for name in CALLERS for kind in (chance.choice(["follow-up", "file"]), "sorting")]
    # Enough of one kind for a skill and a lesson. Only the operator's can serve others.
    requests += [("the operator", "sorting")] * 2
    chance.shuffle(requests)
    results = [request(*one) for one in [*requests, *((name, "refund") for name in CALLERS), ("a user", "sorting")]]
    # The test means something only if the learners did have things to give.
    assert {name[0] for result in results for name in result.used.memories} >= {"e"}

    command("export", "learned.zip")
    with zipfile.ZipFile("learned.zip") as archive:
        exported = archive.read("learned.json").decode()
    assert {caller for word, caller in planted.items() if word in exported.lower()} == {"the operator"}


def test_a_run_belongs_to_its_subject_else_its_user_else_its_thread_else_itself():
    thread, user = {"thread_id": "t"}, {"thread_id": "t", "user_id": "u"}
    given = [({"subject": "s", "user_id": "c"}, user), ({"subject": "", "user_id": "c"}, user), (None, user)]
    given += [(None, thread), ({"user_id": "x" * 300}, {}), (None, {}), (None, {})]
    owners = [
        owner(serve("Hello.", context=context, configurable=config, learn="none")[0]) for context, config in given
    ]
    assert owners[:4] == ["s", "user_id=c", "user_id=u", "thread_id=t"]
    assert len(owners[4]) <= 200 and owners[5].startswith("run=") and owners[5] != owners[6]
    assert owner(serve("Hello.", configurable=thread, single_user=True, learn="none")[0]) is None
    assert owner(serve("Hello.", configurable=user, single_user=True, learn="none")[0]) == "user_id=u"


def test_the_commands_runs_are_the_operators(server, monkeypatch):
    monkeypatch.delenv("EVOMAGENTIC_SINGLE_USER")
    run_id = command("run", "What is 6 times 7?", "--json", *server.will(*solved()).flags).json["run_id"]
    assert Home(Settings().home).runs.find(run_id).subject is None


def test_a_run_that_is_resumed_without_its_context_stays_its_subjects():
    settings, thread = Settings(learn="memory", review=True), {"configurable": {"thread_id": "t"}}
    graph = build_graph(script(*solved()), settings=settings, checkpointer=InMemorySaver())
    graph.invoke({"messages": [("user", "What is 6 times 7?")]}, thread, context={"subject": "ann"})
    graph.invoke(Command(resume="yes"), thread)
    assert [memory["subject"] for memory in memories()] == ["ann"]


@pytest.mark.slow
def test_under_auto_an_example_is_shown_only_once_the_type_has_gone_wrong():
    ann = {"context": {"subject": "ann"}, "learn": "auto"}
    refunded(1000, **ann), refunded(1001, **ann)
    for caller in (ann, {"learn": "auto"}):
        assert serve(REFUND.format(1002), frozen=True, **caller)[0].used.memories == []
    refunded(1003, good=False, **ann)
    assert serve(REFUND.format(1004), frozen=True, learn="auto")[0].used.memories == []
    assert serve(REFUND.format(1004), frozen=True, **ann)[0].used.memories


def test_an_export_holds_callers_text_only_when_asked():
    refunded(999, single_user=True)
    refunded(1000, context={"subject": "ann"}, opening="I am Quillfeather. ")
    for namespace, flags in (("plain", []), ("whole", ["--all-subjects"])):
        command("export", "learned.zip", *flags)
        there = ("--home", Path(namespace).absolute())
        assert command("import", "learned.zip", *there).code == 0
        assert any(b"Quillfeather" in path.read_bytes() for path in there[1].glob("*.db*")) == bool(flags)
    command("memory", "forget", "--subject", "ann", *there)
    assert not any(b"Quillfeather" in path.read_bytes() for path in there[1].glob("*.db*"))


def test_the_operators_skill_answers_a_caller_in_its_own_wording_and_keeps_nothing_of_theirs_in_its_folder():
    learned_sorting(trusted=True)
    result = sort(skill_model(), "kiwi quokka date", context={"subject": "ann"})
    assert (result.correct, result.usage.calls) == (True, 0)
    assert not any(path.parts[0] == "skills" for path in files_holding("quokka"))


@pytest.mark.parametrize(("strategy", "shared"), [(STRATEGY, True), ("Go through the digits, as in 987.", False)])
def test_the_operators_strategy_reaches_a_caller_unless_it_repeats_its_task(strategy, shared):
    digits(987, says={"strategy": f'{{"strategy": "{strategy}"}}'})
    sent = digits(4561, subject="ann", frozen=True)[1].sent("plan")
    assert (strategy in sent, "987" in sent) == (shared, False)
