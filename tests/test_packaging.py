"""Installed outside the checkout, the package is whole and runs a task."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from evomagentic.backends.models.providers import PROVIDERS

ROOT = Path(__file__).parents[1]
SETUPTOOLS = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
FOLDERS = [folder for folder in SETUPTOOLS["package-dir"].values() if "/" not in folder]
SOURCES = [path for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in (".py", ".jinja")]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_package_is_listed_and_linked():
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES if path.suffix == ".py"}
    assert set(SETUPTOOLS["packages"]) == {"evomagentic", *(f"evomagentic.{name}" for name in found)}
    assert all((ROOT / "src/evomagentic" / folder).resolve() == ROOT / folder for folder in FOLDERS)


def test_a_hosted_model_needs_nothing_that_is_compiled_here():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][known.extra] for name, known in PROVIDERS.items() if name != "local")
    waiting = [(Requirement(line), "") for lines in (project["dependencies"], *extras) for line in lines]
    needed = set()
    while waiting:
        requirement, wanted_for = waiting.pop()
        if requirement.marker is None or requirement.marker.evaluate({"extra": wanted_for}):
            for name, extra in {(canonicalize_name(requirement.name), e) for e in ("", *requirement.extras)} - needed:
                needed.add((name, extra))
                waiting += [(Requirement(line), extra) for line in requires(name) or ()]
    names = {name for name, _ in needed}
    assert {"onnxruntime", "boto3"} <= names
    assert "llama-cpp-python" not in names


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_task(source, tmp_path, server, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    clone, environment = tmp_path / "clone", tmp_path / "environment"
    for folder in [*FOLDERS, "src"]:
        shutil.copytree(
            ROOT / folder, clone / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, clone)
        (target,) = tmp_path.glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "."],
        ):
            run("git", *step, cwd=clone)
        target = f"git+{clone.as_uri()}"

    # The dependencies are borrowed from this environment, without its link to the checkout.
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--no-compile"]
    run(environment / "bin/python", "-m", "pip", "install", *offline, target, env={"PATH": os.environ["PATH"]})
    shutil.rmtree(clone)

    assert {path.name.split("-")[0] for path in site.iterdir()} == {"borrowed.pth", "evomagentic"}
    assert [path for path in SOURCES if not (site / "evomagentic" / path.relative_to(ROOT)).is_file()] == []
    assert run(environment / "bin/python", "-c", "import evomagentic.core as c; print(c.__file__)").startswith(
        str(site)
    )
    assert run(environment / "bin/evomagentic", "run", "Six sevens?", *server.will("42").flags) == "42\n"
