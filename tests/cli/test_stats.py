"""`stats`, in the terminal, as JSON and in a browser."""

import shutil
from datetime import datetime
from pathlib import Path

import pytest
from langchain.agents import create_agent

from evomagentic import LearningMiddleware, Settings, build_graph, feedback, import_traces
from evomagentic.backends.storage.home import Home
from evomagentic.core.learner import Action
from evomagentic.core.usage import Usage
from support.command import command
from support.order_desk import Clerk, Desk, Shop, chat, confirmed_refunds, refund_request, requests
from support.scripted import native
from support.stepping import Stepping, always_cheap

MARKUP = "Where is order 7? <img src=x onerror=\"document.title='run'\"> [bold]"


def on(day, *texts, **options):
    """Requests on a day of March 2025, at $1 for a thousand tokens, with skills trusted."""
    settings = Settings(now=datetime(2025, 3, day, 12), prices=(1000, 1000), trust_skills=True)
    middleware = LearningMiddleware(settings, **options)
    results = [Desk(middleware).ask(text)["result"] for text in texts]
    middleware.wait()
    return results


@pytest.fixture
def two_weeks(isolated):
    """Three refunds by the agent. Then three by a skill, of which one is right and one wrong, and two look-ups."""
    by_agent = on(4, *map(refund_request, (101, 102, 108)))
    for result in by_agent:
        feedback(result.run_id, good=True)
    later = on(12, *map(refund_request, (109, 110, 100)), "Where is order 8?", MARKUP)
    feedback(later[0].run_id, good=True)
    feedback(later[1].run_id, good=False)
    learning = Usage(calls=1, input_tokens=100, cost_usd=0.1)
    Home.of(Settings()).runs.amend(later[-1].run_id, lambda result: {"learning_usage": learning})
    return by_agent, later


@pytest.mark.slow
def test_a_skills_saving_is_what_the_agent_spent_on_such_requests_net_of_learning(either_database, two_weeks):
    by_agent, later = two_weeks
    stats, each = command("stats", "--json").json, sum(result.usage.tokens for result in by_agent) / 3
    total, spent = stats["total"], sum(result.usage.tokens for result in by_agent + later)
    assert (total["requests"], total["served"]) == (8, 3)
    assert total["spent"] | {"seconds": 0} == pytest.approx(
        {"calls": 16, "tokens": spent, "seconds": 0, "dollars": spent / 1000}
    )
    net = total["net_saved"]
    assert (net["calls"], net["tokens"], net["dollars"]) == pytest.approx((7, 2 * each - 100, each / 500 - 0.1), 0.05)
    assert [(rung["name"], rung["requests"], rung["wrong"]) for rung in stats["rungs"]] == [("Skills", 3, 1)]
    assert [(w["monday"], w["requests"], w["served"]) for w in stats["weeks"]] == [
        ("2025-03-03", 3, 0),
        ("2025-03-10", 5, 3),
    ]
    refunds = stats["kinds"][0]
    assert (refunds["requests"], refunds["served"], refunds["right"], refunds["wrong"]) == (6, 3, 1, 1)
    assert "get_order" in stats["without_a_skill"]


def test_the_terminal_shows_tables_and_says_that_savings_are_estimates(two_weeks, monkeypatch):
    out = command("stats").out
    for said in (
        "8 requests: 16 calls",
        "3 (38%)",
        "Net saving: 7 calls",
        "2025-03-10",
        "Savings are estimates",
    ):
        assert said in out
    assert "only 2 distinct requests did not fail" in out.partition("The most expensive kinds that no skill serves")[2]
    monkeypatch.setenv("EVOMAGENTIC_NOW", "2025-03-13T09:00:00")
    recent = command("stats", "--days", "3", "--json").json["total"]
    assert (recent["requests"], recent["saved"]["calls"]) == (5, 8)


def test_shadow_and_imports_are_counted_apart():
    import_traces([*(line | {"time": "2025-03-01"} for line in confirmed_refunds()), chat("Hello", time="2025-03-01")])
    on(4, refund_request(109), "Where is order 8?", shadow=True)
    out = command("stats").out
    assert "2 requests: 6 calls" in out
    assert "In shadow, skills would have served 1 (50%) of 2 requests: 1 matched the agent, 0 differed." in out
    assert "5 imported traces are not counted as requests." in out


