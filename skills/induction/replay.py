"""Run a skill's function in the sandbox, giving it tool results from a record. No tool is ever called here.

To serve, the function starts from the top with the results so far, and the first call that has no result is the next
step. To test, it is given the results of a finished run.
"""

import ast
import itertools
import json
import keyword
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any, Literal

from evomagentic.backends.sandbox.functions import CodeError, evaluate
from evomagentic.core.clipping import one_line
from evomagentic.core.context import is_named
from evomagentic.core.learner import Action, PlannedCall
from evomagentic.core.trace import BY_SKILL, Trace
from evomagentic.skills.induction.builtins import GLOBALS, NAMES, NO_VALUE, Builtins, NotCoveredError
from evomagentic.skills.induction.results import parse_result, same
from evomagentic.skills.induction.runs import MOST_CALLS, Call, ToolRun, UserRequest, call_of, digest, given_arguments
from evomagentic.skills.skill import Skill
from evomagentic.skills.wording import Values, outline, read

FUNCTION, PROBE = "solve", "_probe"
CHECKS = ("require", "rule")
_MOST_TRIALS = 150
NOT_MADE = object()
"""The result of a call that has not been made. The function is given None for it, so that it can show what follows."""

Recording = Callable[[Call], Call | None]
"""Looks up a call's recorded result. Returns the call with that result, or None."""


@dataclass
class Replay:
    calls: list[Call] = field(default_factory=list)
    """The calls that the function made or wants to make, in order."""
    declined: str | None = None
    reply: str | None = None
    stopped: bool = False
    """Whether it stopped for a result that it does not have, so that its later steps are unknown."""
    together: list[Collection[str]] = field(default_factory=list)
    probes: list[tuple[int, dict[str, Any]]] = field(default_factory=list)
    """The variables at each place where `checks` asked for them."""

    @property
    def writes(self) -> list[Call]:
        return [call for call in self.calls if call.writes]

    @property
    def pending(self) -> list[Call]:
        return [call for call in self.calls if call.result is NOT_MADE]

    def joins(self, earlier: Call, call: Call) -> bool:
        """Whether a call goes out in one message with the one before it."""
        return earlier.writes == call.writes and any(earlier.tool in t and call.tool in t for t in self.together)

    def messages(self) -> list[list[Call]]:
        """The calls that are still to be made, as they will be sent."""
        sent: list[list[Call]] = []
        for call in self.pending:
            sent += [] if sent and self.joins(sent[-1][-1], call) else [[]]
            sent[-1].append(call)
        return sent


class _NoResultError(Exception):
    pass


def function_name(tool: str) -> str:
    """What a tool is called in a skill's code."""
    name = re.sub(r"\W", "_", tool, flags=re.ASCII)
    clashes = keyword.iskeyword(name) or name in (*NAMES, *GLOBALS, FUNCTION) or name in __builtins__  # type: ignore[operator]
    return f"tool_{name}" if clashes or name[0].isdigit() else name


def called(node: ast.AST) -> str:
    """The name of the function that a node calls, if the node is a call or a statement of one call. Otherwise ""."""
    node = node.value if isinstance(node, ast.Expr | ast.Assign) else node
    return node.func.id if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) else ""


def names_in(node: ast.AST) -> set[str]:
    return {one.id for one in ast.walk(node) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load)}


@lru_cache(maxsize=512)
def _prepared(code: str, writers: frozenset[str]) -> tuple[str, bool]:
    """Rewrite the code for running. Also says whether any step, besides checks and the reply, reads a write's result.

    A check whose condition raises an error fails, and a check of a write's result is skipped until the write is made.
    """
    tree = ast.parse(code)
    assigned = [node for node in ast.walk(tree) if isinstance(node, ast.Assign) and called(node) in writers]
    results = {ast.unparse(node.targets[0]) for node in assigned}
    read: set[str] = set()

    class Checks(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            if not (isinstance(node, ast.Expr) and called(node) in CHECKS and isinstance(node.value, ast.Call)):
                read.update([node.id] if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) else [])
                return node if isinstance(node, ast.Return) else self.generic_visit(node)
            condition, *reason = map(ast.unparse, node.value.args)
            waits = "".join(f"{name} is None or " for name in sorted(results & names_in(node)))
            tried = f"try:\n _holds = {waits}({condition})\nexcept Exception:\n _holds = False\n"
            failed = f"{called(node)}(False, {', '.join(reason) or repr(condition)})"
            return ast.parse(f"{tried}if not _holds: {failed}").body

    return ast.unparse(Checks().visit(tree)), bool(read & results)


