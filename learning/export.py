"""What a namespace has learned as one file: a zip of JSON, with the policy's weights as safetensors."""

import json
import zipfile
import zlib
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError

from evomagentic.backends.files.writing import replacing
from evomagentic.backends.storage import learned_rows
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.learned_rows import Rows
from evomagentic.core.errors import InputError
from evomagentic.core.learner import Workshop
from evomagentic.core.settings import Settings
from evomagentic.core.trace import Trace
from evomagentic.learning.learners import catch_up, policy_of
from evomagentic.memory import confirmed, experiences, facts, task_types
from evomagentic.memory.knowledge.items import Node
from evomagentic.skills import library
from evomagentic.skills.circumstances import Circumstances
from evomagentic.skills.folders import without_private_wordings
from evomagentic.skills.gate import GateEvidence, RejectedError, examine
from evomagentic.skills.skill import Case, Skill

FORMAT = 3
_HOME_FORMATS = {1: "4", 2: "5"}
"""For each earlier format of the export file, the format of the homes that wrote it."""
LARGEST = 2_000_000_000
"""The most bytes that an export may unpack to."""

_MANIFEST, _ROWS, _POLICY = "manifest.json", "learned.json", "policy.json"
_TENSORS = ("weights", "optimizer")


class ExportManifest(BaseModel):
    format: int
    evomagentic: str
    namespace: str
    embeddings: str
    policy_rule: str
    counts: dict[str, int]
    all_subjects: bool = True
    """Whether it holds callers' text and files, and not only the operator's."""


def _shelves(namespace: str, rows: Rows) -> dict[str, str]:
    """Map a portable label to each shelf of the search index. A shelf's own name is a hash of its namespace."""
    subjects = {None, *(row["subject"] for name in ("experiences", "facts", "skills") for row in rows[name])}
    shelves = {"types": task_types.shelf(namespace), "answers": confirmed.shelf(namespace)}
    for subject in subjects:
        own = {"experiences": experiences.shelf(namespace, subject)}
        for kind, module in (("facts", facts), ("skills", library)):
            own[kind], shelves[f"shared {kind}"] = module.shelves(namespace, subject)
        shelves |= {json.dumps([kind, subject]): shelf for kind, shelf in own.items()}
    return shelves


def export_namespace(settings: Settings, path: Path, all_subjects: bool = False) -> ExportManifest:
    """Write a namespace's learning to a file. Only with `all_subjects` does it hold callers' text and files."""
    home, namespace = Home.of(settings), settings.namespace
    catch_up(home, settings, namespace)
    with policy_of(home, settings).training.network(namespace, save=not settings.frozen) as network:
        policy = network.state() if network else None
    with home.database.snapshot() as connection:
        if not learned_rows.has_learned(connection, namespace):
            raise InputError(
                f"The namespace {namespace} of {home.database.name} has learned nothing. Check --namespace."
            )
        rows = learned_rows.read_rows(connection, namespace)
        shelves = {shelf: name for name, shelf in _shelves(namespace, rows).items()}
        rows["passages"] = learned_rows.read_passages(connection, shelves)
    rows = rows if all_subjects else _anonymized(rows)
    updates = sum(row["updates"] for row in rows["policies"])
    counts = {name: len(rows[name]) for name in ("experiences", "facts", "skills", "graph_nodes")}
    manifest = ExportManifest(
        format=FORMAT,
        all_subjects=all_subjects,
        evomagentic=version("evomagentic"),
        counts=counts | {"policy_updates": updates},
        **settings.model_dump(include={"namespace", "embeddings", "policy_rule"}),
    )
    with replacing(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_MANIFEST, manifest.model_dump_json(indent=1))
        archive.writestr(_ROWS, json.dumps(rows))
        # If the policy was updated since its weights were read, the importing home trains it again from the rewards.
        if policy and policy["updates"] == updates:
            archive.writestr(_POLICY, json.dumps({k: v for k, v in policy.items() if k not in _TENSORS}))
            for name in _TENSORS:
                archive.writestr(f"{name}.safetensors", policy[name])
    return manifest


