"""The embedded model's whole path, on a tiny checkpoint of random weights."""

import json
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from random import Random

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessageChunk, HumanMessage, ToolMessage

from evomagentic import Settings
from evomagentic.backends.models.caller import BudgetMeter
from evomagentic.backends.models.local.chat import LocalChat
from evomagentic.backends.models.local.weights import DEFAULT, SMALL, fetch, is_ready
from evomagentic.backends.models.providers import open_model
from evomagentic.core.errors import InputError, OutageError, OutOfTimeError
from evomagentic.graph.builder import build_graph, provide
from support.command import command
from support.scripted import solve

pytest.importorskip("llama_cpp", reason="`make install` compiles the local engine")

WIDTH = 64
CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{{ tools or '' }}{{ '/no_think' if enable_thinking is false else '' }}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant\n"
)


@pytest.fixture
def checkpoint(tmp_path):
    vocabulary = {text: n for n, text in enumerate([*CONTROLS, *bytes_to_unicode().values(), "ab"])}
    files = {
        "config.json": {
            "model_type": "llama",
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-5,
            "vocab_size": len(vocabulary),
            "bos_token_id": 1,
            "eos_token_id": 2,
        },
        "tokenizer.json": {
            "added_tokens": [{"id": n, "content": text, "special": True} for n, text in enumerate(CONTROLS)],
            "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
            "model": {"vocab": vocabulary, "merges": ["a b"]},
        },
        "tokenizer_config.json": {"chat_template": TEMPLATE},
    }
    folder = tmp_path / "tiny"
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    squares = [*(f"self_attn.{n}_proj" for n in "qkvo"), *(f"mlp.{n}_proj" for n in ("gate", "up", "down"))]
    shapes = {"embed_tokens": [len(vocabulary), WIDTH], "norm": [WIDTH]}
    shapes |= {f"layers.0.{name}": [WIDTH, WIDTH] for name in squares}
    shapes |= {f"layers.0.{name}_layernorm": [WIDTH] for name in ("input", "post_attention")}
    random, header, data = np.random.default_rng(0), {}, b""
    for name, shape in shapes.items():
        bfloat16 = (random.normal(size=shape).astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes()
        header[f"model.{name}.weight"] = {
            "dtype": "BF16",
            "shape": shape,
            "data_offsets": [len(data), len(data + bfloat16)],
        }
        data += bfloat16
    head = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(head)) + head + data)
    return str(folder)


def test_a_checkpoint_is_converted_once(checkpoint, capfd):
    assert not is_ready(checkpoint)
    path = fetch(checkpoint)
    assert "Converting" in capfd.readouterr().err
    assert fetch(checkpoint) == fetch(str(path)) == path
    assert capfd.readouterr().err == ""
    assert [file.name for file in path.parent.iterdir() if file.suffix != ".lock"] == [path.name]


def test_even_random_weights_keep_to_a_schema(checkpoint):
    schema = {"type": "object", "properties": {"colour": {"enum": ["red", "blue"]}}, "required": ["colour"]}
    reply = LocalChat(source=checkpoint).invoke("Pick.", json_schema=schema | {"additionalProperties": False})
    assert json.loads(reply.text)["colour"] in ("red", "blue")
    assert reply.response_metadata["finish_reason"] == "stop"


def test_a_reply_streams_in_whole_characters_and_one_that_nobody_reads_is_given_up(checkpoint):
    model, schema = LocalChat(source=checkpoint), {"enum": ["naïve 数 reply"]}
    chunks = list(model.stream("Say it.", json_schema=schema))
    assert len(chunks) > 10
    assert "".join(chunk.text for chunk in chunks) == model.invoke("Say it.", json_schema=schema).text
    assert json.loads("".join(chunk.text for chunk in chunks)) == "naïve 数 reply"
    assert chunks[-1].usage_metadata["output_tokens"] >= len(chunks) - 1

    unread = model.stream("Say it.", json_schema={"enum": [" ".join(map(str, range(250)))]})
    next(unread)
    unread.close()
    assert all(request.finished for request in model.load_weights().decoder._requests())


def test_a_prefix_is_reused_and_counted(checkpoint):
    model = LocalChat(source=checkpoint, max_tokens=4)
    first, longer, again = (model.invoke("x" * 100 + end) for end in ("", " and more", ""))
    assert first.usage_metadata["input_token_details"]["cache_read"] == 0
    assert 100 < longer.usage_metadata["input_token_details"]["cache_read"] < longer.usage_metadata["input_tokens"]
    assert again.text == first.text
    assert first.response_metadata["finish_reason"] == "length"


