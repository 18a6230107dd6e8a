"""Trained decisions and the cheap model as users meet them, on the real encoder and under the shipped defaults."""

import subprocess
import sys
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from evomagentic import Learning, LearningMiddleware, Settings, build_graph, feedback, import_traces
from support.command import command
from support.memory_tasks import files_holding
from support.triage import PROMPT, queue_of, tickets

NEW = tickets(12, seed=1)


class Triage(BaseChatModel):
    model_name: str = "large"
    calls: int = 0
    chatty: bool = False

    @property
    def _llm_type(self):
        return "triage"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.calls += 1
        text = next(message.text for message in reversed(messages) if message.type == "human")
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        reply = AIMessage(f"About {text}" if self.chatty else queue_of(text), usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])


def conversation(request, *replies):
    said = [("system", PROMPT), ("user", request), *(("assistant", reply) for reply in replies)]
    return [{"role": role, "content": text} for role, text in said]


def history(count):
    return [{"messages": conversation(*pair), "subject": f"user{n}"} for n, pair in enumerate(tickets(count))]


def ask(agent, request):
    return agent.invoke({"messages": [("user", request)]})["messages"][-1]


@pytest.mark.slow
def test_imported_history_shows_what_would_be_saved_and_max_error_turns_it_on(either_database):
    import_traces(history(200))
    shown = command("policy", "show").out
    assert "among 3 answers" in shown and "At max_error 5% it would take" in shown and "It is off" in shown
    for max_error, calls in ((None, range(12, 13)), (0.05, range(5))):
        model, learning = Triage(), LearningMiddleware(Settings(max_error=max_error))
        agent = create_agent(model, system_prompt=PROMPT, middleware=[learning])
        assert [ask(agent, request).text for request, _ in NEW] == [queue for _, queue in NEW]
        learning.wait()
        assert model.calls in calls
    served = 12 - model.calls
    assert f"answered {served} requests, which saved about {110 * served:,} tokens" in command("policy", "show").out
    assert command("policy", "reset").code == 0 and "No trained decision" in command("policy", "show").out


@pytest.mark.slow
def test_a_new_process_serves_without_importing_torch():
    import_traces(history(150), settings=Settings(max_error=0.05))
    program = """
import sys
from evomagentic import Learning, Settings
from support.triage import PROMPT, tickets
learning = Learning(Settings(max_error=0.05, frozen=True))
asked = [[{"role": "system", "content": PROMPT}, {"role": "user", "content": text}] for text, _ in tickets(9, 1)]
print(any([learning.next_step(messages) for messages in asked]), "torch" in sys.modules)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.stdout == "True False\n", done.stderr


@pytest.mark.slow
def test_a_script_that_ends_at_once_still_trains(monkeypatch):
    import_traces(history(70))
    program = f"import evomagentic as e; e.Learning(e.Settings(max_error=0.1)).record({conversation(*NEW[0])})"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    monkeypatch.setenv("EVOMAGENTIC_FROZEN", "true")
    (decision,) = command("policy", "show", "--json").json["decisions"]
    assert (decision["max_error"], decision["obstacle"]) == (0.1, "")


@pytest.mark.slow
def test_an_own_loop_is_served_and_a_forgotten_subject_leaves_nothing(tmp_path):
    learning = Learning(Settings(max_error=0.1))
    for n, (request, queue) in enumerate([("Zembla-4417: my invoice is wrong", "billing"), *tickets(99)]):
        message = learning.next_step(conversation(request), subject=f"user{n}")
        learning.record(conversation(request, message["content"] if message else queue), subject=f"user{n}")
        if n % 10 == 9:
            learning.wait()
    assert command("policy", "show", "--json").json["decisions"][0]["served"]["requests"] > 5
    assert command("memory", "forget", "--subject", "user0").code == 0 and not files_holding("Zembla-4417")
    assert command("export", tmp_path / "all.zip", "--all-subjects").code == 0
    assert command("import", tmp_path / "all.zip", "--home", tmp_path / "other").code == 0
    assert command("policy", "show", "--json", "--home", tmp_path / "other").json["decisions"][0]["answers"] == 3


@pytest.mark.slow
def test_the_graph_gives_a_trained_decision_with_no_model_call():
    model = Triage()
    graph = build_graph(model, settings=Settings(max_error=0.2))
    results = [graph.invoke({"messages": [("user", request)]})["result"] for request, _ in tickets(70)]
    served = [result for result in results if result.used.policy == "decision"]
    assert [result.answer for result in results] == [queue for _, queue in tickets(70)]
    assert len(served) > 3 and not any(result.usage.calls for result in served)


@pytest.mark.slow
def test_the_middleware_gives_requests_to_the_cheap_model_once_outcomes_come(either_database):
    main, cheap = Triage(chatty=True), Triage(chatty=True, model_name="small")
    learning = LearningMiddleware(Settings(max_error=0.4), cheap_model=cheap)
    agent = create_agent(main, system_prompt=PROMPT, middleware=[learning])
    runs = [ask(agent, request).response_metadata["run_id"] for request, _ in tickets(22)]
    learning.wait()
    assert cheap.calls == 0
    for run_id in runs:
        feedback(run_id, True)
    for request, _ in tickets(25, seed=1):
        ask(agent, request)
        learning.wait()
    assert cheap.calls > 0 and main.calls + cheap.calls == 47
    assert f"It has taken {cheap.calls} request" in command("policy", "show").out
