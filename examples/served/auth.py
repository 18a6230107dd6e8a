"""Who is calling. Replace the table with your identity provider: `APP_USERS='{"TOKEN": ["acme", "ann"]}'`."""

import json
import os

from langgraph_sdk import Auth

auth = Auth()
USERS = json.loads(os.environ["APP_USERS"])


@auth.authenticate
async def authenticate(authorization):
    if (user := USERS.get((authorization or "").removeprefix("Bearer "))) is None:
        raise Auth.exceptions.HTTPException(status_code=401, detail="Unknown token.")
    organisation, name = user
    # evomagentic reads `namespace` and `subject`. Without them it takes the operator's namespace, and the identity.
    return {"identity": f"{organisation}/{name}", "namespace": organisation, "subject": name}


@auth.on.threads
async def own_threads_only(ctx, value):
    owner = {"owner": ctx.user.identity}
    value.setdefault("metadata", {}).update(owner)
    return owner


@auth.on.assistants.read
async def anyone_may_use_the_assistant(ctx, value):
    return True


@auth.on
async def nothing_else(ctx, value):
    return False
