import itertools
from base64 import b64encode
from hashlib import sha256
from html.parser import HTMLParser

import pytest

from evomagentic.core.errors import InputError
from evomagentic.core.usage import Usage
from evomagentic.evals.records import Sample, Section
from evomagentic.evals.report.charts import scatter
from evomagentic.evals.report.page import write_page
from evomagentic.evals.report.summary import summarize

PRICED = Usage(calls=1, input_tokens=500, cost_usd=0.001)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def find(self, name, style=""):
        return [attrs for tag, attrs in self.tags if tag == name and style in attrs.get("class", "")]

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.tags if attribute in attrs]


@pytest.fixture
def page(manifest_for, tmp_path):
    def make(records, **fields):
        manifest = manifest_for(records, **fields)
        write_page(tmp_path / "report.html", manifest, records, summarize(manifest, records))
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return make


@pytest.fixture
def everywhere(runs, page):
    """A page with every chart and table, and the given text in every field."""

    def make(text):
        fields = dict.fromkeys(("task", "answer", "expected", "note", "status", "reason", "run_id"), text)
        fields |= {"transcript": [Section(title=text, text=text)], "interventions": {text: 1}, "usage": PRICED}
        records = [
            record.model_copy(update={"id": f"{text}{record.position}"})
            for condition, repeat, (start, benchmark) in itertools.product(("c0", text), (0, 1), ((0, "a"), (11, text)))
            for record in runs(condition, "1011!F?0111", start, benchmark=benchmark, repeat=repeat, score=0.5, **fields)
        ]
        samples = [Sample(seed=0, stream=[text] * 99, digest=text)]
        named = dict.fromkeys(("created", "benchmark", "model", "machine"), text)
        return page(records, samples=samples, settings={text: [text]}, versions={text: text}, **named)

    return make


@pytest.mark.parametrize(
    "text",
    [
        "x</title></style></pre></svg><script>alert(1)</script>",
        'x"\' onload="alert(1)" \'><img src=x onerror=alert(1)>',
        "x<!--<![CDATA[&lt;{{ 7 * 7 }}<b>",
    ],
)
def test_no_field_can_add_an_element_or_an_attribute(everywhere, text):
    hostile, plain = everywhere(text), everywhere("x" * len(text))
    assert [(tag, list(attrs)) for tag, attrs in hostile.tags] == [(tag, list(attrs)) for tag, attrs in plain.tags]
    assert all(hostile.values(name) == plain.values(name) for name in ("class", "id", "href", "content"))
    assert hostile.texts.count(text) == plain.texts.count("x" * len(text)) > 100


def test_the_page_is_self_contained_and_its_policy_admits_only_its_style(everywhere):
    found = everywhere("s1")
    [policy] = [meta["content"] for meta in found.find("meta") if "http-equiv" in meta]
    [style] = [text for text in found.texts if ":root" in text]
    assert f"default-src 'none'; style-src 'sha256-{b64encode(sha256(style.encode()).digest()).decode()}'" in policy
    assert not (found.find("script") or found.values("src") or found.values("style") or "url(" in style)
    ids = found.values("id")
    assert len(ids) == len(set(ids))
    assert set(found.values("href")) <= {f"#{name}" for name in ids}


def test_a_task_shows_its_key_and_each_conditions_answer_and_turns(runs, page):
    turns = [Section(title="Task ledger", text="Count the eggs")]
    found = page(runs("c0", "1", answer="18", expected="$18", transcript=turns) + runs("s1", "0", answer="26"))
    assert {"Task 0", "$18", "18", "26", "Task ledger", "Count the eggs"} <= set(found.texts)
    assert len(found.find("article")) == 2
    assert len(found.find("details", "split")) == 1


def test_charts_are_drawn_to_the_figures(runs, page):
    found = page(runs("c0", "10" * 6, usage=PRICED) + runs("s1", "1" * 12, usage=PRICED))
    half, full = (float(bar["width"]) for bar in found.find("rect", "bar"))
    assert full == pytest.approx(2 * half)
    assert len(found.find("polyline", "rolling")) == len(found.find("path", "trend")) == 2
    assert {"Tokens per task", "Dollars per task"} <= set(found.texts)


def test_unknown_prices_and_cached_time_are_not_shown(runs, page):
    text = "".join(page(runs("c0", "1", usage=Usage(calls=1, input_tokens=5), seconds=77.7, replayed_calls=1)).texts)
    assert "Tokens per task" in text and "1 call replayed" in text
    assert "Dollars" not in text and "77.7" not in text


def test_labels_of_ten_conditions_at_one_spot_do_not_overlap(runs, manifest_for):
    records = [record for n in range(10) for record in runs(f"condition-{n}", "1111", usage=PRICED)]
    chart = scatter(summarize(manifest_for(records), records).phases[0].overall.results, "tokens")
    assert len(chart.points) == 10
    for a, b in itertools.combinations((point.label for point in chart.points), 2):
        assert abs(a[0] - b[0]) >= a[2] + b[2] or abs(a[1] - b[1]) >= a[3] + b[3]


@pytest.mark.parametrize(
    ("condition", "grades", "said"),
    [
        ("c0", "", "There are no records"),
        ("c0", "1", "too few to detect"),
        ("c0", "?" * 12, "No task was graded"),
        ("c0", "?!?", "ungraded, 1 failed"),
    ],
)
def test_thin_evaluations_explain_themselves(runs, page, condition, grades, said):
    assert said in "".join(page(runs(condition, grades)).texts)


def test_control_characters_are_spelt_out(runs, page):
    assert r"a\x00\u202eb" in page(runs("c0", "1", answer="a\x00\u202eb")).texts


def test_an_unwritable_path_is_explained(manifest_for, tmp_path):
    manifest = manifest_for([])
    with pytest.raises(InputError, match="Cannot write"):
        write_page(tmp_path / "absent" / "report.html", manifest, [], summarize(manifest, []))
