"""`remember`: state a fact, or a rule that always applies."""

import secrets
from collections.abc import Sequence
from datetime import datetime

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.backends.storage.tables import facts
from evomagentic.core.episode import Fact
from evomagentic.core.errors import InputError
from evomagentic.core.settings import Settings
from evomagentic.learning.learners import catch_up
from evomagentic.learning.outcomes import stated
from evomagentic.memory.facts import Facts, KnownFact


def remember(
    text: str,
    *,
    always: bool = False,
    replaces: str | Sequence[str] = (),
    expires: datetime | None = None,
    settings: Settings | None = None,
) -> str:
    """Store a fact for related tasks to use, or a rule for all tasks.

    Args:
        text: Up to 2,000 characters. Secrets in it are redacted.
        always: Make it a rule, which is in every prompt. Otherwise it is recalled for tasks that it bears on.
        replaces: The ids of facts, rules or notes that no longer hold. What replaces a rule is a rule.
        expires: When it stops applying.
        settings: Name the home and the namespace, and a `subject` if it holds for one alone. Give those of
            your graph. By default, those of the environment.

    Returns:
        Its id, which `replaces` and `evomagentic memory forget` take.

    Raises:
        InputError: The text is empty or too long, `expires` is in the past, or an id in `replaces` is unknown.
        StorageError: The database cannot be used just now.

    Example:
        >>> remember("Refunds over $100 need approval.", always=True, settings=settings)
    """
    if not isinstance(text, str) or not isinstance(always, bool) or not isinstance(expires, datetime | None):
        raise InputError("`text` is a string, `always` is True or False, and `expires` is a datetime.")
    if not (text := stated(text, "fact")):
        raise InputError("The fact is empty.")
    if expires and expires.timestamp() <= datetime.now().timestamp():
        raise InputError(f"The fact would expire at {expires:%Y-%m-%d %H:%M}, which is in the past.")
    settings = settings or Settings()
    home = Home.of(settings)
    catch_up(home, settings, settings.namespace)
    older = [_replaceable(name, home, settings) for name in ([replaces] if isinstance(replaces, str) else replaces)]
    fact = Fact(
        id=f"f{secrets.token_hex(6)[1:]}",
        text=text,
        expires=expires.timestamp() if expires else None,
        always=always or any(old.always for old in older),
        # Inherit what the older facts replaced, so that it stays hidden if they are forgotten or expire.
        replaces=tuple(dict.fromkeys(name for old in older for name in (old.id, *(old.replaces or ())))),
        stated=settings.now.timestamp() if settings.now else None,
    )
    Log(home.engine, settings.namespace).add_fact(settings.subject or None, fact)
    catch_up(home, settings, settings.namespace)
    return fact.id


def _replaceable(prefix: str, home: Home, settings: Settings) -> KnownFact:
    with home.engine.connect() as connection:
        stored = Facts(connection, settings.namespace)
        known = {fact.id for fact in stored.known_to(settings.subject or None)}
        found = stored.where(facts.c.id.startswith(str(prefix), autoescape=True)) if prefix else []
    if len(found) > 1:
        raise InputError(f"Several facts start with {prefix}. Give more of the id.")
    if not found:
        raise InputError(
            f"There is no fact, rule or note {prefix!r} to replace in the namespace {settings.namespace}. "
            "See `evomagentic memory list`."
        )
    if found[0].id not in known:
        # Otherwise one subject's private fact would be replaced by one that every subject is shown.
        raise InputError(f"{found[0].id} holds for the subject {found[0].subject} alone. Name that subject too.")
    return found[0]
