"""How a run goes from plan to answer, through the compiled graph."""

import json
import re
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evomagentic.core.errors import InputError
from support.scripted import done, exact_plan, one_agent, onward, passed, plan, program, rejected, script, solve, solved

pytestmark = pytest.mark.settings(team="always")


@pytest.mark.parametrize(
    "lone",
    [
        one_agent("researcher"),
        exact_plan("researcher: Multiply."),
        exact_plan("researcher: Add.", "researcher: Halve."),
    ],
    ids=["one agent", "one step", "steps that are joined"],
)
def test_a_plan_of_one_step_that_went_well_needs_no_progress_call(lone):
    model = script(plan=lone, researcher="Six sevens.\n**Answer:** 42", critic=passed())
    result = solve(model)
    assert (result.status, result.answer, result.correct, result.rounds, result.replans) == ("done", "42", None, 1, 0)
    assert (result.usage.calls, result.usage.tokens, result.usage.cost_usd) == (3, 330, None)
    assert {role: usage.calls for role, usage in result.usage_by_role.items()} == {
        "manager": 1,
        "researcher": 1,
        "critic": 1,
    }
    assert result.verified_by == "critic"


def test_a_lone_step_that_failed_or_was_rejected_goes_to_the_manager():
    lone, progress = exact_plan("researcher: Multiply."), [onward("researcher", "Try again."), done("42")]
    failed = script(plan=lone, researcher=["", "", "It is 42."], progress=progress, critic=passed())
    assert solve(failed).answer == "42"
    wrong = script(plan=lone, researcher=["41", "It is 42."], progress=done("42"), critic=[rejected("No."), passed()])
    assert solve(wrong).answer == "42"
    assert wrong.roles == ["plan", "researcher", "verdict", "researcher", "progress", "verdict"]


@pytest.mark.parametrize(("kept", "answer"), [([], "B is 2."), (["A is 1"], "A is 1, B is 2.")])
def test_the_manager_joins_the_lone_step_of_a_replan_only_with_results_that_it_kept(kept, answer):
    model = script(
        plan=[plan("researcher"), exact_plan("researcher: Find B.", setback="B was not found.", given=kept)],
        researcher=["A is 1.", "B is 2."],
        progress=[onward("researcher", "Again.", progressing=False), done("A is 1, B is 2.")],
        critic=passed(),
    )
    result = solve(model, "Give A and B.", settings={"max_stalls": 0})
    assert (result.replans, result.answer) == (1, answer)


def test_one_agent_sees_what_another_produced_and_sees_it_once():
    model = script(
        plan("researcher: Find the rate.", "coder: Apply it.", guesses=["the sum is 200"]),
        "The rate is 0.175.",
        onward("coder", "Apply the rate."),
        program("print(200 * 0.175)"),
        done("35.0"),
        passed(),
    )
    assert solve(model).answer == "35.0"
    assert model.sent("coder").count("The rate is 0.175.") == 1
    assert "the sum is 200" in model.sent("coder")
    assert "Left of the plan:\n- coder: Apply it." in model.sent("progress")
    assert "35.0" in model.sent("progress", 1)


def test_prompts_only_grow_before_their_last_paragraph():
    model = script(plan("researcher"), "First.", onward("researcher", "More."), "Second.", done("x"), passed())
    solve(model)
    openings = [re.split("\n\n(?:You are the|Final answer|Left of the plan)", text)[0] for text in model.texts]
    assert all(later.startswith(earlier) for earlier, later in zip(openings, openings[1:], strict=False))  # noqa: RUF007
    assert all([message.type for message in request] == ["system", "human"] for request in model.requests)


def test_steps_in_a_row_for_one_agent_are_one_turn():
    model = script(exact_plan("researcher: Add.", "researcher: Halve."), *solved()[1:])
    assert solve(model).rounds == 1
    assert "Add.\nHalve." in model.sent("researcher")


@pytest.mark.parametrize("claim", [{}, {"one_agent": False}])
def test_a_lone_step_covers_the_whole_task_and_comes_without_guesses(claim):
    model = script(exact_plan("researcher: Find the 6.", guesses=["it is 13"], **claim), *solved()[1:])
    solve(model)
    assert "whole task" in model.sent("researcher")
    assert ("Find the 6." in model.sent("researcher")) == (not claim)
    assert "it is 13" not in model.sent("researcher")


