import json
import os
import shutil
from pathlib import Path

import numpy as np
from huggingface_hub import try_to_load_from_cache

from evomagentic import Settings
from evomagentic.backends.bert import Bert
from evomagentic.backends.embeddings import with_the_library

TEXTS = ["", "  Sort: Größe\nÉcole 東京 \U0001f9a4 [SEP] ", "word " * 900, *(f"Add {n} and {n**9}." for n in range(40))]


def test_it_gives_the_vectors_of_sentence_transformers():
    name = Settings().embeddings
    ours, theirs = (model.embed_documents(TEXTS) for model in (Bert.on_this_machine(name), with_the_library(name)))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_any_other_model_is_left_to_the_library(tmp_path):
    cached = Path(try_to_load_from_cache(Settings().embeddings, "modules.json", os.environ["HF_HUB_CACHE"])).parent
    folder = shutil.copytree(cached, tmp_path / "model")
    assert Bert.on_this_machine(str(folder))
    (folder / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert Bert.on_this_machine(str(folder)) is Bert.on_this_machine("nobody/nothing") is None
