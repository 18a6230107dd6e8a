"""Find what a reviewer decided under `HumanInTheLoopMiddleware`.

An approval leaves no mark on the messages, so the question and its answer are read from the agent's checkpoints.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.constants import CONFIG_KEY_CHECKPOINTER

Decision = dict[str, Any]

_MOST_CHECKPOINTS = 30


def checkpointer_of(config: RunnableConfig) -> BaseCheckpointSaver[Any] | None:
    saver = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
    return saver if isinstance(saver, BaseCheckpointSaver) else None


def decisions_on(
    message: AIMessage, results: Sequence[ToolMessage], state: Mapping[str, Any], config: RunnableConfig, since: str
) -> dict[int, Decision]:
    """Find a reviewer's decisions on one message's calls, by each call's index. An unknown decision is `{}`.

    `since` is the id of the checkpoint from before the message.
    """
    found: dict[int, Decision] = {}
    for asked, decision in _reviews(config, since):
        for place, call in enumerate(message.tool_calls):
            same = (call["name"], call["args"]) == (asked["name"], asked["args"])
            if same and place not in found and asked.get("tool_call_id", call["id"]) == call["id"]:
                decision = decision or _inferred(call, results, state)
                found[place] = {key: decision[key] for key in ("type", "edited_action") if key in decision}
                break
    return found


def _inferred(call: ToolCall, results: Sequence[ToolMessage], state: Mapping[str, Any]) -> Decision:
    """Infer a decision from the call's result and the state, since `durability="exit"` does not save the answer."""
    marks = [result.additional_kwargs.get("lc_data", {}) for result in results if result.tool_call_id == call["id"]]
    if marks and "decision" in marks[0]:
        return {"type": marks[0]["decision"]}
    if (edits := state.get("hitl_edited_tool_calls")) is None:
        return {}
    return {"type": "edit", "edited_action": edits[call["id"]]} if call["id"] in edits else {"type": "approve"}


def _reviews(config: RunnableConfig, since: str) -> Iterator[tuple[dict[str, Any], Decision | None]]:
    """Each call that was put to a reviewer, and the answer."""
    if (saver := checkpointer_of(config)) is None:
        return
    thread = {name: config["configurable"].get(name, "") for name in ("thread_id", "checkpoint_ns")}
    thread["checkpoint_ns"] = thread["checkpoint_ns"].rpartition("|")[0]  # Its last part is the node at work.
    latest = saver.list({"configurable": thread}, limit=_MOST_CHECKPOINTS)
    if len(later := [saved for saved in latest if saved.checkpoint["id"] > since]) == _MOST_CHECKPOINTS:
        raise LookupError(f"there are over {_MOST_CHECKPOINTS} checkpoints since the model's message")
    for saved in later:
        writes = saved.pending_writes or ()
        answers = {
            task: value[-1] for task, kind, value in writes if kind == RESUME and isinstance(value, list) and value
        }
        for task, question in ((task, value[-1].value) for task, kind, value in writes if kind == INTERRUPT and value):
            if not isinstance(question, dict):
                continue
            if question.get("type") == "tool_approval":
                yield question, answers.get(task)
            elif calls := question.get("action_requests"):
                yield from zip_longest(calls, answers.get(task, {}).get("decisions", ()))
