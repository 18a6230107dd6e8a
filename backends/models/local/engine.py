"""One loaded llama.cpp model. It keeps the last prompt's state, so a prompt that extends it costs only what is new."""

import json
import os
import re
import threading
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import llama_cpp
from langchain_core.exceptions import ContextOverflowError
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from llama_cpp.llama_grammar import LlamaGrammar

from evomagentic.core.errors import InputError, OutOfTimeError

_LEAST_ROOM = 256
_CHUNK = 512
_loading = threading.Lock()


@dataclass(frozen=True)
class Completion:
    text: str
    read: int
    cached: int
    written: int
    cut_off: bool


class Engine:
    """Serves one request at a time."""

    def __init__(self, path: Path, n_ctx: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Larger machines mostly count each core twice, and generation gains nothing from the second.
        threads = cores if cores <= 4 else cores // 2
        try:
            self.llama = llama_cpp.Llama(
                str(path), n_ctx=n_ctx, n_threads=threads, n_threads_batch=cores, n_gpu_layers=-1, verbose=False
            )
        except ValueError as error:
            raise InputError(f"llama.cpp cannot load {path} ({error}). Delete it, or name another file.") from error
        if not (template := self.llama.metadata.get("tokenizer.chat_template")):
            raise InputError(f"{path} has no chat template. Name an instruction-tuned model.")
        self.vocabulary = llama_cpp.llama_model_get_vocab(self.llama.model)
        eos, bos = (self._piece(t) if t >= 0 else "" for t in (self.llama.token_eos(), self.llama.token_bos()))
        self.format = Jinja2ChatFormatter(template, eos, bos)
        self.controls = self._controls()
        self.lock = threading.Lock()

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
        room = self.llama.n_ctx() - len(prompt)
        if room < min(max_tokens, _LEAST_ROOM):
            raise ContextOverflowError(f"{len(prompt):,} tokens, for a context of {self.llama.n_ctx():,}")
        grammar = LlamaGrammar.from_json_schema(json.dumps(schema)) if schema else None
        written: list[int] = []
        cut_off = False
        with self.lock:
            cached = self._read(prompt, deadline)
            self.llama.set_seed(int.from_bytes(os.urandom(3)))
            for token in self.llama.generate(prompt[-1:], temp=temperature, grammar=grammar, reset=False):
                if llama_cpp.llama_vocab_is_eog(self.vocabulary, token):
                    break
                written.append(token)
                _check(deadline)
                if cut_off := len(written) >= min(max_tokens, room) or _stuck(written):
                    break
        text = self.llama.detokenize(written).decode(errors="replace")
        return Completion(text, len(prompt), cached, len(written), cut_off)

    def _tokens(self, messages: list[dict[str, str]]) -> list[int]:
        """A control token spelt out in a message is broken by a zero-width space, so that it stays text."""
        chat: Any = [
            {**message, "content": self.controls.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", message["content"])}
            for message in messages
        ]
        return self.llama.tokenize(self.format(messages=chat).prompt.encode(), add_bos=False, special=True)

    def _read(self, prompt: list[int], deadline: float | None) -> int:
        """Evaluate all of a prompt but its last token, and say how much of it was already there."""
        held = self.llama.input_ids[: self.llama.n_tokens].tolist()
        self.llama.n_tokens = cached = int(self.llama.longest_token_prefix(held, prompt[:-1]))
        if not llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self.llama.ctx), -1, cached, -1):
            # Recurrent models cannot step back.
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.llama.ctx), True)
            self.llama.n_tokens = cached = 0
        for start in range(cached, len(prompt) - 1, _CHUNK):
            _check(deadline)
            self.llama.eval(prompt[start : min(start + _CHUNK, len(prompt) - 1)])
        return cached


def _check(deadline: float | None) -> None:
    if deadline is not None and time.monotonic() > deadline:
        raise OutOfTimeError


def _stuck(tokens: list[int]) -> bool:
    """Whether the reply has ended in the same words four times over and for 120 tokens, as small models' loops do."""
    for period in range(1, len(tokens) // 4 + 1):
        span = max(4 * period, 120)
        if (
            len(tokens) >= span
            and tokens[-1] == tokens[-1 - period]
            and tokens[period - span :] == tokens[-span:-period]
        ):
            return True
    return False


def load(path: Path, n_ctx: int) -> Engine:
    """All roles and graphs in a process share one copy."""
    with _loading:
        return _load(path, n_ctx)


_load = lru_cache(maxsize=2)(Engine)
