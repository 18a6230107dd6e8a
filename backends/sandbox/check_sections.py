"""Restores the test settings in a file that also holds settings which the team may change."""

import configparser
import json
import re
import tomllib
from typing import Any

SHARED_FILES = ("pyproject.toml", "setup.cfg", "package.json")
_UNREADABLE = (ValueError, AttributeError, TypeError, RecursionError, configparser.Error)
_PACKAGE_KEYS = ("jest", "mocha", "ava")
_TEST_SCRIPT = re.compile(r"(pre|post)?(test|check|lint|verify)\b")
_HEADER = re.compile(r"^(?=[ \t]*\[\[?[\w.:\"' -]+\]\]?[ \t]*(?:[#;].*)?\r?$)", re.MULTILINE)
_TEST_HEADER = re.compile(r"\s*\[+\s*(tool[.:](pytest|tox)\b|tox:|testenv)")


def with_original_settings(name: str, current: bytes | None, original: bytes | None) -> bytes | None:
    """A shared file's content with the test settings that it had at the start. None stands for no file.

    Where they cannot be put back by themselves, the whole of the original is.
    """
    if current == original:
        return current
    try:
        wanted = _settings(name, original)
        if _settings(name, current) == wanted:
            return current
        if current is None:
            return original
        merged = _merge_json(current, wanted) if name == "package.json" else _merge_sections(current, original or b"")
        return merged if _settings(name, merged) == wanted else original
    except _UNREADABLE:
        return current if original is not None and not _readable(name, original) else original


def _readable(name: str, content: bytes) -> bool:
    """Whether a file parses. If the original did not, mending it may well be the task."""
    try:
        _settings(name, content)
    except _UNREADABLE:
        return False
    return True


def _settings(name: str, content: bytes | None) -> dict[str, Any]:
    if not content:
        return {}
    if name == "pyproject.toml":
        tools = tomllib.loads(content.decode()).get("tool", {})
        return {tool: table for tool, table in tools.items() if tool in ("pytest", "tox")}
    if name == "setup.cfg":
        parser = configparser.RawConfigParser()
        parser.read_string(content.decode())
        return {section: dict(parser[section]) for section in parser.sections() if _TEST_HEADER.match(f"[{section}]")}
    package = json.loads(content)
    scripts = {key: value for key, value in package.get("scripts", {}).items() if _TEST_SCRIPT.match(key)}
    return {key: package[key] for key in _PACKAGE_KEYS if key in package} | ({"scripts": scripts} if scripts else {})


def _merge_sections(current: bytes, original: bytes) -> bytes:
    others = [section for section in _HEADER.split(current.decode()) if not _TEST_HEADER.match(section)]
    tests = [section for section in _HEADER.split(original.decode()) if _TEST_HEADER.match(section)]
    return "".join([*others, "\n", *tests]).encode()


def _merge_json(current: bytes, wanted: dict[str, Any]) -> bytes:
    package = {key: value for key, value in json.loads(current).items() if key not in _PACKAGE_KEYS}
    scripts = {key: value for key, value in package.get("scripts", {}).items() if not _TEST_SCRIPT.match(key)}
    return json.dumps(package | wanted | {"scripts": scripts | wanted.get("scripts", {})}, indent=2).encode()
