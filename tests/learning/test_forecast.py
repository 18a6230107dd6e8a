"""The import report's forecast, held against what a scripted agent then saves."""

import ast
import json
from pathlib import Path

import pytest

from evomagentic import LearningMiddleware, Settings, import_traces
from evomagentic.learning.shares import ratio
from support.command import command
from support.order_desk import Desk, Shop, chat, refund_request, requests
from support.triage import PROMPT, BagOfWords, tickets


def history(count):
    return [chat(text, subject=customer) for customer, text in requests(count)]


def settings_in(declaration):
    return {keyword.arg: ast.literal_eval(keyword.value) for keyword in ast.parse(declaration).body[0].value.keywords}


def model_calls(**settings):
    desk = Desk(LearningMiddleware(Settings(frozen=True, **settings)))
    for customer, text in list(requests(100))[70:]:
        desk.ask(text, customer)
    return len(desk.model.requests)


@pytest.mark.slow
def test_doing_what_each_line_says_saves_what_it_says():
    ahead, skills = import_traces(history(70), tools=Shop().tools).forecast.rungs
    assert (ahead.command, skills.command) == ('Settings(read_only=["get_order"])', "evomagentic skills review")
    Desk(middleware := LearningMiddleware(Settings(**settings_in(ahead.command)))).ask("Hello")
    middleware.wait()
    plain, declared = model_calls(), model_calls(**settings_in(ahead.command))
    assert 0.2 < ahead.calls.value == pytest.approx(1 - declared / plain, abs=0.05)
    assert command("skills", "approve", "--all").code == 0
    assert 0 < skills.calls.low <= (declared - model_calls(**settings_in(ahead.command))) / plain <= skills.calls.high


def test_a_kind_of_request_that_has_stopped_coming_is_not_counted_on():
    refunds = [chat(refund_request(100 + n), subject=f"c{n}", good=True, time="2026-03-01") for n in range(14)]
    later = [chat(f"Do you sell box {n}?", subject=f"d{n}", time="2026-03-02") for n in range(6)]
    report = import_traces([*later, *refunds], tools=Shop().tools, settings=Settings(read_only=["get_order"]))
    assert (report.skills, report.forecast.learned_from, report.forecast.replayed) == (1, 14, 6)
    assert [(rung.calls, rung.command) for rung in report.forecast.rungs] == [
        (None, ""),
        (None, "evomagentic skills review"),
    ]
    assert "took none of the later requests" in str(report)


def test_where_nothing_can_be_saved_nothing_is_advised():
    said = str(import_traces([{"messages": [["user", f"Poem {n}"], ["assistant", f"Verse {n}"]]} for n in range(12)]))
    assert "could be taken over yet" in said
    assert not any(advice in said for advice in ("--teacher", "Settings(", "evomagentic ", "To unlock"))


def test_each_budget_of_error_that_would_take_requests_has_its_line(monkeypatch):
    monkeypatch.setattr(
        "evomagentic.backends.embeddings.SentenceEmbedder.embed", lambda self, texts: BagOfWords().embed(texts)
    )
    usage = {"input_tokens": 100, "output_tokens": 10}
    records = [
        {"messages": [["system", PROMPT], ["user", text], {"role": "assistant", "content": queue, "usage": usage}]}
        | {"subject": f"c{n}"}
        for n, (text, queue) in enumerate(tickets(200))
    ]
    (rung,) = import_traces(records, settings=Settings(prices=(1000, 1000))).forecast.rungs
    assert (rung.command, rung.requests.value > 0.5) == ("Settings(max_error=0.05)", True)
    assert (rung.saved.calls, rung.saved.dollars) == pytest.approx((1000 * rung.calls.value, 110 * rung.calls.value))


def test_the_page_has_no_customers_words_unless_they_are_asked_for():
    records = [*history(12), {"messages": [{"role": "gift1001"}]}]
    Path("traces.json").write_text(json.dumps(records))
    for flags, is_quoted in (((), False), (("--examples",), True)):
        assert command("traces", "import", "traces.json", "--html", "report.html", *flags).code == 0
        page = Path("report.html").read_text()
        assert "Read ahead" in page and "Settings(read_only=[&#34;get_order&#34;])" in page
        assert [words in page for words in ("order 10", "gift1001")] == [is_quoted] * 2


def test_the_interval_covers_the_true_share_about_19_times_in_20():
    from random import Random

    chance, covered = Random(0), 0
    for _ in range(400):
        wholes = [chance.randint(2, 20) for _ in range(25)]
        share = ratio([whole * chance.choice([0, 0.2, 0.7]) for whole in wholes], wholes)
        covered += share.low <= 0.3 <= share.high
    assert 365 <= covered <= 392
    assert ratio([1] * 5, [1] * 5).low < 0.6 and ratio([0] * 5, [1] * 5).high > 0.4


def test_a_customer_who_returns_many_times_counts_as_one_sample():
    def forecast(namespace, customers):
        texts = (refund_request(100 + n) if n % 6 < 3 else f"Do you sell box {n}?" for n in range(60))
        lines = [chat(text, subject=f"c{n % customers}") for n, text in enumerate(texts)]
        settings = Settings(read_only=["get_order"], namespace=namespace)
        return import_traces(lines, tools=Shop().tools, settings=settings).forecast.rungs[0].calls

    many, few = forecast("many", 60), forecast("few", 6)
    assert few.value == many.value and few.high - few.low > 1.5 * (many.high - many.low)
