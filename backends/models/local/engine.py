"""One loaded llama.cpp model, which turns messages into a reply."""

import codecs
import json
import os
import re
import threading
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import llama_cpp
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from llama_cpp.llama_grammar import json_schema_to_gbnf

from evomagentic.backends.models.local.decoding import Decoder
from evomagentic.backends.models.local.generation_request import GenerationRequest
from evomagentic.backends.models.local.loaded import LoadedModel
from evomagentic.backends.models.local.sampling import Sampler
from evomagentic.core.errors import InputError

_LEAST_ROOM = 256
_loading = threading.Lock()


class Engine:
    def __init__(self, path: Path, n_ctx: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Larger machines mostly count each core twice, and generation gains nothing from the second.
        threads = cores if cores <= 4 else cores // 2
        try:
            self.model = LoadedModel(path)
            self.decoder = Decoder(self.model, n_ctx, threads, cores)
        except ValueError as error:
            raise InputError(f"llama.cpp cannot load {path} ({error}). Delete it, or name another file.") from error
        if not self.model.template:
            raise InputError(f"{path} has no chat template. Name an instruction-tuned model.")
        self.n_ctx, self.vocabulary = n_ctx, self.model.vocabulary
        ends = llama_cpp.llama_vocab_eos(self.vocabulary), llama_cpp.llama_vocab_bos(self.vocabulary)
        eos, bos = (self._piece(token) if token >= 0 else "" for token in ends)
        self.format = Jinja2ChatFormatter(self.model.template, eos, bos)
        self.controls = self._controls()

    def _piece(self, token: int) -> str:
        return self.model.text([token], controls=True)

    def _controls(self) -> re.Pattern[str]:
        every = range(llama_cpp.llama_vocab_n_tokens(self.vocabulary))
        tokens = (t for t in every if llama_cpp.llama_vocab_is_control(self.vocabulary, t))
        return re.compile("|".join(re.escape(piece) for piece in map(self._piece, tokens) if piece) or "(?!)")

    def stream(
        self,
        messages: list[dict[str, str]],
        tools: list[dict[str, Any]],
        schema: dict[str, Any] | None,
        max_tokens: int,
        temperature: float,
        deadline: float | None,
    ) -> Iterator[AIMessageChunk]:
        """The reply's text as it is written. The last chunk has the token counts and the finish reason."""
        prompt = self._tokens(messages, tools)
        room = self.n_ctx - len(prompt)
        if room < min(max_tokens, _LEAST_ROOM):
            raise ContextOverflowError(f"{len(prompt):,} tokens, for a context of {self.n_ctx:,}")
        sampler = Sampler(self.vocabulary, json_schema_to_gbnf(json.dumps(schema)) if schema else None, temperature)
        is_end = partial(llama_cpp.llama_vocab_is_eog, self.vocabulary)
        request = GenerationRequest(prompt, min(max_tokens, room), sampler, is_end, deadline)
        for text in codecs.iterdecode(map(self.model.piece, self.decoder.generate(request)), "utf-8", "replace"):
            yield AIMessageChunk(content=text)
        usage = UsageMetadata(
            input_tokens=len(prompt),
            output_tokens=len(request.written),
            total_tokens=len(request.tokens),
            input_token_details={"cache_read": request.cached},
        )
        about = {"finish_reason": "length" if request.cut_off else "stop"}
        yield AIMessageChunk(content="", usage_metadata=usage, response_metadata=about, chunk_position="last")

    def _tokens(self, messages: list[dict[str, str]], tools: list[dict[str, Any]]) -> list[int]:
        """A control token spelt out in a message or a tool is broken by a zero-width space, so that it stays text."""
        given = json.dumps([messages, tools], ensure_ascii=False)
        chat, functions = json.loads(self.controls.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", given))
        # Thinking would take minutes a reply on a processor.
        return self.model.tokens(self.format(messages=chat, tools=functions or None, enable_thinking=False).prompt)


def load(path: Path, n_ctx: int) -> Engine:
    """All roles and graphs in a process share one copy."""
    with _loading:
        return _load(path, n_ctx)


_load = lru_cache(maxsize=2)(Engine)
