import pytest

from evomagentic.memory.intent import asks_the_same, cues, intent_of

EARLIER = "Hi, I'm Ann Lee. Order 1000 is late, please refund it."


def suits(request, tool, *others):
    earlier = intent_of(EARLIER)
    named = cues(earlier, [tool], ["order_id"])
    return asks_the_same(intent_of(request), earlier, named, [intent_of(other) for other in others])


@pytest.mark.parametrize(
    "request_",
    [
        "Order 7 is late, please refund it.",
        "Could you refund order 7?",
        "My order 7 has not come, so refund it.",
        "This is Bo from Leeds, bo@example.com. Refund order 7, it is late!",
    ],
)
def test_the_same_action_in_other_words_is_the_same_request(request_):
    assert suits(request_, "refund_order")


@pytest.mark.parametrize("tool", ["refund_order", "process"])
@pytest.mark.parametrize(
    "request_",
    [
        "Where is order 7 now?",
        "Order 7 is late, where is it?",
        "Order 7 is late, please cancel it.",
        "Order 7 is late, but don't refund it.",
        "Order 7 is late. Has it been refunded?",
        "Order 7 is late. What is your refund policy",
        "Tell me the refund status of late order 7.",
        "Order 7 is late.",
        "",
    ],
)
def test_asking_about_an_action_or_for_another_is_not(request_, tool):
    assert not suits(request_, tool)


def test_where_no_word_names_the_tool_a_second_request_shows_which_words_matter():
    assert suits("Order 7 is late, please refund it.", "process")
    earlier, request = intent_of("My kettle order is late, refund it."), intent_of("My lamp order is late, refund it.")
    assert not asks_the_same(request, earlier, frozenset())
    assert asks_the_same(request, earlier, frozenset(), [intent_of("My desk order is late, refund it.")])
