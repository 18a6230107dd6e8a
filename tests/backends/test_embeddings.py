import os
import socket
import subprocess
import sys

import numpy as np
import pytest

from evomagentic import Settings
from evomagentic.backends.embeddings import SentenceEmbedder, with_sentence_transformers

TEXTS = ["", "  Sort: Größe\nÉcole 東京 \U0001f9a4 [SEP] ", "word " * 900, *(f"Add {n} and {n**9}." for n in range(20))]
PRELUDE = """
import os, sys
from evomagentic.backends.embeddings import EMBEDDINGS, SentenceEmbedder, ready
embedder = SentenceEmbedder(EMBEDDINGS)
"""


@pytest.mark.slow
def test_the_default_model_gives_the_vectors_of_sentence_transformers():
    """Indexes and policies that were made with either stay valid with the other."""
    name = Settings().embeddings
    np.testing.assert_allclose(SentenceEmbedder(name).embed(TEXTS), with_sentence_transformers(name)(TEXTS), atol=1e-5)


def run(program, **variables):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + program],
        capture_output=True,
        text=True,
        env=os.environ | variables,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_default_model_loads_in_the_background_without_torch_and_again_after_a_fork():
    program = """
sys.modules.update(torch=None, transformers=None)
print(ready(embedder), ready(embedder, None), flush=True)
if os.fork() == 0:
    print(ready(embedder), ready(embedder, None), embedder.embed(["a", "b c"]).shape, flush=True)
    os._exit(0)
os.wait()
"""
    assert run(program).stdout == "False True\nFalse True (2, 384)\n"


def test_a_process_does_not_wait_at_its_exit_for_a_hub_that_never_answers(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        done = run("print(ready(embedder, 1))", **hub, HF_HUB_OFFLINE="0", NO_PROXY="127.0.0.1")
    assert (done.stdout, done.stderr) == ("False\n", "")  # Had it waited, it would have logged the failure.
