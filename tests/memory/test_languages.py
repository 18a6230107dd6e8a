"""Recall is small, in any language."""

import pytest
from langchain.agents import create_agent

from evomagentic import LearningMiddleware, Settings
from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Fact
from evomagentic.core.words import word_overlap
from evomagentic.learning.learners import catch_up
from evomagentic.memory.recall import MOST_FACTS
from support.scripted import native, text_of

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
GYMS = {
    "zh": ("{}号储物柜在东侧走廊。", {"游泳池周一关闭。": "游泳池什么时候关闭?", "毛巾要押金。": "毛巾押金多少"}),
    "ko": ("{}번 사물함은 동쪽 복도에 있습니다.", {"수영장은 월요일에 닫습니다.": "수영장이 언제 닫나요?"}),
    "th": ("ตู้หมายเลข {} อยู่ทางเดินฝั่งตะวันออก", {"สระว่ายน้ำปิดวันจันทร์": "สระว่ายน้ำปิดวันไหน"}),
    "de": ("Spind {} steht im Ostflur.", {"Das Schwimmbad ist montags zu.": "Wann hat das Schwimmbad geschlossen?"}),
}  # fmt: skip


def told(facts, questions, **settings):
    """What the model is sent with each question."""
    settings, model = Settings(learn="auto", **settings), native(otherwise="Fine.")
    home = Home.of(settings)
    for number, text in enumerate(facts):
        Log(home.engine, "default").add_fact(None, Fact(id=f"f{number:011x}", text=text))
    catch_up(home, settings, "default")
    agent = create_agent(model, [], middleware=[learning := LearningMiddleware(settings)])
    for question in questions:
        agent.invoke({"messages": [("user", question)]})
        learning.wait()
    return [text_of(messages) for messages in model.requests]


@pytest.mark.parametrize("language", GYMS)
def test_the_right_fact_is_found_among_many_and_few_are_given(language):
    filler, wanted = GYMS[language]
    sent = told([*wanted, *map(filler.format, range(40))], wanted.values())
    for fact, text in zip(wanted, sent, strict=True):
        assert fact in text and text.count("\n- ") <= MOST_FACTS


def test_the_budget_counts_a_chinese_character_as_about_a_token():
    (sent,) = told(
        [f"游泳池{number}" + "周一关闭" * 25 for number in range(9)], ["游泳池周一关闭吗"], recall_tokens=300
    )
    assert sent.count("\n- ") == 3


@pytest.mark.slow
def test_a_multilingual_encoder_finds_an_english_fact_from_a_question_in_another_language():
    facts = ["The swimming pool is closed on Mondays.", "A towel costs a deposit of five euros."]
    sent = told(facts, ["游泳池什么时候关闭?", "Muss ich für ein Handtuch Pfand zahlen?"], embeddings=MULTILINGUAL)
    assert [[fact in text for fact in facts] for text in sent] == [[True, False], [False, True]]


@pytest.mark.parametrize(
    ("text", "alike", "other"),
    [
        ("Refund my order", "I want this order refunded", "Change my address"),
        ("请给我退款", "我要申请退款", "请修改地址"),
        ("환불을 원합니다", "환불은 언제 되나요", "주소 변경"),
    ],
)
def test_shared_words_count_in_any_script(text, alike, other):
    assert word_overlap(text, text) == 1 and word_overlap(text, alike) > word_overlap(text, other)
