"""Finding, downloading and converting a local model's file."""

import json
import shutil
from pathlib import Path

import pytest

from evomagentic.backends.models.local.chat import LocalChat
from evomagentic.backends.models.local.weights import DEFAULT, fetch, is_ready
from evomagentic.core.errors import InputError, OutageError
from support.command import command

pytest.importorskip("llama_cpp", reason="`make install` compiles the local engine")


def test_a_checkpoint_is_converted_once(checkpoint, capfd):
    assert not is_ready(checkpoint)
    path = fetch(checkpoint)
    assert "Converting" in capfd.readouterr().err
    assert fetch(checkpoint) == fetch(str(path)) == path
    assert capfd.readouterr().err == ""
    assert [file.name for file in path.parent.iterdir() if file.suffix != ".lock"] == [path.name]


def test_what_is_no_usable_model_is_refused(checkpoint, tmp_path):
    (tmp_path / "broken.gguf").write_text("not a model")
    (tmp_path / "tiny/config.json").write_text('{"model_type": "gpt2"}')
    causes = {
        checkpoint: "GGUF",
        "./none.gguf": "no model file",
        "smol": "not a .gguf",
        f"{tmp_path}/broken.gguf": "cannot load",
    }
    for source, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            LocalChat(source=source).load_weights()


def test_a_checkpoint_built_like_smollm3_is_converted_and_does_not_think(checkpoint):
    folder = Path(checkpoint)
    config, tokenizer = (json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer.json"))
    tokenizer["pre_tokenizer"]["pretokenizers"][0]["type"] = "Split"
    tokenizer["added_tokens"].append({"id": config["vocab_size"] - 1, "content": "<tool_call>", "special": False})
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "smollm3"}))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(
        json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    )
    (folder / "tokenizer_config.json").write_text("{}")
    engine = LocalChat(source=checkpoint).load_weights()
    assert engine.llama.tokenize(b"<tool_call>", add_bos=False, special=True) == [config["vocab_size"] - 1]
    assert engine.llama.detokenize(engine.tokens([{"role": "user", "content": "Hi"}], [])).startswith(b"/no_think")


@pytest.mark.parametrize("ready_made", [True, False])
def test_a_ready_made_file_is_preferred_and_the_checkpoint_is_the_way_round_it(checkpoint, monkeypatch, ready_made):
    converted, asked = fetch(checkpoint), []

    def download(repository, patterns, folder):
        asked.append(repository)
        if repository == DEFAULT:
            return shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
        if not ready_made:
            raise OutageError("Forbidden")
        folder.mkdir()
        return shutil.copy(converted, folder / patterns[0]).parent

    monkeypatch.setattr("evomagentic.backends.models.local.weights._download", download)
    assert not is_ready(DEFAULT)
    assert fetch(DEFAULT) == fetch(DEFAULT) and is_ready(DEFAULT)
    assert fetch(DEFAULT).read_bytes() == converted.read_bytes()
    assert asked == ["ggml-org/SmolLM3-3B-GGUF", *([] if ready_made else [DEFAULT, DEFAULT])]


def test_doctor_downloads_nothing():
    outcome = command("doctor")
    assert outcome.code == 0
    assert f"{DEFAULT} is downloaded on first use" in outcome.out and not is_ready(DEFAULT)
