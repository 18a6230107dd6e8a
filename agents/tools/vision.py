"""Show a picture to a model that can see. The agent gets its answer as text, so conversations hold no pictures."""

from base64 import b64encode

from langchain_core.tools import BaseTool

from evomagentic.agents.prompting import say
from evomagentic.agents.tools.workspace import built_in
from evomagentic.backends.models.caller import ModelCaller
from evomagentic.backends.models.prompt import Part, Prompt, Request
from evomagentic.core.concurrency import run_blocking
from evomagentic.core.errors import InputError, RefusedError
from evomagentic.core.ledgers import NO_USABLE_REPLY, VISION
from evomagentic.runtime.run import Run


def can_see(run: Run) -> bool:
    return run.services.models.for_role(VISION).model.sees


def look(run: Run, picture: tuple[str, bytes], question: str) -> str:
    if not can_see(run):
        raise InputError("The model cannot see pictures. The user can name one that can, with --role-model vision=...")
    # Not in the journal by itself: the tool call that it is a part of is.
    caller = ModelCaller(run.services.models, run.meter, None, "look", run.announce)
    image = {"type": "image", "mime_type": picture[0], "base64": b64encode(picture[1]).decode()}
    prompt = Prompt(parts=(Part(say("look", question=question), keep=True),), attachments=(image,))
    try:
        reply = run_blocking(caller.ask(VISION, Request(prompt)))
    except RefusedError as error:
        raise InputError(f"The model did not take the picture. {error}") from error
    return reply.text if reply else NO_USABLE_REPLY


def vision_tools(run: Run) -> list[BaseTool]:
    """Return the `view_image` tool, if the run has a picture to look at."""

    def view_image(path: str, question: str, page: int = 1) -> str:
        return look(run, run.workspace_files.picture(path, page), question)

    tool = built_in("view_image", view_image, "Ask a question about a picture, or about a page of a PDF as it looks.")
    return [tool] if run.has_pictures else []
