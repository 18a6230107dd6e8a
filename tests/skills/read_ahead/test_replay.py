from datetime import datetime

from evomagentic.core.learner import Action, PlannedCall
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import BY_READ_AHEAD, ModelCall, Trace, TracedCall, TracedMessage
from evomagentic.skills.read_ahead.replay import replay, turns_of

LOOK = TracedCall(name="look", args={"id": 7}, result="open", step=0)
CLOSE = TracedCall(name="close", args={"id": 7}, result="closed", step=1)
LAST = Trace(
    run_id="r",
    time=datetime(2026, 1, 1),
    tools=(ToolSpec(name="look", read_only=True), ToolSpec(name="close")),
    history=(TracedMessage(role="user", text="Ticket 7."), TracedMessage(role="assistant", text="What about it?")),
    request="Close it.",
    calls=(LOOK, CLOSE, LOOK.model_copy(update={"step": 2, "result": "shut"})),
    model_calls=tuple(ModelCall(step=step) for step in range(4)),
    reply="Done.",
)


def played(*actions, samples=None):
    left = list(actions)
    return replay(list(turns_of(LAST)), lambda trace: left.pop(0) if left else None, samples)


def reading(*ids):
    calls = tuple(PlannedCall(name="look", args={"id": number}) for number in ids)
    return Action(calls=calls, together=True, by=BY_READ_AHEAD)


def test_with_no_learner_the_conversation_is_the_recording():
    assert played()[-1].trace == LAST


def test_a_read_made_in_an_earlier_turn_spares_the_model_call_that_asked_for_it():
    first, second = played(reading(7))

    assert [(call.result, call.agent) for call in first.trace.calls] == [("open", BY_READ_AHEAD)]
    assert [call.name for call in second.trace.calls] == ["close", "look"]
    assert [call.step for call in second.trace.model_calls] == [0, 1, 2]
    assert second.trace.history[1].calls == first.trace.calls
    assert not first.wasted


def test_a_read_that_the_agent_makes_only_after_a_write_or_never_is_wasted():
    first, _ = played(reading(7), reading(7, 8), samples={"look": "another"})

    assert [(call.args["id"], call.result) for call in first.wasted] == [(7, "another"), (8, "another")]
    assert not first.wrong


def test_a_skill_is_wrong_if_it_writes_otherwise_or_leaves_a_write_out():
    def closing(number):
        return Action(calls=(PlannedCall(name="close", args={"id": number}),))

    done = Action(reply="It is closed.", source="close-ticket")

    right = played(None, closing(7), done)[-1]
    assert (right.wrong, right.source, right.trace.model_calls) == (False, "close-ticket", ())
    assert played(None, closing(8), done)[-1].wrong
    assert played(None, reading(7), done)[-1].wrong
