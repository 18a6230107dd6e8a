"""The assistant: one agent with the conversation and every tool. It takes a task before the manager and the team do."""

import json
import re
import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool

from evomagentic.agents.custom_agent import CustomAgent
from evomagentic.agents.prompting import sandbox_for, say, system_message
from evomagentic.agents.tool_loop import ToolLoop, work_of
from evomagentic.agents.tools import workspace
from evomagentic.agents.tools.vision import vision_tools
from evomagentic.agents.tools.web import web_tools
from evomagentic.backends.models.content import blocks_of
from evomagentic.backends.models.inserted_calls import refusal
from evomagentic.backends.models.prompt import Prompt
from evomagentic.core.clipping import one_line, storable
from evomagentic.core.episode import FORMS
from evomagentic.core.errors import OutageError
from evomagentic.core.learner import Advice
from evomagentic.core.ledgers import ASSISTANT, SKILL_WRITER
from evomagentic.core.trace import ModelCall
from evomagentic.core.usage import Usage
from evomagentic.core.words import words
from evomagentic.learning.advice import advice_of_runs, advised, is_on_answers, runs_in, stated
from evomagentic.learning.messages import OURS
from evomagentic.learning.steps import CHEAP
from evomagentic.runtime.learner_steps import LearnerSteps
from evomagentic.runtime.member import NO_REPLY, Report
from evomagentic.runtime.questions import ask
from evomagentic.runtime.run import Run

HAND_OVER = "hand_over"


@dataclass(frozen=True)
class AssistantTurn:
    """What came of the assistant's turn. It has answered if its report is `ok` and is not advice."""

    report: Report
    streamed_as: str | None = None
    """The id of the reply's message, if it was streamed."""


async def assist(run: Run, stream: bool) -> AssistantTurn:
    """Work until there is a reply, or until it hands over or is stuck. Tool calls join the conversation."""
    tools, steps = run.with_learned_tools(run.task.text, _tools(run)), LearnerSteps(run)
    form = next((advice.text for advice in run.advice if _comes_afterwards(run, advice)), "")
    stream = stream and not form
    loop = ToolLoop(run, ASSISTANT, _prompt(run, tools), tools, free_text=True, streams=stream)
    while message := await _next_message(run, loop, steps, {tool.name for tool in tools}):
        is_models = not (message.id or "").startswith(OURS)
        is_streamed = stream and is_models
        if not message.tool_calls:
            if form and is_models:
                return AssistantTurn(await _restated(loop, message.text, form))
            return AssistantTurn(Report(message.text, loop.work), message.id if is_streamed else None)
        message.id, earlier = message.id or str(uuid.uuid4()), len(loop.messages)
        if not is_streamed:
            run.stream(message)
        direct = await loop.call_tools(message)
        for result in loop.messages[earlier + 1 :]:
            run.stream(result)
        run.messages += loop.messages[earlier:]
        if direct is not None:
            return AssistantTurn(Report(direct, loop.work))
        done = [step for step in loop.steps if not (step.built_in and step.call["name"] == HAND_OVER)]
        if len(done) < len(loop.steps):
            return AssistantTurn(Report(f"{message.text}\n{say('handed_over')}".strip(), work_of(done), advice=True))
        if loop.is_stuck():
            return AssistantTurn(Report(say("went_in_circles"), loop.work, ok=False))
    return AssistantTurn(Report(NO_REPLY.result, loop.work, ok=False))


def _comes_afterwards(run: Run, advice: Advice) -> bool:
    """Whether this is the wanted form of the answer, and the model is to be told it only after it has replied.

    A small model cannot both work a problem out and keep to a form. A local one has the conversation cached, so the
    second call is quick.
    """
    return advice.sources == (FORMS,) and run.models.is_local(ASSISTANT) and not run.services.response_format


async def _restated(loop: ToolLoop, reply: str, form: str) -> Report:
    """Ask for the reply again in the wanted form. The first reply becomes the working.

    The first reply stands if the second has any word or number that it lacks, as when an example has been copied.
    """
    loop.tell(form)
    message = await loop.ask()
    if message is None or message.tool_calls or not _words_of(message.text) <= _words_of(reply):
        return Report(reply, loop.work)
    return Report(message.text, f"{loop.work}\n{reply}".strip())


def _words_of(text: str) -> set[str]:
    """With 84,000 as 84000, and 88.0 as 88."""
    return set(words(re.sub(r"(?<=\d),(?=\d{3})|\.0+\b", "", text)))


async def _next_message(run: Run, loop: ToolLoop, steps: LearnerSteps, offered: Collection[str]) -> AIMessage | None:
    """A learner's step, or else the cheap model's if the policy trusts it with this, or else the assistant's own."""
    action, calls, reasons = steps.next(loop.exchange), list[ModelCall](), dict[str, str]()
    if not action.declined:
        loop.add(message := steps.take())
        return message

    async def asked(role: str) -> AIMessage | None:
        before, message = run.meter.usage.get(role, Usage()), None
        try:
            return (message := await loop.ask(CHEAP if role == CHEAP else None))
        finally:
            model, spent = run.services.models.for_role(role).model.name, run.meter.usage.get(role, Usage())
            text = storable(message.text) if message and message.tool_calls else ""
            calls.append(ModelCall(model=model, usage=_since(before, spent), text=text, cheap=role == CHEAP))

    tried = None
    if action.model == "cheap" and CHEAP in run.services.models.roles:
        main = run.services.models.for_role(ASSISTANT).model.chat
        if (fault := refusal(main, loop.exchange) if offered else None) is None:
            try:
                tried = await asked(CHEAP)
            except OutageError as error:
                fault = f"the cheap one failed: {one_line(str(error), 200)}"
            if tried and all(call["name"] in offered for call in tried.tool_calls):
                steps.asked(*calls)
                return tried
        reasons = {CHEAP: f"the main model took over, since {fault or 'the cheap one gave no usable reply'}"}
    if loop.has_asked_another:
        loop.take_over(undo=tried is not None)
    reply = await asked(ASSISTANT)
    steps.asked(*calls, reasons=reasons)
    return reply


