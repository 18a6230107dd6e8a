"""No sandbox: programs run as the user, with limits but with the user's files and network."""

import os
import sys
import sysconfig
from pathlib import Path

from evomagentic.backends.sandbox.layout import WorkspaceCopy, checked_root, mount_source
from evomagentic.backends.sandbox.process import (
    STEADY_ENVIRONMENT,
    Language,
    ProcessSandbox,
    launch_command,
    run_process,
    staged,
)
from evomagentic.backends.sandbox.protocol import MEGABYTE, Execution, Limits
from evomagentic.core.workspace import Workspace

_INHERITED = (
    *("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TMPDIR", "TZ"),
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "TEMP", "TMP"),
    *("USERPROFILE", "APPDATA", "LOCALAPPDATA", "PROGRAMDATA", "PROGRAMFILES"),
)
"""The environment variables that tools need in order to start. Any other may hold a secret."""


class HostSandbox(ProcessSandbox):
    """Runs programs directly on the host. Read-only paths and mounts are not enforced."""

    name = "none"
    _network_note = ""

    def locate(self, workspace: Workspace, mount: str) -> str:
        return mount_source(workspace, mount).as_posix()

    def _run(self, language: Language, text: str, workspace: Workspace, limits: Limits) -> Execution:
        root = checked_root(workspace)
        # Only Linux counts mapped memory towards RLIMIT_DATA.
        rlimits = {"RLIMIT_CORE": 0} | ({"RLIMIT_DATA": limits.memory_mb * MEGABYTE} if sys.platform == "linux" else {})
        with staged(language, text, workspace, rlimits, supervise=True) as stage:
            environment = {
                **{name: os.environ[name] for name in _INHERITED if name in os.environ},
                **STEADY_ENVIRONMENT,
                "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]),
                "PYTEST_ADDOPTS": f'-o "cache_dir={stage.as_posix()}/pytest"',
            }
            result = run_process(
                launch_command(Path(sys.executable), stage), limits, environment=environment, folder=root
            )
        if isinstance(workspace, WorkspaceCopy):
            return Execution(result.exit_code, result.output.replace(str(root), str(workspace.origin)))
        return result
