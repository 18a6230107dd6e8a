"""Runs that are checkpointed in the home, and so can go on after a crash, an outage, a limit or a question."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt

from evomagentic.backends.storage.erasure import erase_choices, erase_runs
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.runs import StoredRun
from evomagentic.core.clipping import storable
from evomagentic.core.errors import InputError
from evomagentic.core.events import Event, wants_tokens
from evomagentic.core.result import FINAL, Result
from evomagentic.core.task import Task
from evomagentic.graph.builder import compile_graph
from evomagentic.learning.outcomes import apply_key
from evomagentic.learning.service import Notify
from evomagentic.runtime.services import Services

_STALE_LOCK_WAIT = 120
"""Seconds. PostgreSQL takes up to a minute to release the lock of a machine that has died."""


def require_checkpoint(home: Home, run: StoredRun) -> None:
    if home.database.checkpointer.get({"configurable": {"thread_id": run.thread_id or run.id}}) is None:
        raise InputError(
            f"Run {run.id} has no checkpoint in this home: it was pruned, or a skill ran it alone. Follow it up with "
            "`run --continue`. If a Python program started it, resume it from that program, with the same checkpointer."
        )


class Runner:
    """Runs one task at a time, on the calling thread, so that Ctrl-C interrupts whatever is running."""

    def __init__(self, services: Services) -> None:
        self.home = services.home
        self.run_id: str | None = None
        """The current run's id, once it has one."""
        self.streams = False
        """Whether the listener gets the assistant's reply token by token."""
        self._given = services
        self._options: dict[str, Any] = {}
        self._services = replace(services, listener=self._on_event, embedded=False)
        self._graph = compile_graph(self._services, self.home.database.checkpointer)

    def twin(self) -> "Runner":
        """Return a runner for another thread, which shares this one's models and learners."""
        return Runner(self._given)

    def _on_event(self, event: Event) -> None:
        if event["kind"] != "token":
            self.run_id = event["run_id"]
        if event["kind"] == "started":
            self.home.runs.save_options(event["run_id"], self._options)
        if self._given.listener:
            self._given.listener(event)

    def start(self, task: Task, options: dict[str, Any], label: str = "run", after: StoredRun | None = None) -> Result:
        """Run a task, as the next turn of the conversation that `after` is a part of if that is given.

        `options` are stored for whoever resumes the run. The graph never sees them.
        """
        self.run_id, self._options = None, options
        if after and not (after.thread_id and "flags" in after.options):
            raise InputError(f"Run {after.id} was not started by this command, so its conversation is not here.")
        thread = after.thread_id if after and after.thread_id else f"{label}/{secrets.token_hex(8)}"
        config: RunnableConfig = {"configurable": {"thread_id": thread}}
        given = {
            "messages": [("user", task.text)],
            "files": [str(path) for path in task.files],
            "workspace": task.workspace and str(task.workspace),
            "check": task.check and storable(task.check),
            "task_type": task.type and storable(task.type),
        }
        with self.home.holding(thread):
            if after and not self._graph.get_state(config).values:
                self._graph.update_state(config, self._state_from_records(after), as_node="learn")
            return self._invoke(given, config)

    def _state_from_records(self, last: StoredRun) -> dict[str, Any]:
        """Rebuild a conversation that has no checkpoint: it was pruned, or a skill ran without the graph."""
        runs = self.home.runs.conversation(last)
        messages = [
            pair for run in runs for pair in (("user", run.task.text), ("ai", run.result.answer or "No answer."))
        ]
        names = dict.fromkeys(path.name for run in runs for path in run.task.files)
        present = [path.name for path in self.home.attachments(runs[0].id, list(names)) if path.exists()]
        return {"messages": messages, "folder_id": runs[0].id, "attachments": present}

    def start_or_resume(self, task: Task, options: dict[str, Any], label: str) -> Result:
        """Resume the last run with this label. Start a new run if there is none, or its result was delivered."""
        with self.home.holding(label, _STALE_LOCK_WAIT if self.home.shared else 0):
            earlier = self.home.runs.latest_labelled(label)
            if earlier is None or earlier.options.get("delivered"):
                return self.start(task, options, label)
            if earlier.status in FINAL:
                return earlier.result
            return self.resume(earlier.model_copy(update={"task": task}), options)

    def delivered(self, result: Result) -> None:
        if result.status in FINAL:
            self.home.runs.save_options(
                result.run_id, {**self.home.runs.find(result.run_id).options, "delivered": True}
            )

    def resume(self, run: StoredRun, options: dict[str, Any], answer: str | None = None) -> Result:
        self.run_id, self._options = run.id, options
        thread: RunnableConfig = {"configurable": {"thread_id": run.thread_id or run.id}}
        with self.home.holding(run.thread_id or run.id):
            require_checkpoint(self.home, run)
            state = self._graph.get_state(thread)
            if state.next == ("intake",) and "run_id" not in state.values:
                # The run died during intake, before any call. Resuming would give it a new id and orphan its record.
                erase_runs(self.home, run.namespace, [run.id])
                erase_choices(self.home, run.id)
                given = {"text": state.values["messages"][-1].text, "check": state.values.get("check")}  # Unredacted.
                return self.start(
                    run.task.model_copy(update=given), options, (run.thread_id or "run").partition("/")[0]
                )
            if state.values.get("run_id", run.id) != run.id:
                raise InputError(f"The conversation has gone on since run {run.id}. Follow up with `run --continue`.")
            self.home.runs.save_options(run.id, options)
            if state.interrupts:
                return (
                    self._invoke(Command(resume={state.interrupts[0].id: answer}), thread)
                    if answer
                    else self._paused(state.interrupts)
                )
            if answer:
                raise InputError(f"Run {run.id} has asked no question. Resume it without --answer.")
            stop = state.values.get("stop")
            if stop is None or stop.status == "paused":
                return self._invoke(None, thread)
            # Go back to before the node that stopped. Its finished calls come from the journal.
            before = next(s for s in self._graph.get_state_history(thread) if s.next and not s.values.get("stop"))
            return self._invoke(None, before.config)

    def _invoke(self, given: Any, config: RunnableConfig) -> Result:
        context: Any = {"subject": self._options.get("flags", {}).get("subject")}  # A batch's row may have its own.
        before = wants_tokens.set(self.streams)
        try:
            output = self._graph.invoke(given, config, context=context, durability="sync")
        finally:
            wants_tokens.reset(before)
        return self._paused(output["__interrupt__"]) if output.get("__interrupt__") else output["result"]

    def _paused(self, interrupts: Sequence[Interrupt]) -> Result:
        """Record the run as paused on a question from the team, or from a user's tool that called `interrupt`."""
        asked, run = interrupts[0].value, self.home.runs.find(self.run_id or "")
        question = asked.get("question", asked) if isinstance(asked, dict) else asked
        result = run.result.model_copy(update={"status": "paused", "reason": str(question)})
        self.home.runs.save(result.status, result, run.transcript)
        return result

    def graded(self, result: Result, expected: str | None) -> Result:
        """Apply an answer key to a run that has ended."""
        if expected is None or result.status not in FINAL:
            return result
        return result.model_copy(update={"correct": apply_key(self.home, result.run_id, expected, result.answer)})

    def study(self, result: Result, notify: Notify) -> Result:
        """Do the learning that needs a model, and return the result with that cost added."""
        if result.status not in FINAL:
            return result
        settings = self._services.settings.model_copy(update={"subject": self.home.runs.find(result.run_id).subject})
        spent = self._services.study(settings, result.run_id, notify)
        return result.model_copy(update={"learning_usage": result.learning_usage + spent})
