from datetime import datetime, timedelta

import pytest

from evomagentic import Settings, remember
from support.command import command
from support.memory_tasks import UNRELATED, everything_sent, files_holding, memories, run
from support.scripted import solved

RULE = "Refunds over $100 need approval."


@pytest.mark.parametrize("learn", ["none", "skills", "auto"])
def test_a_rule_is_in_every_prompt_whatever_the_task_the_learners_and_the_budget(learn):
    name = remember(RULE, always=True, settings=Settings())
    result, model = run(solved(), UNRELATED, learn=learn, settings={"recall_tokens": 1}, context={"subject": "ann"})
    assert {text.count(RULE) for text in model.texts} == {1}
    assert result.used.memories == [name]


def test_a_rule_stays_in_its_namespace_and_with_its_subject():
    command("memory", "add", RULE, "--always", "--subject", "ann")
    assert RULE in everything_sent(UNRELATED, learn="none", context={"subject": "ann"})
    for context in ({"subject": "bob"}, {"subject": "ann", "namespace": "other"}, {}):
        assert RULE not in everything_sent(UNRELATED, learn="none", context=context)


def test_what_replaces_a_rule_is_a_rule_until_it_is_forgotten():
    older = remember(RULE, always=True, settings=Settings())
    newer = command("memory", "add", "Refunds over $250 need approval.", "--replaces", older[:8]).out.strip()
    assert [(memory["kind"], memory["status"]) for memory in memories()] == [("rule", "active"), ("rule", "superseded")]
    assert "$250" in (sent := everything_sent(UNRELATED, learn="none")) and RULE not in sent
    command("memory", "forget", newer)
    assert RULE in everything_sent(UNRELATED, learn="none")


def test_a_rule_that_is_forgotten_leaves_the_runs_that_it_was_in_force_for():
    name = remember("Never mention quokkas.", always=True)
    run(solved(), UNRELATED)
    command("memory", "forget", name)
    assert files_holding("quokkas") == []


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"text": " "}, "is empty"),
        ({"text": None}, "is a string"),
        ({"always": "no"}, "True or False"),
        ({"replaces": "f123"}, "no fact, rule or note 'f123'"),
        ({"expires": datetime.now() - timedelta(1)}, "in the past"),
    ],
)
def test_a_slip_is_named_and_stores_nothing(given, message):
    with pytest.raises(ValueError, match=message):
        remember(**{"text": RULE, **given}, settings=Settings())
    assert memories() == []
