"""Sort tasks into types, and share them out between practice, the probe and the held-out part."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evomagentic.backends.embeddings import Embedder
from evomagentic.core.errors import InputError
from evomagentic.core.similarity import SAME_KIND, Signature, similarity

OTHERS = "others"
_FEWEST_OF_A_TYPE = 3
_NEIGHBOURS = 16
_MOST_PROBED, _MOST_HELD_OUT = 30, 100


@dataclass(frozen=True)
class Partition:
    """The indexes of the tasks in each part. Those for practice are grouped by type."""

    practice: dict[str, list[int]]
    probe: list[int]
    held_out: list[int]


def types_of(texts: Sequence[str], named: Sequence[str | None], embedder: Embedder) -> list[str]:
    """Group tasks into types as memory would, but store nothing: a held-out task must leave no trace in the home."""
    signatures = [Signature.of(text) for text in texts]
    vectors = embedder.embed([signature.text for signature in signatures])
    found: list[str] = []
    for place, signature in enumerate(signatures):
        closeness = vectors[:place] @ vectors[place]
        fits = [
            (similarity(signature, signatures[n], float(closeness[n])), found[n])
            for n in np.argsort(-closeness)[:_NEIGHBOURS]
        ]
        fit, name = max(fits, default=(0, ""))
        found.append(named[place] or (name if fit >= SAME_KIND else signature.new_type))
    sizes = Counter(found)
    return [name if sizes[name] >= _FEWEST_OF_A_TYPE else OTHERS for name in found]


def partition(types: Sequence[str], probe: int | None, held_out: int | None) -> Partition:
    """Each part gets its share of every type. By default the probe and the held-out part are a fifth each."""
    probe = min(len(types) // 5, _MOST_PROBED) if probe is None else probe
    held_out = min(len(types) // 5, _MOST_HELD_OUT) if held_out is None else held_out
    if min(probe, held_out, len(types) - probe - held_out) < 1:
        raise InputError(
            f"There are {len(types)} different tasks, too few to practise on some, probe with {max(probe, 1)} and hold "
            f"out {max(held_out, 1)}. Give at least 5, or a smaller --probe or --held-out."
        )
    left = list(range(len(types)))
    parts = []
    for size in (held_out, probe):
        sizes, seen, ranks = Counter(types[place] for place in left), Counter[str](), {}
        for place in left:
            seen[types[place]] += 1
            ranks[place] = (seen[types[place]] - 0.5) / sizes[types[place]]
        left.sort(key=ranks.__getitem__)
        parts.append(left[:size])
        left = left[size:]
    practice: dict[str, list[int]] = {}
    for place in sorted(left):
        practice.setdefault(types[place], []).append(place)
    return Partition(practice, probe=parts[1], held_out=parts[0])
