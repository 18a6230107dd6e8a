"""What the model was told in a skill's runs: the instructions, the tools' descriptions, and the earlier turns.

A skill stands in for the model only where the model would have been told the same. Two things may differ: the date and
time, and a name or an id that was seen to change from one user to the next. Only digests are stored, never the text.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic import BaseModel

from evomagentic.core.clipping import one_line
from evomagentic.core.trace import Trace
from evomagentic.skills.induction.runs import digest
from evomagentic.skills.sentences import Form, Pattern, Sentence, patterns_in, sentences_of
from evomagentic.skills.wording import outline

FIRST_TURN = ""
_MOST_PROMPTS, _MOST_EARLIER, _SEVERAL = 20, 200, 3


class Prompt(BaseModel, frozen=True):
    """One set of instructions and tools."""

    sentences: tuple[Form, ...] = ()
    tools: dict[str, str] = {}
    complete: bool = True
    """False if it is from recorded traces, which may not show all the tools. The first live run fills them in."""
    any_instructions: bool = False
    """A skill was approved before any run was recorded. The first live run fills in its instructions too."""
    run_id: str = ""
    """A run that had it, from which a review reads the text."""

    @classmethod
    def of(cls, trace: Trace, patterns: Sequence[Pattern] = ()) -> "Prompt":
        sentences = tuple(one.form(patterns) for one in sentences_of(trace))
        return cls(sentences=sentences, tools=_tools_of(trace), complete=_is_live(trace), run_id=trace.run_id)

    def covers(self, trace: Trace) -> bool:
        # A host that gives no instructions at all has not changed those of another app's traces.
        unchanged = self.has_the_instructions_of(trace) or not (trace.instructions or self.complete)
        return unchanged and not self.changed_tools(trace)

    def has_the_instructions_of(self, trace: Trace) -> bool:
        told = sentences_of(trace)
        return self.any_instructions or (
            len(told) == len(self.sentences) and all(map(Sentence.fits, told, self.sentences))
        )

    def changed_tools(self, trace: Trace) -> list[str]:
        tools = _tools_of(trace)
        names = (
            self.tools.keys() | tools.keys() if self.complete and _is_live(trace) else self.tools.keys() & tools.keys()
        )
        return sorted(name for name in names if tools.get(name) != self.tools.get(name))

    def new_sentences(self, trace: Trace) -> list[str]:
        return [one.text for one in sentences_of(trace) if not any(map(one.fits, self.sentences))]

    def unmasked(self, trace: Trace) -> list[str]:
        """A run's sentences, without those that may differ: the ones about the user or the clock."""
        varying = [form for form in self.sentences if form.varies]
        return [one.text for one in sentences_of(trace) if not any(map(one.fits, varying))]

    def varying(self, trace: Trace) -> list[str]:
        """The sentences of a run that it covers in which something may differ, with `{...}` for each such part."""
        pairs = zip(sentences_of(trace), self.sentences, strict=False)
        return [one.masked(form) for one, form in pairs if form.varies]

    def differs_only_by_user(self, trace: Trace) -> bool:
        """Whether the only sentences that differ are those that describe the user."""
        told, forms = sentences_of(trace), self.sentences
        if len(told) != len(forms) or self.changed_tools(trace):
            return False
        return all(form.pattern or one.fits(form) for one, form in zip(told, forms, strict=True))


