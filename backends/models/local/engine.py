"""One GGUF model in llama-cpp-python, which turns messages into a reply. Replies are written one at a time."""

import json
import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any
from unittest.mock import patch

import llama_cpp
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from llama_cpp.llama_chat_format import Jinja2ChatFormatter
from llama_cpp.llama_grammar import LlamaGrammar

from evomagentic.core.concurrency import raise_if_stopped
from evomagentic.core.errors import InputError, OutOfTimeError

_LEAST_ROOM = 256
_BETWEEN_CHECKS = 256
"""How many tokens of a prompt are read before the deadline is looked at again."""
_loading = threading.Lock()


class _Llama(llama_cpp.Llama):
    """Calls `check` between batches of tokens, so that a long prompt can be cancelled."""

    check: Callable[[], None]

    def eval(self, tokens: Sequence[int]) -> None:
        for start in range(0, len(tokens), _BETWEEN_CHECKS):
            self.check()
            super().eval(tokens[start : start + _BETWEEN_CHECKS])


class Engine:
    def __init__(self, path: Path, n_ctx: int) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        # Larger machines mostly count each core twice, and generation gains nothing from the second.
        threads: dict[str, Any] = {"n_threads": cores if cores <= 4 else cores // 2, "n_threads_batch": cores}
        # GCC optimises away the set-up of llama.cpp's AMX kernels, which then kill the process. `Llama` has no
        # argument for leaving them out.
        wanted = llama_cpp.llama_model_default_params()
        wanted.use_extra_bufts = b"AMX_INT8 = 1" not in llama_cpp.llama_print_system_info()
        try:
            with patch("llama_cpp.llama_cpp.llama_model_default_params", return_value=wanted):
                self.llama = _Llama(str(path), n_ctx=n_ctx, n_gpu_layers=-1, verbose=False, **threads)
        except ValueError as error:
            raise InputError(f"llama.cpp cannot load {path} ({error}). Delete it, or name another file.") from error
        if not (template := self.llama.metadata.get("tokenizer.chat_template")):
            raise InputError(f"{path} has no chat template. Name an instruction-tuned model.")
        self._n_ctx = n_ctx
        self._format = Jinja2ChatFormatter(
            template, self._piece(self.llama.token_eos()), self._piece(self.llama.token_bos())
        )
        vocabulary = llama_cpp.llama_model_get_vocab(self.llama.model)
        controls = (
            token for token in range(self.llama.n_vocab()) if llama_cpp.llama_vocab_is_control(vocabulary, token)
        )
        self._controls = re.compile("|".join(map(re.escape, filter(None, map(self._piece, controls)))) or "(?!)")
        # OpenMP keeps a team of threads for each thread that calls it, and slows down if they outnumber the cores.
        self._worker = ThreadPoolExecutor(1, "evomagentic-llama")

    def _piece(self, token: int) -> str:
        return self.llama.detokenize([token], special=True).decode(errors="replace") if token >= 0 else ""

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
        prompt = self.tokens(messages, tools)
        if self._n_ctx - len(prompt) < min(max_tokens, _LEAST_ROOM):
            raise ContextOverflowError(f"{len(prompt):,} tokens, for a context of {self._n_ctx:,}")
        grammar = LlamaGrammar.from_json_schema(json.dumps(schema), verbose=False) if schema else None
        options = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "grammar": grammar,
            "seed": secrets.randbits(31),
        }
        chunks, given_up = SimpleQueue[AIMessageChunk | None](), threading.Event()

        def check() -> None:
            if given_up.is_set() or (deadline is not None and time.monotonic() > deadline):
                raise OutOfTimeError

        writing = self._worker.submit(self._write, prompt, options, check, chunks.put)
        writing.add_done_callback(lambda _: chunks.put(None))
        try:
            while True:
                raise_if_stopped()
                check()
                try:
                    if (chunk := chunks.get(timeout=0.1)) is None:
                        return writing.result()
                except Empty:
                    continue
                yield chunk
        finally:
            given_up.set()

    def _write(
        self,
        prompt: list[int],
        options: dict[str, Any],
        check: Callable[[], None],
        give: Callable[[AIMessageChunk], None],
    ) -> None:
        llama, written = self.llama, list[int]()
        llama.check = check
        cached = llama.longest_token_prefix(llama.input_ids[: llama.n_tokens].tolist(), prompt[:-1])

        def is_stuck(tokens: Any, logits: Any) -> bool:
            written[:] = tokens[len(prompt) :].tolist()
            return stuck(written)

        stopping, reason = llama_cpp.StoppingCriteriaList([is_stuck]), None
        parts: Any = llama.create_completion(prompt, stream=True, stopping_criteria=stopping, **options)
        for part in parts:
            reason = part["choices"][0]["finish_reason"]
            if text := part["choices"][0]["text"]:
                give(AIMessageChunk(content=text))
        count = len(written) + (reason == "length")
        usage = UsageMetadata(
            input_tokens=len(prompt),
            output_tokens=count,
            total_tokens=len(prompt) + count,
            input_token_details={"cache_read": cached},
        )
        about = {"finish_reason": "length" if stuck(written) else reason}
        give(AIMessageChunk(content="", usage_metadata=usage, response_metadata=about, chunk_position="last"))

    def tokens(self, messages: list[dict[str, str]], tools: list[dict[str, Any]]) -> list[int]:
        """The prompt. A control token that a message spells out is broken by a zero-width space, so it stays text."""
        given = json.dumps([messages, tools], ensure_ascii=False)
        chat, functions = json.loads(self._controls.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", given))
        # Thinking would take minutes a reply on a processor.
        prompt = self._format(messages=chat, tools=functions or None, enable_thinking=False).prompt
        return self.llama.tokenize(prompt.encode(), add_bos=False, special=True)


def stuck(tokens: list[int]) -> bool:
    """Whether the reply is looping: its end repeats one sequence at least four times, over at least 120 tokens."""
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
    """Return the engine for a model file. All roles and graphs in a process share it."""
    with _loading:
        return _load(path, n_ctx)


_load = lru_cache(maxsize=2)(Engine)
