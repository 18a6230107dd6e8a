"""Run the command as a user does."""

import contextlib
import io
import json
import subprocess
import sys
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from evomagentic.backends.sandbox.choose import why_no_bubblewrap
from evomagentic.cli.app import main

QUICK_PYTEST = "pytest -q --disable-plugin-autoload"
"""A check. The plugins that are installed here would take seconds to load."""

needs_bubblewrap = pytest.mark.skipif(bool(why_no_bubblewrap()), reason="bubblewrap does not work here")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command(*arguments):
    """In this process, which saves the seconds of importing."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", ["evomagentic", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return Outcome(ended.value.code, out.getvalue(), err.getvalue())


def spawn(*arguments, **options):
    """In a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", "evomagentic", *map(str, arguments)], **pipes | options)
