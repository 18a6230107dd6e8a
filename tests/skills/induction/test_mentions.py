"""Reading dates, numbers and lengths of time in several languages."""

from datetime import date

import pytest

from evomagentic.skills.alignment import align
from evomagentic.skills.induction.mentions import date_of, delimited_in, minutes_of, number_of
from evomagentic.skills.induction.results import parse_result
from evomagentic.skills.skill import Case, Preconditions
from evomagentic.skills.wording import bound, outline, wordings_of

WEDNESDAY = date(2031, 3, 12)


@pytest.mark.parametrize(
    "text", ["March 14", "14th of March 2031", "14. März", "14.03.2031", "14 de marzo", "3月14日", "übermorgen", "周五"]
)
def test_a_date_is_read_in_any_common_language(text):
    assert date_of(text, "upcoming", WEDNESDAY) == date(2031, 3, 14)


@pytest.mark.parametrize("text", ["03/04/2031", "February 30", "Wednesday", "soon"])
def test_a_date_that_is_in_doubt_is_not_read(text):
    with pytest.raises(ValueError, match=r"."):
        date_of(text, "upcoming", WEDNESDAY)


def test_a_number_is_read_only_where_its_separators_leave_no_doubt():
    assert [*map(number_of, ("1,200.50", "1.200,50", "4,50", "$0.125", "1.200.000"))] == [
        1200.5,
        1200.5,
        4.5,
        0.125,
        1.2e6,
    ]
    assert (number_of("1.200", ","), number_of("1.200", ".")) == (1200, 1.2)
    with pytest.raises(ValueError, match="two numbers"):
        number_of("1,200")


def test_lengths_of_time():
    assert [*map(minutes_of, ("1.5 hours", "30-minute", "zwei Wochen", "3天", "2个小时"))] == [
        90,
        30,
        20_160,
        4320,
        120,
    ]
    with pytest.raises(ValueError, match="not a length"):
        minutes_of("2 months")


def test_values_are_found_where_words_have_no_spaces():
    assert outline("把订单A-17改到2031年3月5日15:30发给ann@mail.test") == "把订单#改到##发给#"


def test_an_apostrophe_opens_no_quotation():
    assert delimited_in("Ann's note says 'it isn't here', doesn't it") == {"it isn't here"}


def test_labelled_values_are_a_record_in_any_script():
    assert parse_result("Größe: M, 状态: 已发货") == {"Größe": "M", "状态": "已发货"}


def test_a_skill_that_computes_an_answer_finds_its_values_in_chinese_too():
    texts = ["计算12的平方加上7。", "计算305的平方加上41。", "计算8的平方加上190。"]
    parameters, arguments = align(texts)
    cases = [Case(task=text, arguments=given, answer="?") for text, given in zip(texts, arguments, strict=True)]

    found = bound("计算99的平方加上3。", parameters, Preconditions(wordings=wordings_of(cases)))
    assert list(found.values()) == [99, 3]
