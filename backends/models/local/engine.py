"""One loaded llama.cpp model, which turns messages into a reply."""

import json
import os
import re
import threading
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import llama_cpp
from langchain_core.exceptions import ContextOverflowError
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from llama_cpp.llama_grammar import json_schema_to_gbnf

from evomagentic.backends.models.local.decoding import Decoder
from evomagentic.backends.models.local.sampling import Sampler
from evomagentic.backends.models.local.writing import Writing
from evomagentic.core.errors import InputError

_LEAST_ROOM = 256
_loading = threading.Lock()


@dataclass(frozen=True)
class Completion:
    text: str
    read: int
    cached: int
    written: int
    cut_off: bool


class Engine:
    def __init__(self, path: Path, n_ctx: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Larger machines mostly count each core twice, and generation gains nothing from the second.
        threads = cores if cores <= 4 else cores // 2
        try:
            # Only its weights and its tokenizer are used. The decoder has a context of its own.
            self.llama = llama_cpp.Llama(str(path), n_ctx=_LEAST_ROOM, n_gpu_layers=-1, verbose=False)
            self.n_ctx = n_ctx
            self.decoder = Decoder(self.llama.model, n_ctx, threads, cores)
        except ValueError as error:
            raise InputError(f"llama.cpp cannot load {path} ({error}). Delete it, or name another file.") from error
        if not (template := self.llama.metadata.get("tokenizer.chat_template")):
            raise InputError(f"{path} has no chat template. Name an instruction-tuned model.")
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.llama.model)
        eos, bos = (self._piece(t) if t >= 0 else "" for t in (self.llama.token_eos(), self.llama.token_bos()))
        self.format = Jinja2ChatFormatter(template, eos, bos)
        self.controls = self._controls()

    def _piece(self, token: int) -> str:
        return self.llama.detokenize([token], special=True).decode(errors="replace")

    def _controls(self) -> re.Pattern[str]:
        tokens = (t for t in range(self.llama.n_vocab()) if llama_cpp.llama_vocab_is_control(self.vocabulary, t))
        return re.compile("|".join(re.escape(piece) for piece in map(self._piece, tokens) if piece) or "(?!)")

    def complete(
        self,
        messages: list[dict[str, str]],
        schema: dict[str, Any] | None,
        max_tokens: int,
        temperature: float,
        deadline: float | None,
    ) -> Completion:
        prompt = self._tokens(messages)
        room = self.n_ctx - len(prompt)
        if room < min(max_tokens, _LEAST_ROOM):
            raise ContextOverflowError(f"{len(prompt):,} tokens, for a context of {self.n_ctx:,}")
        sampler = Sampler(self.vocabulary, json_schema_to_gbnf(json.dumps(schema)) if schema else None, temperature)
        is_end = partial(llama_cpp.llama_vocab_is_eog, self.vocabulary)
        self.decoder.write(writing := Writing(prompt, min(max_tokens, room), sampler, is_end, deadline))
        text = self.llama.detokenize(writing.written).decode(errors="replace")
        return Completion(text, len(prompt), writing.cached, len(writing.written), writing.cut_off)

    def _tokens(self, messages: list[dict[str, str]]) -> list[int]:
        """A control token spelt out in a message is broken by a zero-width space, so that it stays text."""
        chat: Any = [
            {**message, "content": self.controls.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", message["content"])}
            for message in messages
        ]
        return self.llama.tokenize(self.format(messages=chat).prompt.encode(), add_bos=False, special=True)


def load(path: Path, n_ctx: int) -> Engine:
    """All roles and graphs in a process share one copy."""
    with _loading:
        return _load(path, n_ctx)


_load = lru_cache(maxsize=2)(Engine)
