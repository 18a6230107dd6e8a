import subprocess
import sys

import numpy as np
import pytest

from evomagentic import Settings
from evomagentic.backends.embeddings import SentenceEmbedder, with_sentence_transformers
from evomagentic.core.errors import InputError

TEXTS = ["", "  Sort: Größe\nÉcole 東京 \U0001f9a4 [SEP] ", "word " * 900, *(f"Add {n} and {n**9}." for n in range(20))]


def test_the_default_model_gives_the_vectors_of_sentence_transformers():
    """Indexes and policies that were made with either stay valid with the other."""
    name = Settings().embeddings
    np.testing.assert_allclose(SentenceEmbedder(name).embed(TEXTS), with_sentence_transformers(name)(TEXTS), atol=1e-5)


def test_learning_needs_no_torch():
    program = """
import sys
sys.modules.update(torch=None, transformers=None)
from evomagentic.backends.embeddings import EMBEDDINGS, SentenceEmbedder
from evomagentic.policy.reinforce import Decision, TrainingExample, Reinforce
(vector,) = SentenceEmbedder(EMBEDDINGS).embed(["Hello"])
network = Reinforce(len(vector), "guarded", 0)
network.update(TrainingExample("t", 1, 0, (Decision(vector, ("coder", "researcher"), "coder", 0.5),)))
print(Reinforce.restored(network.state(), "guarded").updates)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_another_model_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr("evomagentic.backends.embeddings.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[embeddings\]"):
        SentenceEmbedder("someone/another").embed(["Hello"])