@pytest.mark.slow
def test_read_ahead_is_forecast_until_a_tool_is_declared_and_then_measured():
    def spent(texts, **settings):
        desk = Desk(middleware := LearningMiddleware(Settings(prices=(1000, 1000), **settings)))
        for customer, text in texts:
            desk.ask(text, customer)
            middleware.wait()
        return len(desk.model.requests), desk.model.tokens

    earlier, later = (texts := list(requests(30)))[:20], texts[20:]
    spent(earlier)
    assert 'declare them: Settings(read_only=["get_order"])' in command("stats").out
    plain, ahead = spent(later, namespace="other"), spent(later, read_only=["get_order"])
    stats = command("stats", "--json").json
    ((name, saved),) = [(rung["name"], rung["saved"]) for rung in stats["rungs"]]
    assert (name, saved["calls"] > 3) == ("Read ahead", True)
    assert (saved["calls"], saved["tokens"]) == pytest.approx((plain[0] - ahead[0], plain[1] - ahead[1]), 0.1)
    assert "Read ahead" not in [rung["name"] for rung in stats["forecast"]["rungs"]]


def test_a_trained_decision_spares_its_call_and_the_cheap_model_the_difference_in_price():
    class Priced(Clerk):
        def _generate(self, *given, **options):
            result = super()._generate(*given, **options)
            result.generations[0].message.response_metadata = {"model_provider": "openai", "model_name": self.name}
            return result

    def ask(*learners):
        middleware = LearningMiddleware(learners=learners, cheap_model=Priced(name="gpt-4.1-mini"))
        agent = create_agent(Priced(name="gpt-4.1"), Shop().tools, middleware=[middleware])
        usage = agent.invoke({"messages": [("user", "Any boxes?")]})["result"].usage
        middleware.wait()
        return usage

    main, cheap = ask(), ask(always_cheap())
    ask(Stepping(lambda trace: Action(reply="No.", by="policy")))
    decided, passed_on = (rung["saved"] for rung in command("stats", "--json").json["rungs"])
    assert (decided["calls"], decided["dollars"]) == pytest.approx((1, main.cost_usd), 0.01)
    assert (passed_on["calls"], passed_on["dollars"]) == pytest.approx((0, main.cost_usd - cheap.cost_usd), 0.01)


def test_the_graphs_tasks_are_sorted_by_type():
    graph = build_graph(native(*["Oslo."] * 3))
    for kind in ("capitals", "capitals", "rivers"):
        graph.invoke({"messages": [("user", f"Name one of the {kind}.")], "task_type": kind})
    stats = command("stats", "--json").json
    assert (stats["without_a_skill"], stats["unpriced"]) == (["tasks of type capitals"], 3)


def test_an_empty_home_says_so_and_is_not_made():
    assert "no runs" in command("stats").err
    assert command("stats", "--json").json["total"]["requests"] == 0
    assert command("stats", "--html", ".").code == 2
    assert not Settings().home.exists()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_page_in_a_browser(two_weeks):
    from playwright.sync_api import sync_playwright

    assert command("stats", "--html", "plain.html").code == 0 and "rder 1" not in Path("plain.html").read_text()
    assert command("stats", "--html", "out/stats.html", "--examples").code == 0
    with sync_playwright() as playwright:
        page, seen = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("console", lambda message: seen.append(message.text))
        page.on("request", lambda request: seen.append(request.url))
        page.goto(address := Path("out/stats.html").absolute().as_uri())
        assert (seen, page.title()) == ([address], "evomagentic stats: default")
        assert page.locator("dd").all_inner_texts()[:2] == ["8", "8 (33%)"]
        assert page.get_by_text(MARKUP).first.is_visible()
        widths = [bar.bounding_box()["width"] for bar in page.locator(".chart .saved").all()]
        assert widths[0] == 0 < widths[1]
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
