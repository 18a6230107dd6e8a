"""Run a procedure's function in the sandbox, giving it tool results from a record. No tool is ever called here.

Serving and testing both work so. To serve, the function starts from the top with the results so far, and the first call
that has no result is the next step. To test, the results are those of a finished run.
"""

import json
import keyword
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from evomagentic.backends.sandbox.functions import CodeError, evaluate
from evomagentic.core.clipping import one_line
from evomagentic.skills.procedures.builtins import GLOBALS, NAMES, Builtins, NotCoveredError
from evomagentic.skills.procedures.expressions import NO_VALUE
from evomagentic.skills.procedures.runs import MOST_CALLS, Call, UserRequest
from evomagentic.skills.procedures.wordings import Values

FUNCTION = "solve"
NOT_MADE = object()
"""The result of a write that has not been made. The function is given None for it, so that it can show what follows."""

Recording = Callable[[Call], Call | None]
"""Gives a call back with its result. None stops the function there."""


@dataclass
class Replay:
    calls: list[Call] = field(default_factory=list)
    """Those that the function made, in order."""
    waiting: Call | None = None
    """The call that it stopped at for want of a result."""
    declined: str | None = None
    reply: str | None = None

    @property
    def writes(self) -> list[Call]:
        return [call for call in self.calls if call.writes]

    @property
    def ending(self) -> str:
        return ",".join(sorted({call.tool for call in self.writes}))


class _NoResultError(Exception):
    pass


def function_name(tool: str) -> str:
    """What a tool is called in a procedure's code."""
    name = re.sub(r"\W", "_", tool, flags=re.ASCII)
    clashes = keyword.iskeyword(name) or name in (*NAMES, *GLOBALS, FUNCTION) or name in __builtins__  # type: ignore[operator]
    return f"tool_{name}" if clashes or name[0].isdigit() else name


def replay(code: str, tools: Mapping[str, bool], request: UserRequest, values: Values, recording: Recording) -> Replay:
    """`tools` says of each tool that the code may call whether it writes."""
    played, builtins = Replay(), Builtins(request)

    def call(tool: str, /, **args: Any) -> Any:
        if len(played.calls) >= MOST_CALLS:
            raise NotCoveredError(f"it would make over {MOST_CALLS} calls")
        wanted = Call(tool, json.loads(json.dumps(args, default=str)), NOT_MADE, tools[tool])
        if (made := recording(wanted)) is None:
            played.waiting = wanted
            raise _NoResultError
        played.calls.append(made)
        return None if made.result is NOT_MADE else made.result

    functions = {name: getattr(builtins, name) for name in NAMES} | {function_name(t): partial(call, t) for t in tools}
    inputs = {"now": request.now, "today": request.now.date(), "subject": request.subject, "_values": values}
    try:
        reply = evaluate(f"{code}\n{FUNCTION}(**_values)", inputs, functions)
        played.reply = None if reply is None else str(reply).strip() or None
    except _NoResultError:
        pass
    except NotCoveredError as error:
        played.declined = str(error)
    except (CodeError, *NO_VALUE) as error:
        played.declined = f"its code failed: {one_line(str(error), 200)}"
    return played
