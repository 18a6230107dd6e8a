"""Work out a procedure's next step for a live request."""

import ast
import json
import logging
from collections.abc import Mapping, Sequence

from evomagentic.core.clipping import clip, one_line
from evomagentic.core.learner import Action, PlannedCall, Workshop
from evomagentic.core.templates import render
from evomagentic.core.tool_spec import ToolSpec
from evomagentic.core.trace import Trace, TracedCall
from evomagentic.skills.procedures.replay import NOT_MADE, function_name, replay
from evomagentic.skills.procedures.results import parse_result, same
from evomagentic.skills.procedures.runs import SKILL, Call, UserRequest
from evomagentic.skills.procedures.store import Stored
from evomagentic.skills.procedures.wordings import ProvenWording, Values

_LONGEST_RESULT = 4000


def unfit(stored: Stored, request: UserRequest, tools: Mapping[str, ToolSpec]) -> str | None:
    """Why the procedure may not take any request as things stand."""
    procedure = stored.procedure
    if not stored.serves:
        return "it is deprecated" if stored.entry.deprecated else f"it is not in service: {procedure.reason}"
    if missing := procedure.tools.keys() - tools.keys():
        return f"there is no tool {min(missing)}"
    return procedure.circumstances.objection(request, {name: tools[name] for name in procedure.tools})


def next_step(stored: Stored, wording: ProvenWording, values: Values, trace: Trace, workshop: Workshop) -> Action:
    """The function runs on past its next write as far as it can, so that a later doubt stops it before that write."""
    procedure, code, made = stored.procedure, stored.entry.skill.code, list(trace.calls)
    if stopped := next((call for call in made if call.status != "ok"), None):
        return Action(reason=f"the call of {stopped.name} {'failed' if stopped.status == 'error' else 'was refused'}")

    def recorded(wanted: Call) -> Call | None:
        if not made:
            return wanted if wanted.writes else None
        if made[0].name != wanted.tool or not same(made[0].args, wanted.args):
            return None
        return Call(wanted.tool, wanted.args, parse_result(made.pop(0).result), wanted.writes)

    played = replay(code, procedure.tools, request := UserRequest.of(trace), values, recorded)
    if made and not played.declined:
        return Action(reason="a call was changed before it was made")
    pending = next((call for call in played.calls if call.result is NOT_MADE), None)
    # A function that reads a write's result cannot be judged past a write that has not been made.
    declined = None if pending and _reads_results_of_writes(code, procedure.tools) else played.declined
    if reason := procedure.objection(wording, values, played, request) or declined:
        return Action(reason=reason)
    if call := pending or played.waiting:
        return Action(calls=(PlannedCall(name=call.tool, args=call.args),))
    # Nothing has tested the wording of a reply that a model put into the code.
    reply = (played.reply if stored.draft.author != "model" else None) or _written_reply(trace, workshop)
    if reply is None and not any(procedure.tools.values()):
        return Action(reason="it has no reply of its own, and no model wrote one")
    return Action(reply=reply or _summary(played.writes))


def _reads_results_of_writes(code: str, tools: Mapping[str, bool]) -> bool:
    writers, nodes = {function_name(name) for name, writes in tools.items() if writes}, list(ast.walk(ast.parse(code)))
    ignored = [node.value for node in nodes if isinstance(node, ast.Expr)]
    return any(isinstance(n, ast.Call) and getattr(n.func, "id", "") in writers and n not in ignored for n in nodes)


def _written_reply(trace: Trace, workshop: Workshop) -> str | None:
    calls = [(_shown(call), clip(call.result, _LONGEST_RESULT)) for call in trace.calls]
    try:
        return (workshop.ask(SKILL, render("skills/procedures/reply", trace=trace, calls=calls)) or "").strip() or None
    except Exception:  # The writes have been made, so the request gets its answer whatever ails the model.
        logging.getLogger("evomagentic").info("No model wrote the skill's reply.", exc_info=True)
        return None


def _shown(call: TracedCall) -> str:
    return f"{call.name}({json.dumps(call.args, ensure_ascii=False)})"


def _summary(writes: Sequence[Call]) -> str:
    lines = [f"- {c.tool.replace('_', ' ')}: {one_line(', '.join(map(str, c.args.values())), 300)}" for c in writes]
    return "\n".join(["Done.", *lines]) if lines else "Nothing needed to be changed."
