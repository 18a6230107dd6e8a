"""A GGUF file in memory: its weights, its tokenizer and its chat template."""

import ctypes
import logging
import os
import weakref
from pathlib import Path

import llama_cpp


class LoadedModel:
    """`llama_cpp.Llama` would make a context that is not used, and has no way to turn the AMX kernels off."""

    def __init__(self, path: Path) -> None:
        logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
        llama_cpp.llama_backend_init()
        wanted = llama_cpp.llama_model_default_params()
        wanted.n_gpu_layers = -1
        # GCC optimises away the set-up of llama.cpp's AMX kernels, which then kill the process.
        wanted.use_extra_bufts = b"AMX_INT8 = 1" not in llama_cpp.llama_print_system_info()
        if not (weights := llama_cpp.llama_model_load_from_file(os.fsencode(path), wanted)):
            raise ValueError("it is damaged, or of an unknown kind")
        weakref.finalize(self, llama_cpp.llama_model_free, weights).atexit = False
        self.weights, self.vocabulary = weights, llama_cpp.llama_model_get_vocab(weights)
        self.template = (llama_cpp.llama_model_chat_template(weights, None) or b"").decode()

    def tokens(self, text: str) -> list[int]:
        """Control tokens that are spelt out in the text count as such."""
        raw = text.encode()
        count = -llama_cpp.llama_tokenize(self.vocabulary, raw, len(raw), None, 0, False, True)
        tokens = (llama_cpp.llama_token * count)()
        llama_cpp.llama_tokenize(self.vocabulary, raw, len(raw), tokens, count, False, True)
        return list(tokens)

    def text(self, tokens: list[int], *, controls: bool = False) -> str:
        return b"".join(self.piece(token, controls) for token in tokens).decode(errors="replace")

    def piece(self, token: int, controls: bool = False) -> bytes:
        """A token's bytes, which may be a part of a character."""
        size = -llama_cpp.llama_token_to_piece(self.vocabulary, token, None, 0, 0, controls)
        piece = ctypes.create_string_buffer(size)
        llama_cpp.llama_token_to_piece(self.vocabulary, token, piece, size, 0, controls)
        return piece.raw
