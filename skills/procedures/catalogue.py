"""A namespace's procedures, kept in memory so that a request is matched against hundreds in under a millisecond."""

import re
import threading
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import Connection, bindparam, func, select

from evomagentic.backends.storage.tables import procedures, skills
from evomagentic.core.words import key_words
from evomagentic.skills.procedures.procedure import Procedure
from evomagentic.skills.procedures.wordings import anchors, fixed_text, match

_HERE = procedures.c.namespace == bindparam("namespace")
_STAMP = select(func.count(), func.max(procedures.c.revision)).where(_HERE)
_REVISIONS = select(procedures.c.skill, procedures.c.revision, skills.c.subject).where(_HERE)
_REVISIONS = _REVISIONS.join(skills, skills.c.id == procedures.c.skill)


@dataclass(frozen=True)
class Listed:
    id: str
    revision: str
    subject: str | None
    procedure: Procedure

    @cached_property
    def key_words(self) -> frozenset[str]:
        return key_words(" ".join([*self.procedure.tools, *(fixed_text(w.template) for w in self.procedure.wordings)]))

    @cached_property
    def anchors(self) -> list[tuple[frozenset[str], str]]:
        return [(anchors(template), template) for template in self.procedure.templates]


class ProcedureCache:
    """It only finds candidates. Whether one may serve is read from the database each time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._namespaces: dict[str, tuple[object, list[Listed]]] = {}

    def all(self, connection: Connection, namespace: str) -> list[Listed]:
        stamp = tuple(connection.execute(_STAMP, {"namespace": namespace}).one())
        with self._lock:
            known, listed = self._namespaces.get(namespace, ((0, None), []))
            if stamp != known:
                listed = _read(connection, namespace, {(one.id, one.revision): one for one in listed})
                self._namespaces[namespace] = stamp, listed
            return listed


def worded_like(listed: list[Listed], text: str) -> list[Listed]:
    """Those with a wording that the request is in, proven or not."""
    words = set(re.findall(r"\w+", text.lower()))
    likely = [(one, template) for one in listed for needed, template in one.anchors if needed <= words]
    found = {one.id: one for one, template in likely if match(template, one.procedure.parameters, text) is not None}
    return list(found.values())


def _read(connection: Connection, namespace: str, known: dict[tuple[str, str], Listed]) -> list[Listed]:
    listed = []
    for skill_id, revision, subject in connection.execute(_REVISIONS, {"namespace": namespace}).all():
        if one := known.get((skill_id, revision)):
            listed.append(one)
        elif body := connection.scalar(select(procedures.c.body).filter_by(skill=skill_id)):
            listed.append(Listed(skill_id, revision, subject, Procedure.model_validate(body)))
    return listed
