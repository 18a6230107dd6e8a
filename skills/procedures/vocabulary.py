"""The English words that change what a request asks for, and those that change nothing."""

import re


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


NEGATIONS = _set("not no never don't dont doesn't didn't won't shouldn't can't cannot isn't hasn't haven't without nor")
CONDITIONS = _set("if unless whether otherwise else provided assuming depending until once when whenever")
QUALIFIERS = (
    NEGATIONS
    | CONDITIONS
    | _set("""except excluding but only just half partial partially partly instead also then too plus or twice double
    again later after afterwards before besides apart other others another rather maybe perhaps actually
    undo percent soon now""")
)
"""Each of these can turn a request into a different one."""
LINKING_WORDS = _set("a an the of and on for in to at with by from up")
"""They also occur within names and titles."""
FUNCTION_WORDS = (
    LINKING_WORDS
    | QUALIFIERS
    | _set("""i me my mine myself we us our you your he him his she her it its they them their this that these those
    who whoever whom whose which what whatever where why how all any every each some both either none nobody nothing
    everyone everybody everything anyone anybody anything someone somebody something is are was were be been has have
    had do does did can could will would should about as so than there here please
    first last next latest earliest previous recent same""")
)
"""A value that is one of these, such as "everyone" or "it", has to be worked out and cannot be copied."""

TIME_WORDS = _set("""january february march april may june july august september october november december morning
    afternoon evening night tonight overnight week weekend month year oldest newest""")
"""As a whole value, one of these is more likely a period than a name."""

_NOT_A_PERIOD = r"(?!\s+(?:\d+|few|two|three|week|month|year|quarter|fortnight|name|time)|\s+\w+day\b)"
_CUES = {
    "earliest": rf"\b(?:first|next|earliest|soonest|oldest)\b{_NOT_A_PERIOD}",
    "latest": rf"\b(?:last|latest|newest|most recent)\b{_NOT_A_PERIOD}",
    "least": r"\b(?:least|lowest|smallest|cheapest|fewest|shortest)\b",
    "most": r"\b(?:most(?! recent)|highest|largest|biggest|longest|dearest)\b",
    "ordinal": r"\b(?:second|third|fourth|fifth|penultimate)\b",
    "above": r"\b(?:(?:more|greater|higher|later) than|above|over|exceed\w*|at least)\b",
    "below": r"\b(?:(?:less|fewer|lower|earlier) than|below|under|at most)\b",
    "condition": r"\b(?:if|unless|whether|otherwise|provided|assuming|as long as|in case|depending)\b",
    "exception": r"\b(?:except|excluding|apart from|other than|but not)\b",
    "part": r"\b(?:half|partial\w*|partly|percent)\b|%",
    "next period": r"\b(?:next|following)\s+(?:week|month|\w+day\b)",
    "last period": r"\b(?:last|previous)\s+(?:week|month|\w+day\b)",
}
_SEVERAL = re.compile(r"\b(?:all|every|each|everything|ones)\b|\b(?!\w*(?:ss|us|is)\b|needs|wants|does)[a-z]{3,}s\b")
_QUESTION = re.compile(
    r"(?:^|[.,!?] )(?:what|what's|when|where|where's|which|who|whose|why|how|is|are|was|were|has|have|did|does|do i"
    r"|show|list|tell me|let me know|look up|find|check|get(?! rid)|give me|track|count|know|status"
    r"|any news|any update)\b"
)

_THEN_ACTS = re.compile(
    r"(?:\band|\bthen|[.,?]) (?:please |can you )?(?:add|assign|book|cancel|change|close|create|delete|forward|make"
    r"|mark|move|plot|refund|remove|rename|reply|schedule|send|set|update)\b"
)

_ASKING = (
    r"(?:please|kindly|pls|(?:can|could|would|will) you|i (?:need|want|would like)(?: you)? to|i'd like(?: you)? to)"
)
_NAME = r"(?-i:[A-Z][a-z'-]+(?: [A-Z][a-z'-]+)?)"
_GREETING = r"(?:hi|hello|hey|good (?:morning|afternoon|evening))(?: there| team)?"
_OPENING = re.compile(rf"^(?:(?:{_GREETING}|{_ASKING})(?:[,.!:]+ ?| ))+", re.IGNORECASE)
_CLOSING = re.compile(
    r"(?:[.!?, ]+(?:please|(?:can|could) you do that(?: for me)?|(?:many )?thanks|thank you)"
    rf"|[.!?] (?:thanks|thank you|regards|cheers), {_NAME})$",
    re.IGNORECASE,
)
ASKING = rf"(?:{_ASKING} ){{0,2}}"
"""A pattern for the courtesy that may open any sentence."""
INTRODUCTION = rf"(?:this is|my name is|i'm|i am) {_NAME}[.,!] {ASKING}"
CONTACT_DETAILS = (
    r"(?:^|(?<=[.!?] ))(?:i'm at|i am at|i live (?:at|in|on)|my (?:name|phone|address|email)(?: number| address)? is"
    r"|(?:you can )?(?:call|reach|email|contact) me (?:at|on)|(?:phone|email|tel):)(?:[^.!?$€£%]|\.(?=\w))+(?=[.!?]|$)"
)
"""A pattern for a sentence in which customers say how to reach them."""
_APOSTROPHES = str.maketrans("\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}", "''")


def words_in(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)?", text.translate(_APOSTROPHES).casefold())


def without_courtesy(request: str) -> str:
    """ "Hi, could you refund order 7, please?" becomes "refund order 7"."""
    text = _OPENING.sub("", re.sub(r"[ \t]+", " ", request.strip()))
    while (shorter := _CLOSING.sub("", text.rstrip(".!? "))) != text:
        text = shorter
    return text


def cues_in(text: str) -> frozenset[str]:
    """The kinds of logic that the words call for. Requests with different cues never share a method."""
    return frozenset(cue for cue, pattern in _CUES.items() if re.search(pattern, text, re.IGNORECASE))


def speaks_of_several(text: str) -> bool:
    return bool(_SEVERAL.search(text.casefold()))


def is_question(text: str) -> bool:
    """Whether it asks for information, so that a run with no writes is the usual way to handle it."""
    return bool(_QUESTION.search(text.casefold())) and not _THEN_ACTS.search(text.casefold())


def asks_a_question(text: str) -> bool:
    """Whether it opens as a question does, so that it is no order."""
    return bool(
        re.match(r"(?:what|when|where|which|who|why|how|is|are|was|were|has|have|did|does|should)\b", text.casefold())
    )
