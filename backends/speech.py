"""Speech to text on this machine, with Whisper. The model is loaded on first use, once in a process."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np

from evomagentic.backends.files.converter import RATE
from evomagentic.backends.hub import load_pretrained

_WINDOW = 30 * RATE
"""The number of samples that Whisper takes at once."""
_BREATH = RATE // 5
_SILENT = 0.002

_lock = threading.Lock()


def transcribe(sound: bytes, model: str) -> str:
    """Transcribe 16-bit mono samples, as one timestamped line for each half minute or so."""
    samples, lines, start = np.frombuffer(sound, dtype="<i2"), [], 0
    while start < len(samples):
        part = samples[start : start + _WINDOW].astype(np.float32) / 32768
        if start + _WINDOW < len(samples):
            # Cut at the quietest moment of the last five seconds, which is seldom within a word.
            loudness = np.abs(part[-25 * _BREATH :]).reshape(25, _BREATH).mean(axis=1)
            part = part[: _WINDOW - (25 - int(loudness.argmin())) * _BREATH + _BREATH // 2]
        # Whisper makes up words for silence.
        if np.abs(part).max() > _SILENT and (text := _heard(part, model)):
            lines.append(f"[{start // RATE // 60}:{start // RATE % 60:02}] {text}\n")
        start += len(part)
    return "".join(lines) or "(No speech was heard.)\n"


def _heard(samples: Any, name: str) -> str:
    with _lock:
        processor, model = _load(name)
        features = processor(samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
        task = {"task": "transcribe"} if getattr(model.generation_config, "is_multilingual", False) else {}
        tokens = model.generate(**features, **task)
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


@lru_cache(maxsize=1)
def _load(name: str) -> tuple[Any, Any]:
    from transformers import WhisperForConditionalGeneration, WhisperProcessor
    from transformers.utils import logging

    def opened(cached: bool) -> tuple[Any, Any]:
        model: Any = WhisperForConditionalGeneration.from_pretrained(
            name, local_files_only=cached, use_safetensors=True
        )
        return WhisperProcessor.from_pretrained(name, local_files_only=cached), model.float()

    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    return load_pretrained(opened, f"speech model {name}", "Offline, name its folder in EVOMAGENTIC_TRANSCRIBER.")
