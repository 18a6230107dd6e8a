"""Runs that are checkpointed in the home, and so can go on after a crash, an outage, a limit or a question."""

import secrets
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from evomagentic.agents.services import Services
from evomagentic.backends.storage.runs import RUNNING, StoredRun
from evomagentic.core.errors import InputError
from evomagentic.core.events import Event
from evomagentic.core.grading import matches
from evomagentic.core.result import Result
from evomagentic.core.task import Task
from evomagentic.graph.builder import compile_graph


class Runner:
    """Runs one task at a time, on the calling thread, so that Ctrl-C reaches whatever is at work."""

    def __init__(self, services: Services) -> None:
        self.home = services.home
        self.run_id: str | None = None
        """The run at work, once it has an id."""
        self._listener = services.listener
        self._options: dict[str, Any] = {}
        self._graph = compile_graph(replace(services, listener=self._heard), self.home.checkpointer)

    def _heard(self, event: Event) -> None:
        self.run_id = event["run_id"]
        if event["kind"] == "started":
            self.home.runs.save_options(event["run_id"], self._options)
        if self._listener:
            self._listener(event)

    def start(
        self, task: Task, options: dict[str, Any], label: str = "run", config: RunnableConfig | None = None
    ) -> Result:
        """`options` are stored for whoever resumes the run. The graph never sees them."""
        self.run_id, self._options = None, options
        thread = f"{label}/{secrets.token_hex(8)}"
        given = {
            "messages": [("user", task.text)],
            "files": [str(path) for path in task.files],
            "workspace": task.workspace and str(task.workspace),
            "check": task.check,
            "task_type": task.type,
        }
        with self.home.holding(thread):
            return self._invoke(given, {**(config or {}), "configurable": {"thread_id": thread}})

    def start_or_resume(
        self, task: Task, options: dict[str, Any], label: str, config: RunnableConfig | None = None
    ) -> Result:
        """Go on with the last run under this label if it was cut short, and else start one."""
        earlier = self.home.runs.latest_labelled(label)
        if earlier and earlier.status in (RUNNING, "failed", "paused"):
            return self.resume(earlier, options, config=config)
        return self.start(task, options, label, config)

    def resume(
        self, run: StoredRun, options: dict[str, Any], answer: str | None = None, config: RunnableConfig | None = None
    ) -> Result:
        self.run_id, self._options = run.id, options
        thread: RunnableConfig = {**(config or {}), "configurable": {"thread_id": run.thread_id or run.id}}
        with self.home.holding(run.thread_id or run.id):
            state = self._graph.get_state(thread)
            if not state.values:
                raise InputError(
                    f"Run {run.id} has no checkpoint in this home. "
                    "One that a program started goes on through that program's own checkpointer."
                )
            self.home.runs.save_options(run.id, options)
            if state.interrupts:
                return self._invoke(Command(resume=answer), thread) if answer else state.values["result"]
            if answer:
                raise InputError(f"Run {run.id} has asked no question. Resume it without --answer.")
            stop = state.values.get("stop")
            if stop is None or stop.status == "paused":
                return self._invoke(None, thread)
            # Go back to before the node that stopped. Its finished calls come from the journal.
            before = next(s for s in self._graph.get_state_history(thread) if s.next and not s.values.get("stop"))
            return self._invoke(None, {**thread, "configurable": before.config["configurable"]})

    def _invoke(self, given: Any, config: RunnableConfig) -> Result:
        result: Result = self._graph.invoke(given, config, durability="sync")["result"]
        return result

    def graded(self, result: Result, expected: str | None) -> Result:
        """Apply an answer key to a run that has ended. With a check as well, both have to hold."""
        if expected is None or result.status in ("failed", "paused"):
            return result
        result = result.model_copy(update={"correct": result.correct is not False and matches(result.answer, expected)})
        self.home.runs.save_result(result)
        return result
