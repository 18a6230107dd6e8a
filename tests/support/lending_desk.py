"""A public library's desk in English, German and Chinese: generated visitors, and an agent that follows a plan.

The agent identifies a visitor before it opens a loan, writes `L1234` as `#L1234`, and finds a loan by its title.
"""

import json
import random
import uuid
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool

from evomagentic.backends.storage.home import Home
from evomagentic.backends.storage.log import Log
from evomagentic.core.episode import Episode
from evomagentic.learning.conversation import trace_of
from evomagentic.skills.read_ahead.learner import ReadAhead
from evomagentic.skills.read_ahead.replay import turns_of

NOW = datetime(2026, 3, 2, 9)
PROMPT = "You work at a library's desk. Identify the member before you open a loan. " + "Be brief and polite. " * 60
READS = ["find_member", "get_member", "get_loan", "free_rooms"]
WORDS = {
    "en": {
        "names": ("Ann Omar Lena Raj Mia Tom Ivy Sam Zoe Ken", "Lee Diaz Berg Shah Cole Moss Park Reed Vega Wolf"),
        "titles": "Dune,Emma,Middlemarch,Beloved,Ulysses,Hard Times,The Trial,Moby Dick",
        "branches": ("north", "harbour"),
        "me": ("I'm {name}, postcode {zip}.", "My name is {name} and I live in {zip}.", "Sure: {zip}, {name}"),
        "by id": ("Please renew loan {loan}.", "Can I keep {loan} a bit longer?", "Hi! {loan} is due, extend it"),
        "by title": ("I'd like to keep {title} longer.", "Hello, could you renew {title} for me?"),
        "room": ("Is a room free at the {branch} branch on {day}?", "Any rooms on {day}, {branch} please"),
        "other": ("Are dogs allowed?", "I lost my umbrella near shelf {zip}.", "What does a card cost?"),
        "day": lambda day: f"{day:%B} {day.day}",
        "who": "Your name and postcode, please?",
        "shall": "Shall I renew it?",
        "yes": ("Yes, please.", "Go ahead"),
        "done": "There you are.",
    },
    "de": {
        "names": ("Jörg Anke Uwe Käthe Lutz Birte Malte Sören Ute Jan", "Groß Öztürk Weiß Böhm Krause Roth Jäger Voß"),
        "titles": "Effi Briest,Der Prozess,Momo,Faust,Die Räuber,Tschick,Das Parfum,Woyzeck",
        "branches": ("Nordstadt", "Hafen"),
        "me": ("Ich heiße {name}, PLZ {zip}.", "Hier ist {name} aus {zip}", "Meine Postleitzahl ist {zip}, {name}."),
        "by id": ("Bitte die Ausleihe {loan} verlängern.", "Guten Tag, kann ich {loan} länger behalten?"),
        "by title": ("Ich möchte {title} gern länger behalten.", "Können Sie {title} für mich verlängern?"),
        "room": ("Ist am {day} ein Raum in der Filiale {branch} frei?", "Ich brauche einen Raum, {branch}, am {day}"),
        "other": ("Sind Hunde erlaubt?", "Mein Schirm liegt bei Regal {zip}.", "Was kostet ein Ausweis?"),
        "day": lambda day: f"{day.day}. {('März', 'April', 'Mai')[day.month - 3]}",
        "who": "Ihr Name und Ihre Postleitzahl, bitte?",
        "shall": "Soll ich verlängern?",
        "yes": ("Ja, bitte.", "Gerne"),
        "done": "Bitte sehr.",
    },
    "zh": {
        "names": ("王 李 张 刘 陈 杨 黄 赵 周 吴", "伟 芳 秀英 建国 敏 志强 静 丽华 磊 晓明"),
        "titles": "红楼梦,三体,围城,活着,西游记,边城,呐喊,平凡的世界",
        "branches": ("城北", "港口"),
        "me": ("我叫{name}，邮编{zip}。", "我是{name}，住在{zip}", "邮编是{zip}，姓名{name}"),  # noqa: RUF001
        "by id": ("请帮我续借{loan}。", "你好{loan}快到期了能延长吗"),
        "by title": ("我想续借{title}。", "请问{title}可以再借一段时间吗"),
        "room": ("{day}{branch}分馆有空房间吗", "我想在{branch}订{day}的房间"),
        "other": ("可以带狗吗", "我的伞落在{zip}号书架了", "办卡多少钱"),
        "day": lambda day: f"{day.month}月{day.day}日",
        "who": "请提供姓名和邮编。",
        "shall": "要续借吗",
        "yes": ("好的", "是的谢谢"),
        "done": "办好了。",
    },
}


def definitions():
    def tool(name, description, /, **properties):
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    text = {"type": "string"}
    return [
        tool("find_member", "Find a member's id.", name=text, postcode={"type": "integer"}),
        tool("get_member", "List a member's loans.", member_id=text),
        tool("get_loan", "Open a loan.", loan_id=text),
        tool("free_rooms", "List free rooms.", branch={**text, "enum": ["north", "harbour"]}, day=text),
        tool("renew", "Renew a loan.", loan_id=text),
    ]