def replay(skill: Skill, request: UserRequest, values: Values, recording: Recording) -> Replay:
    """Run the function. It goes on past a write that is not made yet, so a later check can still prevent the write."""
    played, tools, known = Replay(), skill.tools, Builtins(request, values).namespace()

    def call(tool: str, /, **args: Any) -> Any:
        if len(played.calls) >= MOST_CALLS:
            raise NotCoveredError(f"it would make over {MOST_CALLS} calls")
        wanted = Call(tool, json.loads(json.dumps(args, default=str)), NOT_MADE, tools[tool])
        unread = [one for one in played.pending if not one.writes]
        if unread and not played.joins(unread[-1], wanted):
            raise _NoResultError
        played.calls.append(made := (None if played.pending and not unread else recording(wanted)) or wanted)
        return None if made.result is NOT_MADE else "" if made.result is None else made.result

    inputs = {name: known.pop(name) for name in GLOBALS} | {"_values": values}
    known |= {"together": lambda *names: played.together.append(names), PROBE: lambda *seen: played.probes.append(seen)}
    known |= {function_name(tool): partial(call, tool) for tool in tools}
    reads_writes = False
    try:
        code, reads_writes = _prepared(skill.code, frozenset(function_name(tool) for tool in tools if tools[tool]))
        reply = evaluate(f"{code}\n{FUNCTION}(**_values)", inputs, known)
        # Nothing has tested the wording of a reply that a model put into the code.
        played.reply = None if reply is None or skill.author == "model" else str(reply).strip() or None
    except NotCoveredError as error:
        played.declined = str(error)
    except (_NoResultError, CodeError, SyntaxError, *NO_VALUE) as error:
        played.declined = None if played.pending else f"its code failed: {one_line(str(error), 200)}"
        played.stopped = bool(played.pending) and reads_writes
    # A decline or an error means nothing if the function was given None in place of a result.
    if any(not one.writes or reads_writes for one in played.pending):
        played.declined, played.stopped = None, True
    return played


def next_step(
    skill: Skill, values: Values, trace: Trace, steps_left: int | None = None, calls_left: int | None = None
) -> Action:
    """The skill's next calls for a live request, its reply, or why it declines.

    `finished` says that all calls are made and the model has to word the reply. `steps_left` and `calls_left` are what
    the app's limits allow.
    """
    specs, made = {tool.name: tool for tool in trace.tools}, list(trace.calls)
    writes = [one for one in made if call_of(one, specs.get(one.name)).writes]
    if any(one.agent != BY_SKILL for one in writes):
        return Action(reason="the model has already made a write for this request")

    def recorded(wanted: Call) -> Call | None:
        """Find a call in the trace. A look-up counts only if it came after the last write that was reached."""
        args = given_arguments(wanted.args, specs.get(wanted.tool))
        for place, traced in enumerate(made):
            if traced.name == wanted.tool and same(given_arguments(traced.args, specs.get(traced.name)), args):
                if traced.status != "ok" or traced.reference:
                    how = {"ok": "gave too much", "error": "failed", "refused": "was refused"}[traced.status]
                    raise NotCoveredError(f"the call of {traced.name} {how}")
                del made[: place + 1 if traced in writes else 0]
                return replace(wanted, result=parse_result(traced.result))
            if traced in writes:
                break
        return None

    played = replay(skill, UserRequest.of(trace), values, recorded)
    messages, reason = played.messages(), played.declined
    if not reason and any(one in writes for one in made):
        reason = "a write was changed before it was made"
    for needed, left, unit in ((len(messages), steps_left, "steps"), (len(played.pending), calls_left, "tool calls")):
        if not reason and left is not None and needed > left:
            reason = f"it needs {needed} more {unit}, and the app's limit allows {left}"
    if reason:
        return Action(reason=reason)
    if messages:
        calls = tuple(PlannedCall(name=call.tool, args=call.args) for call in messages[0])
        return Action(calls=calls, together=len(calls) > 1)
    if played.reply is None or (trace.output_schema and isinstance(parse_result(played.reply), str)):
        return Action(reason="its calls are made, and the model words the reply", finished=True)
    return Action(reply=played.reply)


