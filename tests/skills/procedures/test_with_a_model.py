"""A model writes the functions that code cannot, and routes new wordings."""

import json
import re

from support.shop import Desk, desk_that_refunds, refunding

DECLARED = {
    "name": "refund-a-share",
    "description": "Refund a percentage of an order.",
    "parameters": [{"name": "share", "kind": "number"}, {"name": "order_id", "kind": "number"}],
    "wordings": ["Give back {share} percent of order {order_id}"],
}
CODE = """def solve(share, order_id):
    order = look_up_order(order_id=number_of(order_id))
    refund(order_id=number_of(order_id), amount=round(order["total"] * number_of(share) / 100, 2))
"""


def written(code):
    return f"```json\n{json.dumps(DECLARED)}\n```\n```python\n{code}```"


def desk_with_shares(*replies):
    desk, waiting = Desk(), list(replies)
    desk.model.answer = lambda role, text: waiting.pop(0) if role == "teacher" else None
    for order_id, share in ((101, 10), (102, 25), (103, 50), (104, 30)):

        def agent(call, order_id=order_id, share=share):
            call(
                "refund",
                order_id=order_id,
                amount=round(call("look_up_order", order_id=order_id)["total"] * share / 100, 2),
            )

        desk.shop.orders[order_id] = {"name": ["Quillon", "Zebedee", "Marigold", "Oswin"][order_id - 101]}
        desk.record(f"Give back {share} percent of order {order_id}", agent)
    desk.study()
    return desk


def test_a_function_is_repaired_against_the_gate_and_then_serves():
    desk = desk_with_shares(written(CODE.replace("100", "10")), written(CODE))

    first, second = (text for role, text in desk.model.prompts)
    assert "It failed" not in first
    assert "which are not the run's" in second
    assert desk.ask("Give back 20 percent of order 170").writes == [("refund", 170, 4.1)]


def test_the_prompt_holds_no_customers_own_words_and_hides_some_runs():
    ((_, prompt),) = desk_with_shares(written(CODE)).model.prompts

    assert not re.search("Quillon|Zebedee|Marigold|Oswin", prompt)
    assert "Give back 25 percent of order 102" in prompt
    assert "order_id=102" not in prompt


def test_a_function_that_only_remembers_what_it_was_shown_fails_and_is_not_asked_for_again():
    lookup = CODE.replace(
        'round(order["total"] * number_of(share) / 100, 2)', '{"101": 3.65, "103": 10.75, "104": 6.75}[order_id]'
    )
    desk = desk_with_shares(*[written(lookup)] * 3)
    desk.study()

    assert desk.skills() == []
    assert len(desk.model.prompts) == 3


def router(role, text):
    """It takes anything for a refund of the last number mentioned."""
    return {"procedure": "refund", "values": {"order_id": re.findall(r"\d+", text)[-1]}}


def desk_with_a_trusted_route():
    desk = desk_that_refunds()
    desk.model.answer = router
    for order_id in range(200, 210):
        request = f"I want a refund, order {order_id} took {'very ' * (order_id - 200)}long"
        assert desk.ask(request).writes == []
        desk.record(request, refunding(order_id), good=None)
        desk.study()
    return desk


def test_the_route_serves_new_wordings_and_follow_ups_once_it_has_matched_in_shadow():
    desk = desk_with_a_trusted_route()
    desk.model.prompts.clear()

    assert desk.ask("Reimburse my late order 1700").writes == [("refund", 1700, 20.5)]
    assert len(desk.model.prompts) == 1
    assert desk.ask("Then refund the late order", history=["Where is order 1717?"]).writes == []
    assert desk.ask("Refund the late order", history=["Where is order 1717?"]).writes == [("refund", 1717, 20.5)]


def test_a_local_model_is_not_asked_to_pick_a_skill_that_writes():
    desk = desk_with_a_trusted_route()
    desk.model.local = True
    desk.model.prompts.clear()

    assert desk.ask("Show my late order 1700").writes == []
    desk.record("I want a refund, order 300 was slow", refunding(300), good=None)
    desk.study()
    assert desk.model.prompts == []
    assert desk.ask("Order 7 is late, please refund it.").writes


def test_code_overrules_a_pick_that_leaves_words_or_numbers_unaccounted_for():
    desk = desk_with_a_trusted_route()
    for request in ("Do not refund late order 1700", "Refund half of late order 1700", "Refund $5 of late order 1700"):
        assert (request, desk.ask(request).writes) == (request, [])


def test_a_wrong_pick_takes_the_route_out_of_service_and_leaves_the_skill():
    desk = desk_with_a_trusted_route()
    desk.judge(desk.ask("Complain about my late order 1700").run_id, False)

    assert desk.ask("Reimburse my late order 1701").writes == []
    assert desk.ask("Order 7 is late, please refund it.").writes


def test_a_model_that_cannot_route_is_soon_left_alone():
    desk = desk_that_refunds()
    for order_id in range(200, 208):
        desk.record(
            f"I want a refund, order {order_id} took {'very ' * (order_id - 200)}long", refunding(order_id), good=None
        )
        desk.study()

    assert len(desk.model.prompts) == 2
