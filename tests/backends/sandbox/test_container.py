"""No engine is used. A stand-in records the command line, and runs the launcher as the container would."""

import csv
import json
import sys

import pytest

from evomagentic.backends.sandbox.choose import choose_sandbox
from evomagentic.backends.sandbox.protocol import Limits
from evomagentic.core.errors import OutageError
from evomagentic.core.workspace import Workspace

ENGINE = f"""#!{sys.executable}
import csv, json, os, sys
print(json.dumps(sys.argv[1:]), file=open(sys.argv[0] + ".log", "a"), flush=True)
if sys.argv[1:] == ["image", "inspect", "absent"]:
    sys.exit("No such image")
if sys.argv[1] == "run":
    if "broken" in sys.argv:
        print("docker: Error response from daemon: no space left")
        sys.exit(125)
    binds = [dict(field.partition("=")[::2] for field in next(csv.reader([word[8:]])))
             for word in sys.argv if word.startswith("--mount=")]
    places = {{bind["target"]: bind["source"] for bind in binds}}
    os.chdir(places["/workspace"])
    words = [word.replace("/sandbox", places["/sandbox"]) for word in sys.argv[-2:]]
    os.execv(sys.executable, [sys.executable, *words])
"""


@pytest.fixture(params=["docker", "podman"])
def engine(request, tmp_path_factory, monkeypatch):
    program = tmp_path_factory.mktemp("bin") / request.param
    program.write_text(ENGINE)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    return request.param, lambda: [json.loads(line) for line in program.with_suffix(".log").read_text().splitlines()]


def test_a_program_runs_with_no_network_no_rights_and_only_its_folders(engine, tmp_path):
    kind, commands = engine
    (root := tmp_path / 'a,readonly=false "b"').mkdir()
    (root / ".git").mkdir()
    workspace = Workspace(root=root, read_only=(".git",), mounts={"/outputs": tmp_path})
    assert choose_sandbox(kind, "python").run_python("6 * 7", workspace, Limits(memory_mb=512)).output == "42\n"
    run = commands()[-1]
    assert {"--network=none", "--cap-drop=ALL", "--read-only", "--memory=512m", "--pids-limit=128"} <= set(run)
    assert ("--userns=keep-id" in run) == (kind == "podman")
    binds = list(csv.reader(word.removeprefix("--mount=") for word in run if word.startswith("--mount=")))
    assert binds[0] == ["type=bind", f"source={root}", "target=/workspace"]
    assert [bind[2:] for bind in binds[1:]] == [
        [f"target={p}", "readonly"] for p in ("/workspace/.git", "/outputs", "/sandbox")
    ]


def test_a_container_is_killed_at_the_time_limit(engine, tmp_path):
    kind, commands = engine
    result = choose_sandbox(kind, "python").run_python("while True: pass", Workspace(root=tmp_path), Limits(seconds=1))
    run, kill = commands()[-2:]
    assert result.exit_code == 124 and kill[0] == "kill" and f"--name={kill[1]}" in run


def test_a_missing_image_or_a_broken_engine_is_an_outage(engine, tmp_path):
    with pytest.raises(OutageError, match=f"`{engine[0]} pull absent`"):
        choose_sandbox(engine[0], "absent")
    with pytest.raises(OutageError, match="no space left"):
        choose_sandbox(engine[0], "broken").run_shell("true", Workspace(root=tmp_path), Limits())