class Circumstances(BaseModel, frozen=True):
    """The prompts and the earlier turns under which a skill was tested, or under which it is approved."""

    prompts: tuple[Prompt, ...] = ()
    earlier: tuple[str, ...] = ()
    """Digests of the user's messages that may come before a request, and `FIRST_TURN` if none has to."""

    @classmethod
    def of(cls, prompts: Iterable[Prompt], traces: Sequence[Trace]) -> "Circumstances":
        """An earlier message counts once it has come before several of the runs, as a greeting does."""
        counts = Counter(key for trace in traces for key in set(_earlier(trace)))
        earlier = (key for key, count in counts.most_common(_MOST_EARLIER) if count >= _SEVERAL or key == FIRST_TURN)
        return cls(prompts=tuple(prompts)[:_MOST_PROMPTS], earlier=tuple(sorted(earlier)))

    def __or__(self, other: "Circumstances") -> "Circumstances":
        """Both together. Where they have the same instructions, the one that knows all the tools is kept."""
        both = sorted([*self.prompts, *other.prompts], key=lambda prompt: not prompt.complete)
        kept: list[Prompt] = []
        for prompt in both:
            twins = (one for one in kept if one.sentences == prompt.sentences)
            kept += [] if any(one.tools == prompt.tools or not prompt.complete for one in twins) else [prompt]
        earlier = sorted({*self.earlier, *other.earlier})[:_MOST_EARLIER]
        return Circumstances(prompts=tuple(kept[-_MOST_PROMPTS:]), earlier=tuple(earlier))

    @property
    def patterns(self) -> list[Pattern]:
        return [form.pattern for prompt in self.prompts for form in prompt.sentences if form.pattern]

    def covers(self, trace: Trace) -> bool:
        return any(prompt.covers(trace) for prompt in self.prompts)

    def completed_by(self, trace: Trace) -> "Circumstances":
        """With the instructions and tools of a live run, in place of what recorded traces showed of them."""

        def is_completed(prompt: Prompt) -> bool:
            return not prompt.complete and prompt.has_the_instructions_of(trace) and prompt.covers(trace)

        prompts = (Prompt.of(trace, self.patterns) if _is_live(trace) and is_completed(p) else p for p in self.prompts)
        return self.model_copy(update={"prompts": tuple(prompts)})

    def nearest(self, trace: Trace) -> Prompt:
        return min(self.prompts, key=lambda one: len(one.new_sentences(trace)) + len(one.changed_tools(trace)))

    def change_in(self, trace: Trace, quoting: bool = True) -> str | None:
        """Say what is new in a run's instructions or tools, or return None if nothing is."""
        if self.covers(trace):
            return None
        if not self.prompts:
            return "it has not been tested under these instructions"
        prompt = self.nearest(trace)
        if new := prompt.new_sentences(trace):
            quote = f', and now say "{one_line(new[0], 160)}"' if quoting else ", or a rule or a note is new"
            return f"the instructions have changed{quote}"
        if not (names := prompt.changed_tools(trace)):
            return "part of the instructions has been removed or moved"
        if names[0] not in prompt.tools:
            return f"the tool {names[0]} has been added"
        removed = all(tool.name != names[0] for tool in trace.tools)
        return f"the tool {names[0]} is gone" if removed else f"the description or schema of {names[0]} has changed"

    def objection_to_history(self, trace: Trace) -> str | None:
        said = [message.text.strip() for message in trace.history if message.role == "user"]
        if trace.request.strip() in said:
            return "the same request was made earlier in the conversation"
        if set(_earlier(trace)) <= set(self.earlier or [FIRST_TURN]):
            return None
        if said:
            return "earlier turns of the conversation may bear on it, and no tested or approved run had such turns"
        return "it has been tested only on requests that follow other turns"


def prompts_of(traces: Sequence[Trace], known: Sequence[Pattern] = ()) -> list[Prompt]:
    """Return each trace's prompt. Traces that differ only in the clock, a name or an id get the same object."""
    patterns = [*patterns_in(traces), *known]
    distinct: list[Prompt] = []
    found = []
    for trace in reversed(traces):
        if (prompt := next((one for one in distinct if one.covers(trace)), None)) is None:
            distinct.append(prompt := Prompt.of(trace, patterns))
        found.append(prompt)
    return found[::-1]


def _tools_of(trace: Trace) -> dict[str, str]:
    return {tool.name: digest([tool.description, tool.parameters]) for tool in trace.tools}


def _is_live(trace: Trace) -> bool:
    """Whether it shows every tool that the model was offered, which an imported or a format 5 trace may not."""
    return bool(trace.tools) and not any(call.agent == "imported" or call.step is None for call in trace.calls)


def _earlier(trace: Trace) -> list[str]:
    return [digest(outline(message.text)) for message in trace.history if message.role == "user"] or [FIRST_TURN]
