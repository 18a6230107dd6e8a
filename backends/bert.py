"""Run a downloaded sentence-transformers model that is plain BERT with mean pooling, as the default is.

It gives the library's vectors. The library takes 9 s to import, which every command that learns would wait for.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch.nn import functional

_BATCH = 32


class Bert:
    def __init__(self, folder: Path) -> None:
        """Raises ValueError, OSError or KeyError for a model of any other kind."""

        def read(name: str) -> Any:
            return json.loads((folder / name).read_bytes())

        self._config, sentences = read("config.json"), read("sentence_bert_config.json")
        kind = [self._config["model_type"], self._config["hidden_act"], self._config["position_embedding_type"]]
        kind += [module["type"].rpartition(".")[2] for module in read("modules.json") if "Normal" not in module["type"]]
        kind += [name for name, on in read("1_Pooling/config.json").items() if name.startswith("pooling_mode") and on]
        plain = ["bert", "gelu", "absolute", "Transformer", "Pooling", "pooling_mode_mean_tokens"]
        if kind != plain or sentences["do_lower_case"] or read("config_sentence_transformers.json").get("prompts"):
            raise ValueError(f"{folder} is not plain BERT with mean pooling.")
        self._tokenizer = Tokenizer.from_str(json.dumps(read("tokenizer.json")))
        self._tokenizer.enable_truncation(sentences["max_seq_length"])
        self._tokenizer.enable_padding()
        self._weights = {name: weight.float() for name, weight in load_file(folder / "model.safetensors").items()}
        self._vectors([""])

    @classmethod
    def on_this_machine(cls, name: str) -> "Bert | None":
        try:
            if Path(name).is_dir():
                return cls(Path(name))
            found = try_to_load_from_cache(name, "modules.json", os.environ.get("SENTENCE_TRANSFORMERS_HOME"))
            return cls(Path(found).parent) if isinstance(found, str) else None
        except (ValueError, OSError, KeyError):
            return None

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        return [vector for batch in batches for vector in self._vectors(batch).tolist()]

    @torch.inference_mode()
    def _vectors(self, texts: Sequence[str]) -> torch.Tensor:
        encoded = self._tokenizer.encode_batch(list(texts))
        ids, mask = torch.tensor([one.ids for one in encoded]), torch.tensor([one.attention_mask for one in encoded])
        words, places, types = (
            self._weights[f"embeddings.{n}_embeddings.weight"] for n in ("word", "position", "token_type")
        )
        states = self._normed("embeddings", words[ids] + types[0] + places[: ids.shape[1]])
        for layer in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{layer}", states, mask.bool()[:, None, None])
        return functional.normalize((states * mask[..., None]).sum(1))

    def _layer(self, name: str, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        parts = (self._linear(f"{name}.attention.self.{part}", states) for part in ("query", "key", "value"))
        query, key, value = (
            torch.unflatten(p, 2, (self._config["num_attention_heads"], -1)).transpose(1, 2) for p in parts
        )
        attended = functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)
        states = self._normed(out := f"{name}.attention.output", states + self._linear(f"{out}.dense", attended))
        inner = functional.gelu(self._linear(f"{name}.intermediate.dense", states))
        return self._normed(f"{name}.output", states + self._linear(f"{name}.output.dense", inner))

    def _linear(self, name: str, given: torch.Tensor) -> torch.Tensor:
        return functional.linear(given, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _normed(self, name: str, given: torch.Tensor) -> torch.Tensor:
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(given, scale.shape, scale, shift, self._config["layer_norm_eps"])