def _anonymized(rows: Rows) -> Rows:
    """Drop every row that has a subject, with the rows that depend on it. The operator's own text and files stay."""
    kept = {name: [row for row in table if not row.get("subject")] for name, table in rows.items()}
    # The operator's skills answer callers too, and the record of a use holds the answer.
    kept["skill_uses"] = [row | {"text": ""} for row in rows["skill_uses"]]
    kept["skill_versions"] = [
        row | {"body": without_private_wordings(Skill(**row["body"])).model_dump(mode="json")}
        for row in rows["skill_versions"]
    ]
    searchable = {row["id"] for name in ("experiences", "facts", "skills") for row in kept[name]}
    searchable |= {row["run_id"] for table in kept.values() for row in table if "run_id" in row and "subject" in row}
    kept["passages"] = [row for row in rows["passages"] if row["key"] in searchable]
    return learned_rows.without_orphans(kept)


def import_namespace(settings: Settings, path: Path, workshop: Workshop) -> ExportManifest:
    """Import an export into a namespace that has learned nothing yet. On any error, nothing is imported."""
    home, namespace = Home.of(settings), settings.namespace
    try:
        manifest, rows, policy = _read(path)
        _check(rows, workshop)
        trained = {"embeddings": manifest.embeddings, "policy_rule": manifest.policy_rule}
        training = policy_of(home, settings.model_copy(update=trained)).training
        policy = policy and training.checked(policy)
        catch_up(home, settings, namespace)
        try:
            with home.database.exclusive() as connection:
                _write(connection, namespace, rows)
        except IntegrityError:
            with home.database.exclusive() as connection:
                _write(connection, namespace, learned_rows.with_new_ids(rows))
    except InputError as error:
        raise InputError(f"Cannot import {path}: {error}.") from error
    except (KeyError, TypeError, ValueError, AttributeError, IntegrityError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"Cannot import {path}, which is damaged or is not an export: {cause}.") from error
    if policy and rows["policies"]:
        with (checkpoints := training.checkpoints(namespace)).held():
            checkpoints.save({**policy, "generation": rows["policies"][0]["generation"]})
    return manifest


def _read(path: Path) -> tuple[ExportManifest, Rows, dict[str, Any] | None]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > LARGEST:
                raise InputError(f"it unpacks to over {LARGEST // 10**9} GB")
            about = json.loads(archive.read(_MANIFEST))
            if about["format"] not in (*_HOME_FORMATS, FORMAT):
                raise InputError(f"it has format {about['format']}, from a newer evomagentic. Upgrade")
            policy = json.loads(archive.read(_POLICY)) if _POLICY in archive.namelist() else None
            tensors = {name: archive.read(f"{name}.safetensors") for name in _TENSORS} if policy else {}
            rows = json.loads(archive.read(_ROWS))
            if home_format := _HOME_FORMATS.get(about["format"]):
                rows = learned_rows.upgraded(rows, home_format, about["namespace"])
            return ExportManifest(**about), rows, policy and policy | tensors
    except OSError as error:
        raise InputError(str(error.strerror).lower()) from error
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"it is not a whole file from `evomagentic export` ({error})") from error


def _check(rows: Rows, workshop: Workshop) -> None:
    """Validate the rows now, so that no later run fails on them. Each skill's code is tested again, with no model."""
    models: Iterable[tuple[str, type[BaseModel]]] = (
        ("experiences", experiences.Experience),
        ("facts", facts.KnownFact),
        ("graph_nodes", Node),
    )
    for name, model in models:
        for row in rows[name]:
            model.model_validate(row)
    for row in rows["traces"]:
        Trace.model_validate(row["body"])
    for row in rows["skills"]:
        Circumstances.model_validate(row["tested_under"] or {})
    for row in rows["skill_versions"]:
        skill, cases = Skill(**row["body"]), [Case(**case) for case in row["cases"]]
        try:
            tested = examine(skill, cases, GateEvidence(), workshop) if skill.code else skill
        except RejectedError as error:
            raise InputError(f"the gate rejects its skill {skill.name}, since {error}") from error
        row["body"] = tested.model_dump(mode="json")


def _write(connection: Connection, namespace: str, rows: Rows) -> None:
    if learned_rows.has_learned(connection, namespace):
        raise InputError(f"the namespace {namespace} has learned things of its own. Name a new --namespace")
    learned_rows.write_rows(connection, namespace, rows, _shelves(namespace, rows))