def _since(before: Usage, now: Usage) -> Usage:
    spent = {name: value - (getattr(before, name) or 0) for name, value in now if value is not None}
    return Usage(**spent)


def _tools(run: Run) -> list[BaseTool]:
    """Every tool costs tokens in every call, so a built-in one comes only where it applies."""
    users, web = run.services.tools, web_tools(run)
    capable = run.services.models.for_role(ASSISTANT).model.chooses_tools_well
    tools: list[BaseTool] = []
    if run.has_files:
        tools += [*workspace.reading(run), *workspace.writing(run), *workspace.running(run), *vision_tools(run)]
        tools += workspace.organising(run) if run.task.workspace else []
    elif run.task.check:
        tools += [*workspace.writing(run), *workspace.running(run)]
    elif web:
        tools += [*workspace.reading(run), *workspace.running(run)[:1]]
    elif capable and not users:
        tools += workspace.running(run)[:1]
    own = [member for member in run.services.team.values() if isinstance(member, CustomAgent)]
    tools += [*web, *_asking(run)]
    if capable or tools or users or own:
        offers = {member.name: member.offer(run) for member in own}
        tools.append(
            workspace.built_in(
                HAND_OVER,
                _hand_over,
                say("hand_over", agents=offers, codes=any(tool.name == "run_python" for tool in tools)),
            )
        )
    return [*(tool for tool in tools if all(tool.name != given.name for given in users)), *users]


def _hand_over() -> str:
    return "The team takes over."


def _asking(run: Run) -> list[BaseTool]:
    """Without `ask`, a question is simply the reply."""

    def ask_user(question: str) -> str:
        answer = ask(run, "question", [run.place, question], question)
        run.note_outside()
        return answer or "The user has nothing to add."

    description = "Ask the user what only they can know, and wait for the answer."
    return [workspace.built_in("ask_user", ask_user, description)] if run.settings.asks else []


def _prompt(run: Run, tools: Sequence[BaseTool]) -> Prompt:
    """The conversation as it is. What the task comes with follows its text.

    What was learned follows the system prompt as the conversation opens, since a small model solves an example that
    comes after its task. Later turns' advice is appended to their requests.
    """
    form, runs_programs = run.services.response_format, any(tool.name == "run_python" for tool in tools)
    with_it = say(
        "assistant_task",
        surroundings=run.state["surroundings"],
        sandbox=sandbox_for(run) if runs_programs and (run.has_files or not run.sandbox.has_shell) else "",
        check=run.task.check,
        schema=json.dumps(form.model_json_schema(), ensure_ascii=False) if form else "",
    )
    request: BaseMessage = run.request
    if with_it:
        blocks = [*blocks_of(request), {"type": "text", "text": with_it}]
        request = HumanMessage(f"{request.content}\n\n{with_it}" if isinstance(request.content, str) else list(blocks))
    given = [request if message is run.request else message for message in run.conversation]
    earlier = advice_of_runs(run.services.home, run.settings, runs) if (runs := runs_in(given)) else {}
    advice = {
        run_id: _advice([one for one in recalled if not _comes_afterwards(run, one)])
        for run_id, recalled in {**earlier, run.state["run_id"]: run.advice}.items()
    }
    told = advised(given, run.state["run_id"], advice, opens_with_notes=True)
    request = next(sent for sent, message in zip(told.messages, given, strict=True) if message is request)
    messages = [*_sendable(told.messages), *run.state["messages"][len(given) :]]
    if isinstance(messages[-1], AIMessage):  # Another node has spoken since. Providers want the user to speak last.
        messages = [*(message for message in messages if message is not request), request]
    parts = [system_message(run, alone=True), told.opening] if tools or told.opening or _needs_ours(run) else []
    system = "\n\n".join(filter(None, parts))
    return Prompt(system, exchange=tuple(messages))


def _needs_ours(run: Run) -> bool:
    """With nothing to tell it, the default model gets no system message, since it is right more often under its own."""
    model = run.services.models.for_role(ASSISTANT).model
    has_rules = any(message.type == "system" for message in run.conversation)
    return has_rules or not model.has_its_own_opening or run.now.date() != datetime.now(run.now.tzinfo).date()


def _sendable(messages: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    """Earlier turns as any provider takes them: without thinking, and with no call or result that lacks the other."""
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    asked = {call["id"] for message in messages if isinstance(message, AIMessage) for call in message.tool_calls}
    for message in messages:
        if isinstance(message, AIMessage):
            calls = [call for call in message.tool_calls if call["id"] in answered]
            yield from [AIMessage(str(message.text), tool_calls=calls)] if calls or message.text else ()
        elif message.type != "system" and (not isinstance(message, ToolMessage) or message.tool_call_id in asked):
            yield message


def _advice(given: Sequence[Advice]) -> list[Advice]:
    """It does the researcher's and the coder's work, so it gets what a learner has only for them."""
    chosen = [advice for role in (None, ASSISTANT) for advice in given if advice.role == role]
    for role in ("researcher", "coder", SKILL_WRITER):
        known = {source for advice in chosen for source in advice.sources}
        chosen += [advice for advice in given if advice.role == role and known.isdisjoint(advice.sources)]
    has_records = len(stated(chosen)) + sum(map(is_on_answers, chosen)) < len(chosen)
    return [Advice(text=say("records")), *chosen] if has_records else chosen