@dataclass(frozen=True, eq=False)
class Trial:
    """A function's replay of one finished run."""

    run: ToolRun
    values: Values
    played: Replay
    verdict: Literal["same", "different", "declined", "unknown"]
    """How the function's effects compare with the run's. Unknown if it wanted a look-up that the run did not make."""
    why: str = ""
    exact: bool = True
    """Whether the run made every look-up with the same arguments. If not, its call of the same tool stood in."""

    @property
    def supports(self) -> bool:
        return self.verdict == "same" and self.run.teaches

    @property
    def contradicts(self) -> bool:
        """Whether the function differs from a run that was right, or repeats one that was wrong."""
        if self.run.good is False:
            return self.verdict == "same" and self.exact
        return self.verdict == "different" and (self.run.teaches or bool(self.run.refused))

    @property
    def key(self) -> str:
        """A key that copies of one request share. Requests without values differ by who asked, or what was found."""
        subject = self.run.request.subject
        calls = [[call.tool, call.args, str(call.result)] for call in self.played.calls]
        values = {name: value.lower() for name, value in self.values.items()}
        return digest(values or [is_named(subject) and subject, calls])


class _Recording:
    """A finished run's results."""

    def __init__(self, run: ToolRun) -> None:
        self.run, self.left, self.exact = run, list(run.calls), True

    def __call__(self, wanted: Call) -> Call | None:
        spec = self.run.tools.get(wanted.tool)
        args, unused = given_arguments(wanted.args, spec), [call for call in self.left if call.tool == wanted.tool]
        # A look-up may be made twice, or may have been made in an earlier turn. A write may not.
        again = [*self.run.calls, *(call_of(one, spec) for one in self.run.earlier if one.name == wanted.tool)]
        offered = unused if wanted.writes else unused + [call for call in again if call.tool == wanted.tool]
        found = next((call for call in offered if same(call.args, args, any_case=not wanted.writes)), None)
        if found is None and not wanted.writes and unused:
            found, self.exact = unused[-1], False
        if found is None and any(same(call.args, args, any_case=True) for call in unused):
            self.exact = False  # The write differs only in case, which counts neither for the skill nor against.
        self.left = [call for call in self.left if call is not found]
        return found and replace(wanted, result=found.result, step=found.step)


def try_on(skill: Skill, values: Values, run: ToolRun) -> Trial:
    """Compare what the skill would have done with what the run did, whatever the run's label."""
    recording = _Recording(run)
    played = replay(skill, run.request, values, recording)
    trial = partial(Trial, run, values, played, exact=recording.exact)
    made = [call for call in played.writes if call.result is not NOT_MADE]
    if played.declined:
        return trial("declined", played.declined)
    if why := _difference(played, run, [call for call in recording.left if call.writes], made):
        return trial("different" if recording.exact else "unknown", why)
    if played.stopped and not run.calls and not run.earlier and _always_writes(skill):
        return trial("different", "it would go on to a write, and the agent called no tool")
    if played.stopped or not (recording.exact or run.writes):
        return trial("unknown", "it wants a look-up that the run did not make")
    return trial("same")


def _always_writes(skill: Skill) -> bool:
    """Whether the code has a write that is under no condition and in no loop."""
    functions = [node for node in ast.parse(skill.code).body if isinstance(node, ast.FunctionDef)]
    openings = (itertools.takewhile(lambda node: not isinstance(node, ast.If), one.body) for one in functions)
    plain = {called(node) for opening in openings for node in opening}
    return any(function_name(tool) in plain for tool, writes in skill.tools.items() if writes)


def trials_of(skill: Skill, runs: Sequence[ToolRun]) -> list[Trial]:
    """Replay the latest runs in the skill's wordings, oldest first. A run that a skill served needs a label."""
    asked = [(run, values) for run in runs if (values := read(skill, run.request.text)) is not None]
    judged = [one for one in asked if one[0].good is not None or one[0].refused][-_MOST_TRIALS:]
    others = [one for one in asked if one[0].good is None and one[0].teaches][-_MOST_TRIALS:]
    chosen = {run for run, _ in judged + others}
    return [try_on(skill, values, run) for run, values in asked if run in chosen]


def _difference(played: Replay, run: ToolRun, left: Sequence[Call], made: Sequence[Call]) -> str:
    if wanted := next((call for call in played.pending if call.writes), None):
        if any(call.tool == wanted.tool for call in run.refused):
            return f"it would call {wanted.tool}, which a person refused"
        how = "called with other arguments" if any(call.tool == wanted.tool for call in left) else "did not call"
        return f"it would call {wanted.tool}, which the agent {how}"
    if played.stopped:
        return ""
    # Many tools give their errors as text. A write that was answered unlike the one after it was a failed attempt.
    answers = {call.tool: outline(str(call.result)) for call in made}
    last = {call.tool: call for call in run.writes}
    for call in left:
        if call is last[call.tool] or answers.get(call.tool) in (None, outline(str(call.result))):
            return f"the agent called {call.tool}, and it would not"
    return "its reply is not the agent's" if not made and played.reply not in (None, run.reply) else ""
