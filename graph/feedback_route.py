"""`POST /feedback` for a LangGraph server: a client rates or corrects a run of its own.

Name it in `langgraph.json`, as `"http": {"app": "evomagentic.graph.feedback_route:app", "enable_custom_route_auth":
true}`. An app that has routes of its own adds `routes` to them.
"""

import asyncio
from typing import Any

from pydantic import BaseModel, Field, StrictBool, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from evomagentic.backends.storage.runs import StoredRun
from evomagentic.core.context import is_named, narrow, signed_in, subject_of
from evomagentic.core.errors import InputError, NoSuchRunError, OutageError, faults_of
from evomagentic.core.settings import Settings
from evomagentic.learning.hosted_runs import HOST, IMPORT
from evomagentic.learning.outcomes import LONGEST_NOTE, feedback, find_run

LARGEST_BODY = 64_000


class Rating(BaseModel, extra="forbid", coerce_numbers_to_str=True):
    """The request's body."""

    run_id: str = Field(pattern=r"^[0-9a-f]{12}$")
    good: StrictBool
    answer: str | None = Field(None, max_length=LONGEST_NOTE)
    note: str = Field("", max_length=LONGEST_NOTE)
    context: dict[str, Any] = {}
    """The context that the run was started with. It identifies the caller on a server without sign-in."""


async def post_feedback(request: Request) -> JSONResponse:
    if "user" not in request.scope:
        return _refused(500, 'The caller is not known. Set "enable_custom_route_auth": true in langgraph.json.')
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > LARGEST_BODY:
            return _refused(413, f"The body is over the limit of {LARGEST_BODY:,} bytes.")
    try:
        rating = Rating.model_validate_json(body)
        await asyncio.to_thread(_rate, rating, request.user)
    except ValidationError as error:
        return _refused(422, f"The feedback is not valid: {faults_of(error)}.")
    except NoSuchRunError:
        return _refused(404, "You have no run of this id.")
    except InputError as error:
        return _refused(409, str(error))
    except OutageError:
        return _refused(503, "The feedback cannot be stored just now. Send it again later.")
    return JSONResponse({"run_id": rating.run_id, "good": rating.good, "source": "rating"})


def _refused(status: int, detail: str) -> JSONResponse:
    return JSONResponse({"detail": detail}, status)


def _rate(rating: Rating, user: Any) -> None:
    """Store the rating. Another user's run raises NoSuchRunError, so that a caller cannot tell that it exists."""
    _, settings, run = find_run(rating.run_id)
    if run.options.get(HOST) == IMPORT or not _is_callers(run, rating, user, settings):
        raise NoSuchRunError
    feedback(run.id, rating.good, answer=rating.answer, note=rating.note, source="rating", settings=settings)


def _is_callers(run: StoredRun, rating: Rating, user: Any, operator: Settings) -> bool:
    """Whether the run belongs to the caller.

    Without sign-in, the rating's context must name the same subject as the run's did. For a run with no subject,
    knowing its id is enough.
    """
    if owner := signed_in(user, operator):
        return owner == {"namespace": run.namespace, "subject": run.subject}
    claimed = narrow(operator, rating.context)
    if claimed.namespace != run.namespace:
        return False
    if run.subject is None or is_named(run.subject) or run.subject.startswith("user_id="):
        return subject_of(claimed, rating.context, {}) == run.subject
    return True


routes = [Route("/feedback", post_feedback, methods=["POST"])]
app = Starlette(routes=routes)