def test_agents_with_nothing_to_work_on_are_not_offered(tmp_path):
    bare, attached = script(*solved()), script(*solved())
    (tmp_path / "a.txt").write_text("text")
    solve(bare)
    solve(attached, files=[str(tmp_path / "a.txt")])
    assert not any(name in bare.sent("plan") for name in ("file_manager", "tester", "critic", "planner"))
    assert "- file_manager" in attached.sent("plan")


def test_the_manager_cannot_finish_before_an_agent_has_a_result():
    model = script(plan("researcher"), "", "", done("42"), "It is 41.", done("41"), passed())
    result = solve(model)
    assert (result.status, result.answer, result.rounds) == ("done", "41", 2)


def critic_wanting(answer):
    """A critic whose verdict depends on the final answer that it is shown."""
    return lambda sent: passed() if f"Final answer: {answer}\n" in sent[-1].text else rejected("B and C are missing.")


def test_done_after_one_part_of_three_is_sent_back():
    model = script(
        plan("researcher"),
        researcher=["A is 1.", "B 2, C 3."],
        progress=[done("1"), done("1, 2, 3")],
        critic=critic_wanting("1, 2, 3"),
    )
    result = solve(model, "Give A, B and C.")
    assert (result.status, result.answer, result.verified_by, result.rounds) == ("done", "1, 2, 3", "critic", 2)
    assert all(text in model.sent("critic") for text in ("Give A, B and C.", "A is 1.", "Final answer: 1\n"))
    assert 'rejected the answer "1":\nB and C are missing.' in model.sent("researcher", 1)


@pytest.mark.parametrize(
    ("replies", "status", "verified_by"),
    [(["Hm.", "Well.", "Maybe."], "incomplete", None), (["Hm.", "Well.", passed()], "done", "critic")],
    ids=["no verdict", "a verdict at the third try"],
)
def test_a_critic_passes_an_answer_only_with_a_verdict(replies, status, verified_by):
    model = script(*solved()[:3], critic=list(replies))
    result = solve(model, settings={"max_rounds": 1})
    assert (result.status, result.answer, result.verified_by) == (status, "42", verified_by)
    assert len(model.to("critic")) == 3


@pytest.mark.parametrize("ledger", [done(""), '{"done": true, "turn": 1}'])
def test_the_answer_carries_the_result_itself(ledger):
    report = "\n".join(f"Line {n} of the report." for n in range(1000))
    assert solve(script(plan("researcher"), report, ledger, passed())).answer == report


def test_code_sees_a_loop_that_the_manager_calls_progress():
    again = [reply for n in range(4) for reply in (f"Try {n}.", onward("researcher", "Look it up!"))]
    new_plan = plan("coder: Compute it.", setback="Looking fails.", given=["Try 3 gave 6 and 7"])
    model = script(
        plan("researcher: look it up", "coder"), *again, new_plan, program("print(42)"), done("42"), passed()
    )
    result = solve(model)
    assert (result.status, result.rounds, result.replans) == ("done", 5, 1)
    assert "Try 0." in model.sent("plan", 1)
    assert "Try 0." not in model.sent("coder")
    assert all(text in model.sent("coder") for text in ("Looking fails.", "Try 3 gave 6 and 7", "Compute it."))


@pytest.mark.parametrize("word", [{"progressing": False}, {"in_loop": True}])
def test_the_managers_word_counts_as_a_stall(word):
    stalls = [reply for n in range(3) for reply in (f"Try {n}.", onward("researcher", f"Way {n}.", **word))]
    result = solve(script(plan("researcher"), *stalls), settings={"max_replans": 0})
    assert (result.status, result.answer) == ("incomplete", "Try 2.")
    assert "--max-replans" in result.reason


def test_progress_works_a_stall_off():
    turns = [r for n in range(6) for r in (f"Try {n}.", onward("researcher", f"Way {n}.", progressing=bool(n % 2)))]
    assert solve(script(plan("researcher"), *turns, *solved()[1:])).replans == 0


def test_rejections_lead_to_a_replan():
    tries = [reply for n in range(3) for reply in (f"It is {n}.", done(str(n)))]
    model = script(plan("researcher"), *tries, *solved()[:3], critic=critic_wanting("42"))
    result = solve(model)
    assert (result.status, result.answer, result.replans) == ("done", "42", 1)
    assert model.sent("plan", 1).count("B and C are missing.") == 3