@dataclass
class Visit:
    """`turns` has what the visitor says, the calls that the agent then makes one by one, and its reply."""

    subject: str
    name: str
    loans: dict
    turns: list

    def result(self, tool, args):
        if tool == "find_member":
            return self.subject if args["name"] == self.name else "Nobody was found."
        loans = [{"loan_id": loan, "title": title} for loan, title in self.loans.items()]
        return json.dumps(
            {
                "get_member": {"member_id": self.subject, "name": self.name, "loans": loans},
                "get_loan": {**args, "title": self.loans.get(args.get("loan_id")), "due": "2026-03-05"},
                "free_rooms": {**args, "rooms": [len(str(self.turns)), 2]},
                "renew": {"ok": True},
            }[tool],
            ensure_ascii=False,
        )

    def next_message(self, messages):
        """The agent's, given OpenAI's messages. It makes no call that has been made for it."""
        calls = [call["function"] for message in messages for call in message.get("tool_calls") or ()]
        made = [(call["name"], json.loads(call["arguments"])) for call in calls]
        _, planned, reply = self.turns[sum(message["role"] == "user" for message in messages) - 1]
        for name, args in (call for call in planned if call not in made):
            function = {"name": name, "arguments": json.dumps(args, ensure_ascii=False)}
            call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
            return {"role": "assistant", "content": "", "tool_calls": [call]}
        return {"role": "assistant", "content": reply}

    def play(self, learner=lambda messages: None, after_a_turn=lambda messages: None, prompt=PROMPT):
        """The whole conversation. `learner` may give the next message in the agent's place."""
        messages = [{"role": "system", "content": prompt}]
        for said, _, _ in self.turns:
            messages.append({"role": "user", "content": said})
            while messages[-1]["role"] != "assistant":
                messages.append(message := learner(messages) or self.next_message(messages))
                for call in message.get("tool_calls", ()):
                    result = self.result(call["function"]["name"], json.loads(call["function"]["arguments"]))
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            after_a_turn(messages)
        return messages

    def record(self):
        return {"id": self.subject, "subject": self.subject, "time": NOW.isoformat(), "messages": self.play()}


def visit(number, language="en", kind=None):
    """`kind` is `by id`, `by title`, `room`, `other`, or `stranger` for one whom the agent cannot identify."""
    words, chance = WORDS[language], random.Random(f"{language}{number}")
    kind = kind or ("by id", "by title", "room", "by id", "by title", "other")[number % 6]
    name = ("" if language == "zh" else " ").join(chance.choice(names.split()) for names in words["names"])
    loans = {f"#L{chance.randrange(1000, 9999)}": title for title in chance.sample(words["titles"].split(","), 3)}
    loan, place, day = (
        chance.choice(list(loans)),
        chance.randrange(2),
        date(2026, 3, 3) + timedelta(chance.randrange(80)),
    )
    values = {"name": name, "zip": chance.randrange(10000, 99999), "loan": loan[1:], "title": loans[loan]}
    values |= {"branch": words["branches"][place], "day": words["day"](day)}
    member = f"m{chance.randrange(10**6)}"

    def says(what):
        return chance.choice(words[what]).format(**values)

    finding = ("find_member", {"name": name, "postcode": values["zip"]})
    if kind in ("room", "other"):
        rooms = ("free_rooms", {"branch": ("north", "harbour")[place], "day": day.isoformat()})
        turns = [(says(kind), [rooms] if kind == "room" else [], words["done"])]
    elif kind == "stranger":
        turns, name = [(says("by id"), [], words["who"]), (says("me"), [finding], words["who"])], "someone else"
    else:
        listing = [("get_member", {"member_id": member})] if kind == "by title" else []
        turns = [
            (says(kind), [], words["who"]),
            (says("me"), [finding, *listing, ("get_loan", {"loan_id": loan})], words["shall"]),
            (says("yes"), [("renew", {"loan_id": loan})], words["done"]),
        ]
    return Visit(member, name, loans, turns)


def history(count, language="en"):
    return [visit(number, language).record() for number in range(count)]


def teach(settings, visits):
    """Let read-ahead alone learn from them, which is much quicker than an import."""
    home = Home.of(settings)
    learner, log = ReadAhead(home), Log(home.engine, settings.namespace)
    with home.engine.begin() as connection:
        for one in visits:
            trace = trace_of(
                one.play(), definitions(), run_id=one.subject, time=NOW, subject=one.subject, read_only=READS
            )
            for turn in turns_of(trace):
                turn = turn.model_copy(update={"run_id": uuid.uuid4().hex})
                episode = Episode(run_id=turn.run_id, task="", answer="", learners=(learner.name,))
                log.append_episode(connection, one.subject, episode, None, turn)
    log.teach(learner, batch=200)
    learner.update(settings.namespace)


class Desk(BaseChatModel):
    """The agent as a chat model, with LangChain tools, for whichever `visit` is set."""

    visit: Visit | None = None
    asked: int = 0
    called: list = []  # noqa: RUF012 - pydantic copies it
    _llm_type = "desk"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.asked += 1
        said = self.visit.next_message(convert_to_openai_messages(messages))
        calls = [{"id": call["id"], **call["function"]} for call in said.get("tool_calls", ())]
        calls = [{"id": call["id"], "name": call["name"], "args": json.loads(call["arguments"])} for call in calls]
        return ChatResult(generations=[ChatGeneration(message=AIMessage(said["content"], tool_calls=calls))])

    def tools(self):
        def run(tool, /, **args):
            self.called.append(tool)
            return self.visit.result(tool, args)

        return [
            StructuredTool(
                name=function["name"],
                description=function["description"],
                args_schema=function["parameters"],
                func=lambda _tool=function["name"], **args: run(_tool, **args),
            )
            for function in (one["function"] for one in definitions())
        ]
