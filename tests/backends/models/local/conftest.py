"""A tiny checkpoint of random weights, on which the local model's whole path can run."""

import json
import struct

import numpy as np
import pytest
from gguf.vocab import bytes_to_unicode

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