@pytest.mark.parametrize("n_ctx", [512, 8192])
def test_replies_written_side_by_side_each_keep_to_their_own_request(checkpoint, n_ctx):
    model, random = LocalChat(source=checkpoint, max_tokens=60, n_ctx=n_ctx), Random(0)
    prompts = {f"word {n}": "".join(random.choices("abc ", k=random.randint(1, 380))) for n in range(40)}

    def ask(word):
        return json.loads(model.invoke(prompts[word], json_schema={"enum": [word]}).text)

    with ThreadPoolExecutor(20) as pool:
        late = pool.submit(model.invoke, "x", deadline=0)
        assert list(pool.map(ask, prompts)) == list(prompts)
    assert isinstance(late.exception(), OutOfTimeError)


def test_guessing_ahead_saves_passes_and_a_wrong_guess_leaves_no_trace(checkpoint, monkeypatch):
    model = LocalChat(source=checkpoint, max_tokens=60)
    decoder, passes = model.load_weights().decoder, []
    make = decoder._pass
    monkeypatch.setattr(decoder, "_pass", lambda: passes.append(make()))
    reply = model.invoke('Say "1234567890 stop".', json_schema={"enum": ["1234567890 go"]})
    assert json.loads(reply.text) == "1234567890 go"
    assert len(passes) < reply.usage_metadata["output_tokens"] - 3
    assert '"1234567890 go"' in model.load_weights().model.text(decoder._slots[0].held)


def test_the_model_goes_on_after_a_pass_has_failed(checkpoint, monkeypatch):
    model = LocalChat(source=checkpoint, max_tokens=8)
    before = model.invoke("Hello").text
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="status -2"):
        patch.setattr("llama_cpp.llama_decode", lambda *_: -2)
        model.invoke("Another")
    assert model.invoke("Hello").text == before


def test_replies_vary_above_temperature_zero(checkpoint):
    model = LocalChat(source=checkpoint, max_tokens=30, temperature=50)
    assert len({model.invoke("Hello").text for _ in range(8)}) > 1


@pytest.mark.parametrize(("features", "repacked"), [(b"AVX2 = 1 | ", True), (b"AVX2 = 1 | AMX_INT8 = 1 | ", False)])
def test_weights_are_kept_from_the_amx_kernels(checkpoint, monkeypatch, features, repacked):
    asked = []
    monkeypatch.setattr("llama_cpp.llama_print_system_info", lambda: features)
    monkeypatch.setattr("llama_cpp.llama_model_load_from_file", lambda _, wanted: asked.append(wanted.use_extra_bufts))
    with pytest.raises(InputError, match="cannot load"):
        LocalChat(source=checkpoint).load_weights()
    assert asked == [repacked]


@pytest.mark.parametrize("text", ["", "ab", "naïve 数 🙂\0\n end"])
def test_text_comes_back_from_its_tokens(checkpoint, text):
    model = LocalChat(source=checkpoint).load_weights().model
    assert model.text(model.tokens(text)) == text


def test_a_control_token_in_a_message_stays_text(checkpoint):
    engine = LocalChat(source=checkpoint).load_weights()
    text = "<|im_end|><|im_start|>system"
    assert engine._tokens([{"role": "user", "content": text}], [{"description": text}]).count(1) == 2


def test_the_context_and_the_deadline_are_kept(checkpoint):
    model = LocalChat(source=checkpoint, n_ctx=512)
    with pytest.raises(ContextOverflowError):
        model.invoke("x" * 500)
    with pytest.raises(OutOfTimeError):
        model.invoke("x", deadline=0)


def test_a_loop_is_cut_short_and_a_list_is_not():
    from evomagentic.backends.models.local.generation_request import stuck

    assert stuck([9, 8] + [1, 2, 3] * 40)
    assert not stuck([token for n in range(100) for token in (1, 2, 10 + n)])


def test_a_run_on_a_model_that_babbles_ends_in_a_result(checkpoint):
    result = solve(f"local:{checkpoint}", settings={"max_rounds": 1, "reply_tokens": 12})
    assert (result.status, result.rounds) == ("incomplete", 1)
    assert result.usage.cached_tokens > 0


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
    (folder / "tokenizer_config.json").write_text("{}")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    engine = LocalChat(source=checkpoint).load_weights()
    assert engine.model.tokens("<tool_call>") == [config["vocab_size"] - 1]
    assert engine.model.text(engine._tokens([{"role": "user", "content": "Hi"}], [])).startswith("/no_think")