def test_an_empty_replan_keeps_the_old_plan():
    stuck = ["Nothing.", onward("researcher", "Again.", progressing=False)]
    model = script(plan("researcher: The old way."), *stuck, plan(setback="Stuck."), *solved()[1:])
    assert solve(model, settings={"max_stalls": 0}).status == "done"
    assert "The old way." in model.sent("researcher", 1)


def test_the_planner_comes_when_a_step_proves_hard_and_its_advice_is_no_answer():
    model = script(plan("researcher"), "", "", onward("planner", "Split it."), "1. Add. 2. Halve.", done("Add"))
    result = solve(model, settings={"max_rounds": 2})
    assert (result.status, result.answer) == ("incomplete", "")
    assert "Do not carry them out" in model.sent("planner")


def test_the_critic_can_review_work_of_several_turns():
    steps = ["One.", onward("coder", "Next."), program("print(2)"), onward("critic", "Check both."), "Turn 2 is off."]
    model = script(plan("researcher"), *steps, onward("coder", "Mend it."))
    assert solve(model, settings={"max_rounds": 3}).answer == "2"  # A review is never itself the answer.
    assert ["- critic: " in model.sent("progress", call) for call in (0, 1)] == [False, True]
    assert all(text in model.sent("critic") for text in ("One.", "print(2)", "Check both."))
    assert "Turn 2 is off." in model.sent("progress", 2)


@pytest.mark.parametrize(
    ("limit", "flag", "calls"),
    [
        ({"max_rounds": 1}, "--max-rounds", 3),
        ({"max_tokens": 200}, "--max-tokens", 2),
        ({"max_cost": 0.0002, "prices": (1, 1)}, "--max-cost", 2),
    ],
)
def test_a_limit_gives_the_best_answer_so_far_and_the_reason(limit, flag, calls):
    result = solve(script(plan("researcher"), "About 40.", onward("coder", "Be exact.")), settings=limit)
    assert (result.status, result.answer, result.usage.calls) == ("incomplete", "About 40.", calls)
    assert flag in result.reason


@pytest.mark.slow
def test_the_time_limit_stops_the_wait_for_a_model():
    model = script(plan("researcher"), "About 40.", lambda messages: time.sleep(60))
    result = solve(model, settings={"timeout": 4})
    assert (result.status, result.answer) == ("incomplete", "About 40.")
    assert "--timeout" in result.reason


def test_a_cost_limit_needs_a_price():
    with pytest.raises(InputError, match="--prices"):
        solve(script(), settings={"max_cost": 1})


@pytest.mark.parametrize(
    ("task", "inputs", "cause"),
    [
        (" ", {}, "empty"),
        ("Sum it.", {"files": ["missing.csv"]}, "no file .*missing.csv"),
        ("Sum it.", {"files": [3]}, "list of paths"),
        ("Fix it.", {"workspace": "nowhere"}, "not a folder"),
        ("Fix it.", {"check": "true", "settings": {"sandbox": "monty"}}, "--sandbox none"),
        ("Fix it.", {"context": {"max_rounds": 0}}, "max_rounds"),
    ],
)
def test_bad_input_is_refused_before_any_call(task, inputs, cause):
    with pytest.raises(ValueError, match=cause):
        solve(script(), task, **inputs)


_REPLIES = st.one_of(
    st.sampled_from([*solved(), rejected("No."), onward("coder", "Go."), onward("nobody", ""), plan(), program("1/0")]),
    st.text(max_size=30),
    st.dictionaries(
        st.sampled_from(["done", "answer", "steps", "agent", "passed", "given", "next_agent"]),
        st.recursive(st.none() | st.booleans() | st.floats() | st.text(max_size=5), st.lists, max_leaves=3),
    ).map(json.dumps),
)


@pytest.mark.slow
@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(_REPLIES, min_size=1, max_size=12))
def test_whatever_the_model_says_a_run_ends_within_its_limits(replies):
    model = script(*map(str, replies * 60))
    result = solve(model, settings={"max_rounds": 3, "sandbox": "monty"})
    assert result.status in ("done", "incomplete")
    assert 1 <= result.rounds <= 3
    assert result.usage.calls == len(model.requests)
    assert result.status != "done" or (result.answer and "critic" in result.usage_by_role)


def test_an_answer_that_only_says_the_task_is_complete_gives_way_to_the_result():
    model = script(plan("researcher"), "apple fig pear", done("The whole task is complete."), passed())
    assert solve(model, "Sort pear, fig and apple.").answer == "apple fig pear"
