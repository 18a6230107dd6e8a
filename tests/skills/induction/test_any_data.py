"""Whatever a request or a result holds, it stays data in the code that is drafted from it."""

from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic.skills.induction.checks import with_checks
from evomagentic.skills.induction.function import only_declines_more
from support.drafting import Bench

AWKWARD = [
    '"',
    "'",
    "\\",
    "{",
    "}",
    "\n",
    "\u2028",
    "\0",
    '"""',
    "#",
    "slot_0",
    "row_0",
    " ",
    "é",
    "订",
    "1",
    "-",
    "😀",
]
TEXTS = st.lists(st.sampled_from(AWKWARD), max_size=5).map("".join)
PLAIN = st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.floats() | TEXTS | st.just("2031-02-30")
DATA = st.recursive(
    PLAIN, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3), max_leaves=6
)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(key=TEXTS, word=TEXTS, data=st.lists(DATA, min_size=3, max_size=3))
def test_a_draft_is_valid_code_that_repeats_its_own_runs_or_declines(key, word, data):
    bench = Bench(find=lambda n: {"n": n, f"k{key}": f"v{n}{word}", "more": data[n % 3]})

    def agent(do, n):
        value = do.find(n=n)[f"k{key}"]
        do.act(**{"n": n, f"a{key}": value, "text": f"{word} {value} {n}", "fixed": word})
        return f"{word} done {value}."

    for n in (1201, 1202, 1203):
        bench.record(f"Do {n} now {word}", lambda do, n=n: agent(do, n))

    for draft in bench.drafts:
        assert only_declines_more(with_checks(draft.skill, bench.runs), draft.skill)
        for run in bench.runs:
            served = bench.ask(run.request.text, draft.skill)
            assert [set(write) for write in served.writes] in ([], [{"act", *run.writes[0].args.values()}])
            assert served.reply in (None, run.reply)
