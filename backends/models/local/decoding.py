"""Write several replies at once in one llama.cpp context.

A pass through the model costs less for each of four tokens than for one alone, by how much depends on the processor.
So each pass takes a token from every reply, and is filled up with guessed ones, which are kept only if the model
chooses them too.
"""

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import llama_cpp

from evomagentic.backends.models.local.generation_request import GenerationRequest
from evomagentic.backends.models.local.loaded import LoadedModel
from evomagentic.core.concurrency import raise_if_stopped

_PASS, _GROUP = 256, 4
"""The most tokens in a pass, and how many llama.cpp's matrix kernels take at a time."""
_MOST_AT_ONCE = 16
_LONGEST_PASS = 60
_COMMON = 40
"""Unrelated prompts share about so many tokens of their opening."""


@dataclass(eq=False)
class _Slot:
    """One sequence. It keeps its state when idle, so a prompt that extends it costs only what is new."""

    id: int
    held: list[int] = field(default_factory=list)
    request: GenerationRequest | None = None

    @property
    def room(self) -> int:
        return len(self.request.prompt) + self.request.max_tokens if self.request else len(self.held)


class Decoder:
    """The replies share `size` tokens of context.

    One thread makes all passes. OpenMP keeps a team for each thread that calls it, and slows down if they outnumber
    the cores.
    """

    def __init__(self, model: LoadedModel, size: int, threads: int, batch_threads: int) -> None:
        weights = model.weights
        self._steps_back = not (llama_cpp.llama_model_is_recurrent(weights) or llama_cpp.llama_model_is_hybrid(weights))
        self._size, self._most = size, _MOST_AT_ONCE if self._steps_back else 1
        wanted = llama_cpp.llama_context_default_params()
        wanted.n_ctx, wanted.n_seq_max, wanted.kv_unified = size, self._most, True
        wanted.n_threads, wanted.n_threads_batch = threads, batch_threads
        if not (context := llama_cpp.llama_init_from_model(weights, wanted)):
            raise ValueError(f"no context of {size:,} tokens could be made")
        self._context, self._memory = context, llama_cpp.llama_get_memory(context)
        self._batch = llama_cpp.llama_batch_init(_PASS, 0, 1)
        # The finalizer holds the model, which has to outlive the context.
        weakref.finalize(self, lambda _: llama_cpp.llama_free(context), model).atexit = False
        self._slots: list[_Slot] = []
        """The one that has been idle for longest comes first."""
        self._waiting: deque[GenerationRequest] = deque()
        self._changed, self._running = threading.Condition(), False

    def generate(self, request: GenerationRequest) -> Iterator[int]:
        """The reply's tokens as they are chosen. If the caller stops reading, the reply is given up."""
        with self._changed:
            self._waiting.append(request)
            if not self._running:
                self._running = True
                threading.Thread(target=self._run, name="evomagentic-llama", daemon=True).start()
        try:
            for place in itertools.count():
                with self._changed:
                    while place >= len(request.written) and not request.finished:
                        self._changed.wait()
                        raise_if_stopped()
                if place >= len(request.written):
                    break
                yield request.written[place]
        except BaseException:
            with self._changed:
                request.fail(RuntimeError("It was interrupted."))
                if self._running:
                    self._changed.wait(
                        _LONGEST_PASS
                    )  # For the pass to end, since the program's exit frees the weights.
            raise
        if request.error:
            raise request.error

    def _run(self) -> None:
        running = True
        while running:
            try:
                self._pass()
            except Exception as error:  # noqa: BLE001 - each caller raises it
                self._start_over(error)
            with self._changed:
                running = self._running = any(not request.finished for request in self._requests())
                self._changed.notify_all()

    def _requests(self) -> list[GenerationRequest]:
        return [*self._waiting.copy(), *(slot.request for slot in self._slots if slot.request)]

    def _start_over(self, cause: Exception) -> None:
        """After a pass that broke off, the context's state is unknown."""
        for request in self._requests():
            request.fail(cause)
        self._slots.clear()
        llama_cpp.llama_memory_clear(self._memory, True)

    def _pass(self) -> None:
        self._admit()
        work = [(slot, slot.request) for slot in self._slots if slot.request]
        unread = {slot: request.tokens[len(slot.held) :] for slot, request in work}
        work.sort(key=lambda pair: len(unread[pair[0]]))
        spare = -sum(map(len, unread.values())) % _GROUP * self._steps_back
        self._batch.n_tokens, due = 0, []
        for slot, request in work:
            taken = unread[slot][: _PASS - self._batch.n_tokens]
            whole = len(taken) == len(unread[slot])
            guesses = request.guess(min(spare, _PASS - self._batch.n_tokens - len(taken)))
            spare -= len(guesses)
            self._put(slot, [*taken, *guesses], scored=whole + len(guesses))
            if whole:
                due.append((slot, request, self._batch.n_tokens - len(guesses) - 1, guesses))
        if work and (status := llama_cpp.llama_decode(self._context, self._batch)):
            raise RuntimeError(f"llama.cpp could not make a pass (status {status}).")
        for slot, request, first, guesses in due:
            for position, guess in enumerate([*guesses, None], first):
                request.add(token := request.sampler.choose(self._context, position))
                if request.finished or token != guess:
                    break
            self._back_to(slot, len(slot.held) - (first + len(guesses) - position))

    def _put(self, slot: _Slot, tokens: list[int], scored: int) -> None:
        """Add tokens to the next pass. The model's choice after each of the last `scored` is wanted."""
        batch = self._batch
        for n, token in enumerate(tokens):
            at = batch.n_tokens + n
            batch.token[at], batch.pos[at], batch.logits[at] = token, len(slot.held) + n, n >= len(tokens) - scored
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, slot.id
        batch.n_tokens += len(tokens)
        slot.held += tokens

    def _admit(self) -> None:
        """Requests start in order, each when there is room for its longest reply."""
        for request in self._requests():
            request.check_deadline()
        for slot in [slot for slot in self._slots if slot.request and slot.request.finished]:
            slot.request = None
            self._slots.remove(slot)
            self._slots.append(slot)
        while self._waiting and (self._waiting[0].finished or self._start(self._waiting[0])):
            self._waiting.popleft()

    def _start(self, request: GenerationRequest) -> bool:
        busy = [slot for slot in self._slots if slot.request]
        if (
            len(busy) == self._most
            or sum(slot.room for slot in busy) + len(request.prompt) + request.max_tokens > self._size
        ):
            return False
        # A slot that has just fallen idle is about to get its run's next prompt, so others are kept to spare.
        if len(self._slots) < min(2 * len(busy) + 1, self._most):
            self._slots.insert(0, _Slot(len(self._slots)))
        idle = [slot for slot in self._slots if not slot.request]
        shared = {slot: llama_cpp.Llama.longest_token_prefix(slot.held, request.prompt[:-1]) for slot in idle}
        chosen = max(idle, key=lambda slot: max(shared[slot], _COMMON))
        self._back_to(chosen, shared[chosen])
        chosen.request, request.cached = request, len(chosen.held)
        for slot in idle:
            if slot is not chosen and sum(one.room for one in self._slots) > self._size:
                self._back_to(slot, 0)
        return True

    def _back_to(self, slot: _Slot, length: int) -> None:
        """Recurrent models cannot step back, and start over."""
        if length < len(slot.held) and not llama_cpp.llama_memory_seq_rm(self._memory, slot.id, length, -1):
            llama_cpp.llama_memory_seq_rm(self._memory, slot.id, length := 0, -1)
        del slot.held[length:]
