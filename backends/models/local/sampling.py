"""Choose the tokens of one reply, within a grammar if there is one."""

import ctypes
import math
import os
import weakref
from typing import Any

import llama_cpp

_TOP_K, _TOP_P, _MIN_P = 40, 0.95, 0.05


class Sampler:
    def __init__(self, vocabulary: Any, grammar: str | None, temperature: float) -> None:
        self._grammar = None
        if grammar:
            self._grammar = llama_cpp.llama_sampler_init_grammar(vocabulary, grammar.encode(), b"root")
            if not self._grammar:
                raise ValueError("llama.cpp cannot keep a reply to this schema.")
        self._free = _at_random(temperature) if temperature else llama_cpp.llama_sampler_init_greedy()
        self._bound = _chain(*filter(None, [self._grammar, self._free]))
        weakref.finalize(self, llama_cpp.llama_sampler_free, self._bound).atexit = False  # A chain owns its stages.

    def choose(self, context: Any, position: int) -> int:
        """After this position of the last pass.

        Holding the whole vocabulary to a grammar takes half as long as a pass, so the free choice is tried first.
        """
        token = int(llama_cpp.llama_sampler_sample(self._free, context, position))
        if not self._grammar:
            return token
        candidate = llama_cpp.llama_token_data(token, 0.0, 0.0)
        alone = llama_cpp.llama_token_data_array(ctypes.pointer(candidate), 1, -1, False)
        llama_cpp.llama_sampler_apply(self._grammar, ctypes.pointer(alone))
        if math.isinf(candidate.logit):
            return int(llama_cpp.llama_sampler_sample(self._bound, context, position))
        llama_cpp.llama_sampler_accept(self._grammar, token)
        return token


def _at_random(temperature: float) -> Any:
    return _chain(
        llama_cpp.llama_sampler_init_top_k(_TOP_K),
        llama_cpp.llama_sampler_init_top_p(_TOP_P, 1),
        llama_cpp.llama_sampler_init_min_p(_MIN_P, 1),
        llama_cpp.llama_sampler_init_temp(temperature),
        llama_cpp.llama_sampler_init_dist(int.from_bytes(os.urandom(3))),
    )


def _chain(*stages: Any) -> Any:
    chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
    for stage in stages:
        llama_cpp.llama_sampler_chain_add(chain, stage)
    return chain
