"""Turn a SmolLM checkpoint (safetensors) into a quantized GGUF file. It needs neither torch nor llama.cpp."""

import json
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from evomagentic.core.errors import InputError

Config = dict[str, Any]

_STORED_AS = {"BF16": np.uint16, "F16": np.float16, "F32": np.float32}
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("llama", "Digits", "ByteLevel"): "smollm",
    ("smollm3", "Split", "ByteLevel"): "smaug-bpe",
}
"""llama.cpp's name for the way that text is split, by a checkpoint's architecture and its tokenizer's steps."""


def check_convertible(folder: Path, name: str) -> None:
    """Refuse a checkpoint whose architecture or tokenizer this converter would get wrong."""
    try:
        config, template = _json(folder / "config.json"), _chat_template(folder)
        known = _pre_tokenizer(_json(folder / "tokenizer.json"), config)
    except (OSError, ValueError) as error:
        raise InputError(f"{name} is not a chat model's checkpoint ({error}). Name a .gguf file instead.") from error
    if not known or config.get("rope_scaling"):
        raise InputError(
            f"Only models built like SmolLM2 or SmolLM3 can be converted here, and {name} is not. "
            "Name a GGUF file instead: local:<path>.gguf or local:<owner>/<repository>/<file>.gguf."
        )
    if not template:
        raise InputError(f"{name} has no chat template. Name its instruction-tuned version.")


def convert(folder: Path, target: Path, advance: Callable[[float], None]) -> None:
    """Write the GGUF file `target` atomically. `advance` is called with the fraction done."""
    config, partial = _json(folder / "config.json"), target.with_suffix(".part")
    try:
        writer = gguf.GGUFWriter(partial, config["model_type"])
        _add_shape(writer, config)
        _add_tokenizer(writer, folder, config)
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        size, done = sum(path.stat().st_size for path in folder.glob("*.safetensors")), 0
        for name, tensor, stored_bytes in _tensors(folder):
            if (mapped := names.get_name(name, try_suffixes=(".weight",))) is None:
                raise InputError(f"The checkpoint has a tensor that Llama models lack: {name}. Name a .gguf file.")
            kind = _quantization(mapped, tensor)
            writer.add_tensor(mapped, gguf.quantize(_arrange(name, tensor, config), kind), raw_dtype=kind)
            done += stored_bytes
            advance(0.95 * done / size)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.replace(target)
        advance(1)
    finally:
        partial.unlink(missing_ok=True)


def _pre_tokenizer(tokenizer: Config, config: Config) -> str | None:
    steps = (step["type"] for step in (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", []))
    return _PRE_TOKENIZERS.get((config.get("model_type", ""), *steps))


def _chat_template(folder: Path) -> str:
    if (apart := folder / "chat_template.jinja").is_file():
        return apart.read_text(encoding="utf-8")
    return str(_json(folder / "tokenizer_config.json").get("chat_template") or "")


def _json(path: Path) -> Config:
    return dict(json.loads(path.read_text(encoding="utf-8")))


def _add_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_theta", 10_000))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Config) -> None:
    tokenizer = _json(folder / "tokenizer.json")
    added = tokenizer["added_tokens"]
    texts = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    kinds = {t["id"]: gguf.TokenType.CONTROL if t["special"] else gguf.TokenType.USER_DEFINED for t in added}
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer, config) or "")
    writer.add_token_list([texts.get(number, f"[unused{number}]") for number in numbers])
    writer.add_token_types([kinds.get(number, gguf.TokenType.NORMAL) for number in numbers])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_chat_template(folder))


def _tensors(folder: Path) -> Iterator[tuple[str, NDArray[np.float32], int]]:
    """Read safetensors directly, since its own NumPy reader cannot return bfloat16."""
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length))
            header.pop("__metadata__", None)
            for name, entry in header.items():
                if entry["dtype"] not in _STORED_AS:
                    raise InputError(f"{path.name} holds {entry['dtype']} weights. Name a .gguf file instead.")
                start, end = entry["data_offsets"]
                file.seek(8 + length + start)
                values: NDArray[Any] = np.frombuffer(file.read(end - start), _STORED_AS[entry["dtype"]])
                if entry["dtype"] == "BF16":
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                yield name, values.astype(np.float32, copy=False).reshape(entry["shape"]), end - start


def _arrange(name: str, tensor: NDArray[np.float32], config: Config) -> NDArray[Any]:
    """Permute query and key weights for RoPE. llama.cpp pairs adjacent rows, and the checkpoint each head's halves."""
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}.get(name.split(".")[-2])
    if heads:
        tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    return tensor


def _quantization(name: str, tensor: NDArray[np.float32]) -> gguf.GGMLQuantizationType:
    """Choose 4-bit blocks of 32, but 8 bits for the embedding and output layers, which lose too much at 4."""
    kinds = gguf.GGMLQuantizationType
    if tensor.ndim == 1 or tensor.shape[-1] % 32:
        return kinds.F32
    return kinds.Q8_0 if name in ("token_embd.weight", "output.weight") else kinds.Q4_0
