"""The learning service, which a host asks about each request and tells of each finished run.

Whatever goes wrong in a learner is reported, and never costs the request its answer.
"""

import logging
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learner_store import LearnerStore
from evomagentic.backends.storage.log import Log
from evomagentic.core.budget import BudgetMeter
from evomagentic.core.clipping import one_line
from evomagentic.core.episode import Episode, Outcome, TaskTypeMatch
from evomagentic.core.errors import EvomagenticError, StorageError
from evomagentic.core.learner import Action, Advice, Answer, Learner, Mode, Selection, Situation, Store, Workshop
from evomagentic.core.ledgers import Step, Turn
from evomagentic.core.settings import Settings
from evomagentic.core.task import Task
from evomagentic.core.trace import Trace
from evomagentic.learning.steps import ALL, Limits
from evomagentic.learning.workshop import is_built_in, rationed, workshop_of

if TYPE_CHECKING:
    from langchain_core.tools import BaseTool

T = TypeVar("T")
Notify = Callable[[str], None]
"""Shows the user a message about an error in a learner."""

_QUICK_EVENTS, _TEACH_WAIT = 20, 60
_STUDY_LOCKS = 16
"""How many study locks all subjects share. Each lock leaves a file, and there may be as many subjects as runs."""

_log = logging.getLogger("evomagentic")


@dataclass(frozen=True)
class LearningRequest:
    """A request in progress, as its host describes it. Each learner gets it as a `Situation`, with its own store."""

    run_id: str
    task: Task
    settings: Settings
    """The run's settings, which name its namespace and its subject."""
    workshop: Callable[[str], Workshop]
    """Takes a learner's name, and gives the models and the sandbox that it may use."""
    task_type: TaskTypeMatch = field(default_factory=TaskTypeMatch)
    modes: Mapping[str, Mode] = field(default_factory=dict)
    files: Mapping[str, Path] = field(default_factory=dict)
    standalone: bool = True
    recalled: Sequence[str] = ()
    agents: Callable[[], Mapping[str, str]] = dict
    harmless: Collection[str] = ()
    turns: Sequence[Turn] = ()
    notify: Notify | None = None
    trace: Callable[[], Trace | None] = lambda: None
    """Gives the conversation so far."""
    limits: Limits = field(default_factory=Limits)

    @classmethod
    def of(cls, trace: Trace, settings: Settings, **more: Any) -> "LearningRequest":
        """Describe a request from its trace alone. By default, learners get a sandbox and no model."""
        return cls(
            run_id=trace.run_id,
            task=Task(text=trace.request),
            settings=settings.model_copy(update={"subject": trace.subject}),
            standalone=not (trace.history or trace.instructions or trace.gap),
            trace=lambda: trace,
            **{"workshop": lambda name: workshop_of(BudgetMeter(settings)), **more},
        )


