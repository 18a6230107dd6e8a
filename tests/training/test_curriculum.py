from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic.training.curriculum import choose
from evomagentic.training.split import partition


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 9), st.integers(1, 3), st.randoms(use_true_random=True))
def test_among_n_types_a_failing_one_is_chosen_once_in_any_n_iterations(count, at_once, random):
    names, last_chosen, waited = [f"type {n}" for n in range(count)], {}, Counter()
    for iteration in range(60):
        # The first is always the least weak of the failing ones, which a curriculum by weakness alone would starve.
        mastery = {name: random.choice([None, 0, 0.1, 0.5, 0.95]) for name in names} | {names[0]: 0.79}
        chosen = choose(mastery, last_chosen, at_once)
        assert len(set(chosen)) == min(at_once, count)
        last_chosen |= dict.fromkeys(chosen, iteration)
        waited = Counter({n: waited[n] + 1 for n in names if n not in chosen and (mastery[n] or 0) < 0.8})
        assert max(waited.values(), default=0) < count


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("abc"), min_size=5))
def test_every_task_is_in_one_part_and_each_type_gets_its_share(types):
    parts = partition(types, None, None)
    practice = [place for places in parts.practice.values() for place in places]
    assert sorted(practice + parts.probe + parts.held_out) == list(range(len(types)))
    held = Counter(types[place] for place in parts.held_out)
    assert all(abs(held[name] - size / 5) < 2 for name, size in Counter(types).items())