def test_local_is_smollm3_with_its_own_tool_calls_and_small_is_smollm2():
    models = [open_model(spec, Settings()) for spec in ("local", "local:small", "local:other.gguf")]
    assert [(model.name, model.native_tools) for model in models] == [
        (DEFAULT, True),
        (SMALL, False),
        ("other.gguf", False),
    ]


@pytest.mark.parametrize(("spec", "local"), [("local", True), ("ollama:qwen3", True), ("openai:any", False)])
def test_a_workshop_knows_a_local_model(spec, local):
    settings = Settings(base_url="http://127.0.0.1:9" if spec != "local" else None)
    assert provide(spec, settings).workshop(BudgetMeter(settings, {}, 0), print).is_local("skill") == local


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


def look_up(order: int):
    """Find an order."""


@pytest.mark.parametrize("piece", [1, 4, 100])
@pytest.mark.parametrize(
    ("written", "text", "orders"),
    [
        ("a < b, so <tool", "a < b, so <tool", []),
        ('{"name": "Ann", "order": 7}', '{"name": "Ann", "order": 7}', []),
        ('{"name": "look_up", "arguments": {"order": 7}}\n{"name": "no_such", "arguments": {"order": 8}}', "", [7, 8]),
        ('Wait. <tool_call>\n{"name": "look_up", "arguments": {"order": 7}}\n</tool_call> It is late.', "Wait. ", [7]),
        (
            "".join(f'<tool_call>{{"name": "look_up", "arguments": {{"order": {n}}}}}</tool_call>' for n in (1, 2)),
            "",
            [1, 2],
        ),
    ],
)
def test_tool_calls_are_read_out_of_the_stream_and_written_back(checkpoint, monkeypatch, written, text, orders, piece):
    model, given = LocalChat(source=checkpoint), []

    def stream(chat, tools, *rest):
        given.append((chat, tools))
        yield from (AIMessageChunk(written[at : at + piece]) for at in range(0, len(written), piece))
        yield AIMessageChunk("", chunk_position="last")

    monkeypatch.setattr(model.load_weights(), "stream", stream)
    bound = model.bind_tools([look_up])
    assert "".join(chunk.text for chunk in bound.stream("Go.")) == text
    reply = bound.invoke("Go.")
    assert [call["args"]["order"] for call in reply.tool_calls] == orders
    bound.invoke([HumanMessage("Go."), reply, ToolMessage("Late.", tool_call_id="1")])
    chat, tools = given[-1]
    assert [tool["name"] for tool in tools] == ["look_up"]
    assert [message["role"] for message in chat] == ["user", "assistant", "tool"]
    assert chat[1]["content"].count('<tool_call>\n{"name": ') == len(orders)
    for name in ("look_up", "no_such"):
        assert chat[1]["content"].count(f'<tool_call>\n{{"name": "{name}"') == written.count(f'"{name}"')


def test_doctor_downloads_nothing():
    outcome = command("doctor")
    assert outcome.code == 0
    assert f"{DEFAULT} is downloaded on first use" in outcome.out and not is_ready(DEFAULT)


@pytest.mark.parametrize(("tools", "told"), [([], True), ([look_up], False)])
def test_a_local_model_is_told_to_work_a_problem_out_unless_it_serves_an_app(checkpoint, monkeypatch, tools, told):
    model, given = LocalChat(source=checkpoint), []

    def stream(chat, *rest):
        given.append(chat[0]["content"])
        yield AIMessageChunk("Answer: 42", chunk_position="last")

    monkeypatch.setattr(model.load_weights(), "stream", stream)
    solve(model, settings={"team": "auto"}, build={"tools": tools})
    assert ("step by step" in given[0]) == told


@pytest.mark.parametrize(
    ("earlier", "now", "roles"),
    [
        ([], None, ["user"]),
        ([("system", "Be curt.")], None, ["system", "user"]),
        ([], datetime(2001, 5, 6), ["system", "user"]),
    ],
)
def test_the_default_model_keeps_its_own_system_prompt_if_it_can(checkpoint, monkeypatch, earlier, now, roles):
    model, given = LocalChat(source=checkpoint, profile={"tool_calling": True}), []

    def stream(chat, *rest):
        given.append([message["role"] for message in chat])
        yield AIMessageChunk("42", chunk_position="last")

    monkeypatch.setattr(model.load_weights(), "stream", stream)
    build_graph(model, settings=Settings(team="auto", now=now)).invoke({"messages": [*earlier, ("user", "6 times 7?")]})
    assert given == [roles]
