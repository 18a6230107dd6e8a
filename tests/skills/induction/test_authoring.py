"""The teacher writes functions and rules. Its replies here are model-written."""

import json
from datetime import timedelta

from evomagentic.skills.induction import review
from evomagentic.skills.induction.authoring import with_rules, written
from evomagentic.skills.induction.checks import with_checks
from evomagentic.skills.induction.function import only_declines_more
from support.drafting import NOW, Bench, orders, refunds

DECLARED = {
    "name": "refund-share",
    "description": "Refund a share of an order.",
    "parameters": [{"name": "percent", "kind": "number"}, {"name": "order_id", "kind": "number"}],
    "wordings": ["Refund {percent}% of order {order_id}"],
}
CODE = """def solve(percent, order_id):
    order = get_order(order_id=number_of(order_id))
    refund(order_id=number_of(order_id), amount=round(order["total"] * number_of(percent) / 100, 2))
    return "All done!"
"""


class Teacher:
    def __init__(self, *replies):
        self.replies, self.prompts, self.said = list(replies), [], []

    def ask(self, role, text):
        self.prompts.append(text)
        return self.replies.pop(0) if self.replies else None

    def say(self, text):
        self.said.append(text)


def function(code=CODE):
    return f"```json\n{json.dumps(DECLARED)}\n```\n```python\n{code}```"


def shares():
    def agent(do, percent, n):
        do.refund(order_id=n, amount=round(do.get_order(order_id=n)["total"] * percent / 100, 2))

    bench = Bench(get_order=orders(buyer=lambda n: ["Okoro", "Lund", "Ruiz", "Rao"][n % 4] + " Jo"))
    return bench.teach("Refund {}% of order {}", agent, (10, 1200), (25, 1201), (50, 1202), (20, 1203))


def test_a_function_that_the_teacher_writes_is_repaired_tested_and_given_checks():
    bench, hidden_call = shares(), CODE.replace('order["total"]', 'get_order(order_id=1)["total"]')
    teacher = Teacher(function(hidden_call), function(CODE.replace("100", "10")), function())
    assert bench.drafts == []

    (draft,) = written(bench.runs, lambda templates: bench.runs, teacher)

    assert "a statement of its own" in teacher.prompts[1]
    assert "which the agent called with other arguments" in teacher.prompts[2]
    assert not any(name in prompt for name in ("Okoro", "Lund", "Ruiz") for prompt in teacher.prompts)
    assert bench.ask("Refund 40% of order 9001", draft.skill)[:3] == ([("refund", 9001, 11.0)], None, None)
    assert bench.ask("Refund 90% of order 9001", draft.skill).reason == "percent is outside the tested range"


def test_no_reply_is_told_apart_from_a_function_that_fails():
    bench, wrong = shares(), function(CODE.replace("100", "10"))

    assert written(bench.runs, lambda templates: bench.runs, Teacher()) is None
    assert written(bench.runs, lambda templates: bench.runs, Teacher(wrong, wrong, wrong)) == []


def test_the_prompts_rules_become_checks_that_outlast_widening_and_say_whether_they_fired():
    window, consent, small = "Refund only within 30 days.", "Ask before you refund a gift.", "Never refund over $500."
    bench = refunds(f"{window} {consent} {small}", sent=lambda n: f"{NOW - timedelta(2 + n % 9):%Y-%m-%d}")
    rules = [
        {"rule": window, "condition": 'age_of(order["sent"]) <= 30'},
        {"rule": small, "condition": 'order["total"] <= 500'},
        {"rule": consent, "condition": None},
        {"rule": "Refund on Mondays only.", "condition": "today.weekday() == 0"},
        {"rule": "Never refund", "condition": "refund(order_id=1, amount=9999)"},
        {"rule": "Ask before", "condition": "False"},
    ]
    before, teacher = bench.skill, Teacher(f"```json\n{json.dumps({'rules': rules})}\n```")

    skill, unchecked = with_rules(before, bench.runs, teacher)

    assert window in teacher.prompts[0]
    assert unchecked == [consent, "Never refund", "Ask before"]
    assert only_declines_more(skill, before)
    bench.reads["get_order"].odd = {"sent": "2030-01-01"}
    bench.record("Refund order 9001.", lambda do: do.get_order(order_id=9001) and "That is too late.")
    skill = with_checks(skill, bench.runs)
    assert bench.ask("Refund order 9001.", skill).reason == f'the rule "{window}" may apply'
    assert dict(review.rules(skill, bench.runs)) == {window: True, small: False}
