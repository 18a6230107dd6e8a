"""What surrounds every node's own job: its run, its costs, its record, and the faults that stop a run."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from langgraph.runtime import Runtime

from evomagentic.agents.run import Run
from evomagentic.agents.services import Services
from evomagentic.backends.changes import LEFT
from evomagentic.backends.storage.runs import RUNNING
from evomagentic.core.context import narrow
from evomagentic.core.errors import InputError, LimitReachedError, OutageError, QuestionError
from evomagentic.core.state import RunState, Stop, Update
from evomagentic.nodes.outcome import result_of, transcript_of

Node = Callable[[RunState, Run], Update]


def framed(name: str, node: Node, services: Services) -> Any:
    def call(state: RunState, runtime: Runtime[Any]) -> Update:
        run = Run(services, narrow(services.settings, runtime.context), state, name, runtime.stream_writer)
        try:
            if name not in ("finish", "learn") and (run.files.changes / LEFT).exists():
                run.changes.come_back()
            update = node(state, run)
        except LimitReachedError as error:
            update = {"stop": Stop(status="incomplete", reason=str(error))}
        except OutageError as error:
            update = {"stop": Stop(status="failed", reason=str(error))}
        except QuestionError as error:
            update = {"stop": Stop(status="paused", reason=str(error), key=error.key, node=name)}
        except BaseException:  # A tool's own question, Ctrl-C or a crash.
            _leave(run)
            raise
        if (stop := update.get("stop")) and stop.status == "paused":
            _leave(run)
        return _recorded(run, update)

    call.__doc__ = node.__doc__
    return call


def _leave(run: Run) -> None:
    if run.task.workspace:
        with suppress(OSError, InputError):  # The workspace is gone, and whatever stopped the node matters more.
            run.changes.leave()


def _recorded(run: Run, update: Update) -> Update:
    if not update and run.meter.usage == run.state["usage"]:
        return {}
    spent = {"usage": run.meter.usage, "elapsed": run.meter.elapsed}
    after = cast(RunState, {**run.state, **update, **spent})
    result = update.get("result") or result_of(after, run)
    if result.status == "paused":
        # The node runs again after the answer, and its journalled calls are counted then.
        update, spent = {**update, "result": result}, {"elapsed": run.meter.elapsed}
    run.services.home.runs.save(result.status if update.get("result") else RUNNING, result, transcript_of(after))
    return {**update, **spent}