@dataclass(frozen=True)
class LearningService:
    """Calls the hooks of one home's learners, and contains their errors. One object serves all runs and threads."""

    home: Home
    learners: Sequence[Learner] = ()
    """In the order in which they are taught and asked. With none, the service only keeps the log."""
    classifier: Callable[[Store, str, TaskTypeMatch], TaskTypeMatch] | None = None
    """Finds a request's task type: `TaskTypes.find`."""
    selector: Callable[[Store, Settings, str, str, str], Selection] | None = None
    """Chooses the learners for a request: `policy.auto.select`."""
    faults: deque[Exception] = field(default_factory=lambda: deque(maxlen=10))
    """The latest errors in learners, so that an evaluation can tell that it has measured a broken one."""

    def classify(
        self, settings: Settings, text: str, given: TaskTypeMatch, notify: Notify | None, quickly: bool = False
    ) -> TaskTypeMatch:
        """Find a request's task type, after catching the learners up with late feedback and other processes' runs."""
        if self.classifier is None:
            return given
        if not settings.frozen:
            self.catch_up(settings.namespace, notify, quickly)
        with self.guard("task types", "find the task's type", notify), self._store("", settings) as store:
            return self.classifier(store, text, given)
        return given

    def select(
        self, settings: Settings, run_id: str, text: str, task_type: str | None, notify: Notify | None
    ) -> Selection | None:
        """Choose which learners take part in a request, under `learn="auto"`."""
        if self.selector is None or task_type is None:
            return None
        with self.guard("", "choose the learners", notify), self._store("", settings) as store:
            return self.selector(store, settings, run_id, text, task_type)
        return None

    def advise(self, request: LearningRequest, query: str | None = None) -> list[Advice]:
        """Collect the learners' text for the request's prompts, or their search results for `query`."""

        def ask(learner: Learner, situation: Situation) -> list[Advice]:
            given = [Advice.model_validate(advice) for advice in learner.recall(situation) or ()]
            return [a.model_copy(update={"sources": a.sources or (learner.name,)}) for a in given if a.text.strip()]

        return [advice for given in self._consult(request, "recall", ask, query) for advice in given]

    def answer(self, request: LearningRequest) -> Answer | None:
        """The first outright answer that a learner gives, such as a skill's."""

        def ask(learner: Learner, situation: Situation) -> Answer | None:
            if (given := learner.answer(situation)) is None:
                return None
            answer = Answer.model_validate(given)
            return answer.model_copy(update={"source": answer.source or learner.name}) if answer.text.strip() else None

        return next(self._consult(request, "answer", ask), None)

    def next_step(self, request: LearningRequest, trace: Trace, previous: Action | None = None) -> Action:
        """Who takes the next step of a conversation. A host asks before each model call. Nothing is written or kept.

        Args:
            request: The request at work, with the app's limits.
            trace: The conversation so far. Its clock must be the same at every step.
            previous: What this method gave at the step before, if a learner acted.

        Returns:
            The first learner's calls or reply. The host sends `next_calls`, adds them to the trace and asks again.
            With neither, `model` says which model to ask.
        """
        if any(call.status == "refused" for call in trace.calls):
            return Action(reasons={ALL: "a person refused one of its calls"})
        if trace.gap:
            return Action(reasons={ALL: trace.gap})
        left = previous.calls[len(previous.next_calls) :] if previous else ()
        if previous and left and trace.calls and trace.calls[-1].status == "ok":
            return previous.model_copy(update={"calls": left, "reasons": {}})
        declined, reasons = Action(), {}
        for action in self._actions(request, trace, previous):
            if not action.declined and (objection := request.limits.objection(action)):
                action = Action(reason=objection, learner=action.learner)
            if not (action.declined or declined.finished):
                reasons[action.learner] = action.reason or f"{action.source} took a step"
                return action.model_copy(update={"reasons": reasons})
            if action.declined and action.reason:
                reasons[action.learner] = action.reason
            if action.finished:
                declined = action
            elif action.model == "cheap" and all(call.cheap for call in trace.model_calls):
                # Once the main model has taken a step, it keeps the request.
                declined = declined.model_copy(update={"model": "cheap", "learner": action.learner})
        return declined.model_copy(update={"reasons": reasons})

    def _actions(self, request: LearningRequest, trace: Trace, previous: Action | None) -> Iterator[Action]:
        def ask(learner: Learner, situation: Situation) -> Action | None:
            own = previous if previous and previous.learner == learner.name else None
            if not (own or is_built_in(learner)) and (trace.calls or trace.model_calls):
                return None
            if (given := learner.act(replace(situation, action=own))) is None:
                return None
            action = Action.model_validate(given)
            if unknown := {call.name for call in action.calls} - {tool.name for tool in trace.tools}:
                raise ValueError(f"there is no tool {min(unknown)!r}")
            return action.model_copy(update={"learner": learner.name, "source": action.source or learner.name})

        def failed(learner: Learner, cause: str) -> Action:
            return Action(reason=f"it failed: {cause}", learner=learner.name)

        return self._consult(replace(request, agents=dict, trace=lambda: trace), "act", ask, failed=failed)

    def tools(self, request: LearningRequest, instruction: str) -> list["BaseTool"]:
        """The tools that learners lend for one step."""

        def ask(learner: Learner, situation: Situation) -> list["BaseTool"]:
            return [tool for tool in learner.tools(situation) if tool.name]

        return [tool for given in self._consult(request, "tools", ask, instruction) for tool in given]

    def reroute(self, request: LearningRequest, proposal: Step) -> Step | None:
        """Offer the manager's proposed step to the learners, and return the first replacement that one gives."""

        def ask(learner: Learner, situation: Situation) -> Step | None:
            step = Step.model_validate(learner.reroute(situation, proposal) or proposal)
            if step != proposal and step.agent not in situation.agents:
                raise ValueError(f"{step.agent!r} is not on offer; choose from {', '.join(situation.agents)}")
            return None if step == proposal else step

        return next(self._consult(request, "reroute", ask), None)

    def record(self, settings: Settings, episode: Episode, trace: Trace, outcome: Outcome | None) -> None:
        """Put a finished run into the log, for the learners that are on. `feedback` can give its outcome later."""
        learners = () if settings.frozen else tuple(learner.name for learner in self.learners)
        episode = episode.model_copy(update={"learners": learners})
        Log(self.home.engine, settings.namespace).add_episode(trace.subject, episode, outcome, trace)

    def catch_up(self, namespace: str, notify: Notify | None, quickly: bool = False) -> None:
        """Give each learner the log's events that it has not had.

        With `quickly`, which is for a request's own thread, do nothing if any learner is far behind.
        """
        with self.guard("", "read the log", notify):
            log, learners = Log(self.home.engine, namespace), self.having("learn")
            current = log.up_to_date() if learners else set()
            names = [learner.name for learner in learners if learner.name not in current]
            if quickly and names and log.has_backlog(names, _QUICK_EVENTS):
                return
            built_in = [one for one in learners if is_built_in(one)]
            if behind := [one for one in built_in if one.name not in current]:
                try:
                    log.teach(*behind, batch=_QUICK_EVENTS)
                    current |= {learner.name for learner in behind}
                except StorageError:
                    raise
                except Exception:  # noqa: BLE001 - rolled back; the loop below retries, and names the learner
                    _log.debug("The built-in learners are taught one by one.", exc_info=True)
            for learner in (learner for learner in learners if learner.name not in current):
                with self.guard(learner.name, "learn", notify):
                    log.teach(learner)

    def study(self, settings: Settings, workshop: Workshop, notify: Notify | None) -> None:
        """Let each learner do the slow part of learning, unless another thread or process is doing so already."""
        if settings.frozen:
            return
        # Only one worker teaches at a time, or their writes would starve the requests that have runs to record.
        with (
            self.guard("", "read the log", notify),
            self.home.database.lock(f"teach/{settings.namespace}", _TEACH_WAIT),
        ):
            self.catch_up(settings.namespace, notify)
        turn = zlib.crc32(str(settings.subject).encode()) % _STUDY_LOCKS
        for learner in self.having("study"):
            with (
                self.guard(learner.name, "study", notify),
                self.home.if_free(f"study/{learner.name}/{settings.namespace}/{turn}") as free,
                self._store(learner.name, settings) as store,
                rationed(learner, workshop, self.home, settings),
            ):
                if free:
                    learner.study(store, workshop)

    def having(self, hook: str) -> list[Learner]:
        """The learners that implement a hook, such as `act`."""
        return [learner for learner in self.learners if learner.overrides(hook)]

    @contextmanager
    def guard(
        self, learner: str, doing: str, notify: Notify | None, but: type[Exception] | None = None
    ) -> Iterator[None]:
        """Catch any error in the block except `but`, and report it to `notify`, or else to the `evomagentic` logger.

        `learner` is the name of the learner at work, or empty if there is none.
        """
        try:
            yield
        except Exception as error:
            if but and isinstance(error, but):
                raise
            self.faults.append(error)
            who = f"The learner {learner!r}" if any(one.name == learner for one in self.learners) else "Learning"
            text = f"{who} could not {doing}: {_cause(error)}"
            _log.log(logging.DEBUG if notify else logging.WARNING, text, exc_info=True)
            if notify:
                notify(text)

    def _consult(
        self,
        request: LearningRequest,
        hook: str,
        ask: Callable[[Learner, Situation], T | None],
        query: str | None = None,
        failed: Callable[[Learner, str], T] | None = None,
    ) -> Iterator[T]:
        """Call a hook on each learner that has it, lazily, and yield the results that are not None."""
        for learner in self.having(hook):
            given = None
            with self.guard(learner.name, hook, request.notify), self._store(learner.name, request.settings) as store:
                try:
                    given = ask(learner, self._situation(request, learner, store, query))
                except Exception as error:
                    given = failed(learner, _cause(error)) if failed else None
                    raise
            if given is not None:
                yield given

    def _situation(self, request: LearningRequest, learner: Learner, store: Store, query: str | None) -> Situation:
        trace = request.trace()
        return Situation(
            run_id=request.run_id,
            task=request.task,
            task_type=request.task_type.id or "",
            inputs=request.task_type.inputs,
            files=request.files,
            standalone=request.standalone,
            recalled=request.recalled,
            agents=request.agents(),
            turns=request.turns,
            frozen=request.settings.frozen,
            store=store,
            workshop=request.workshop(learner.name),
            query=query,
            harmless=request.harmless,
            mode=request.modes.get(learner.name, "on"),
            trace=trace,
            steps_left=request.limits.steps_left,
            calls_left=request.limits.calls_left,
            tools=trace.tools if trace else (),
        )

    def _store(self, learner: str, settings: Settings) -> AbstractContextManager[Store]:
        scope = learner, settings.namespace, settings.subject
        return closing(LearnerStore(lambda: self.home.engine.connect(), *scope, commits=True))


def _cause(error: Exception) -> str:
    return one_line(str(error) if isinstance(error, EvomagenticError) else f"{type(error).__name__}: {error}", 400)
