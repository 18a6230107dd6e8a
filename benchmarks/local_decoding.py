"""The local model's decoding loop against llama-cpp-python's own, in CPU milliseconds for each token written.

Both run on one core and answer the same four requests, free and held to a schema.

    python benchmarks/local_decoding.py HuggingFaceTB/SmolLM2-135M-Instruct
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import llama_cpp

from evomagentic.backends.models.local.chat import LocalChat
from evomagentic.backends.models.local.weights import DEFAULT, fetch

LONGEST = 96
TOPICS = ("baking a loaf of bread", "mending a flat tyre", "planting an apple tree", "moving to a new town")
STEPS = {"type": "array", "items": {"type": "string"}, "minItems": 6}
SCHEMA = {"type": "object", "properties": {"steps": STEPS}, "required": ["steps"], "additionalProperties": False}

Ask = Callable[[str, dict[str, Any] | None], int]


def milliseconds_a_token(ask: Ask, schema: dict[str, Any] | None, at_once: int) -> float:
    prompts = [f"List the steps of {topic}, a full sentence for each." for topic in TOPICS]
    started = time.process_time()
    with ThreadPoolExecutor(at_once) as pool:
        written = sum(pool.map(ask, prompts, [schema] * len(prompts)))
    return (time.process_time() - started) * 1000 / written


def main() -> None:
    source = sys.argv[1] if len(sys.argv) > 1 else DEFAULT
    path = fetch(source)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    library = llama_cpp.Llama(str(path), n_ctx=2048, n_threads=1, n_threads_batch=1, verbose=False)
    own = LocalChat(source=source, max_tokens=LONGEST, n_ctx=2048)

    def ask_the_library(prompt: str, schema: dict[str, Any] | None) -> int:
        form: Any = {"type": "json_object", "schema": schema} if schema else None
        reply: Any = library.create_chat_completion(
            [{"role": "user", "content": prompt}], temperature=0, max_tokens=LONGEST, response_format=form
        )
        return int(reply["usage"]["completion_tokens"])

    def ask_ours(prompt: str, schema: dict[str, Any] | None) -> int:
        usage = own.invoke(prompt, json_schema=schema).usage_metadata
        return usage["output_tokens"] if usage else 0

    own.load_weights()
    print("| | Free | Held to a schema |\n|---|--:|--:|")
    rows = [("llama-cpp-python", ask_the_library, 1), ("Ours, in turn", ask_ours, 1), ("Ours, together", ask_ours, 4)]
    for name, ask, at_once in rows:
        free, held = (milliseconds_a_token(ask, schema, at_once) for schema in (None, SCHEMA))
        print(f"| {name} | {free:.1f} | {held:.1f} |", flush=True)


if __name__ == "__main__":
    main()
