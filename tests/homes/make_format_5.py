"""Make `format_5.zip` with the code of the second release, commit 6a4b776, and scripted models.

    git worktree add ../release 6a4b776
    PYTHONPATH=../release/src:../release/tests python tests/homes/make_format_5.py tests/homes/format_5.zip

It holds `home/`, an export file `learned.zip`, the exported skills in `skills/`, and `listed.json`: what that
release's commands showed of the home. The home has all that `format_4.zip` has but the stopped runs, and:

- a saved chore `pay`, from `support.analyst.Payroll`;
- in the namespace `desk`, the runs of `support.order_desk` under the middleware: a skill for refunds that is confirmed
  and has served, one for cancelling that only matches the agent, a conversation of three turns with a large result, a
  note, and a rule in the namespace `ruled`.
"""

import json
import os
import sys
from pathlib import Path

from langchain_core.messages import AIMessage, ToolMessage
from make_format_4 import LISTS, leave_out_what_is_made_again, run, sample_archive, sorting, succeed

from evomagentic import LearningMiddleware, Settings, feedback, remember
from support import order_desk
from support.analyst import Analyst, Payroll
from support.scripted import program
from support.server import ModelServer

SCANS = " ".join(f"Scanned at depot {number}." for number in range(600))


def fill_default(server):
    os.environ["EVOMAGENTIC_TEAM"] = "always"
    runs = {"critic": run(server, "What is 6 times 7?", "--expect", "42", researcher="42")}
    for words in LISTS:
        task, expected = f"Sort these words alphabetically: {words}", " ".join(sorted(words.split()))
        runs["skill"] = run(server, task, "--expect", expected, agent="coder", coder=sorting)
    taught = program("print(sum(map(int, str(987))))")
    runs["taught"] = run(server, "Add up the digits of the number 987.", "--expect", 24, researcher="0", program=taught)
    runs["corrected"] = run(server, "Which unit do we weigh parcels in?", researcher="Pounds.")
    succeed("feedback", runs["corrected"], "--bad", "--note", "We weigh parcels in kilograms.")
    succeed("memory", "add", "Our fiscal year starts in April.")
    succeed("memory", "add", "Ann's invoices go to the Leeds office.", "--subject", "ann")
    del os.environ["EVOMAGENTIC_TEAM"]
    with Analyst(Payroll().program) as model:
        model.run(Payroll().week(1))
    succeed("skills", "save", "last", "pay")
    return runs


def fill_desk():
    settings = Settings(namespace="desk")
    desk, runs = order_desk.Desk(learning := LearningMiddleware(settings=settings)), {}

    def ask(text, subject, **verdict):
        result = desk.ask(text, subject)["result"]
        if verdict:
            feedback(result.run_id, settings=settings, **verdict)
        learning.wait()
        return result

    for number in (101, 102, 108, 115):
        runs["confirmed"] = ask(order_desk.refund_request(number), f"buyer-{number}", good=True).run_id
    served = ask(order_desk.refund_request(120), "buyer-120")
    assert served.used.skill
    runs["served"] = served.run_id
    for number in range(200, 228, 2):
        runs["unlabelled"] = ask(f"Please cancel order {number}.", f"buyer-{number}").run_id
    runs["noted"] = ask("Do you sell spare boxes?", "cleo", good=False, note="Spare boxes cost two pounds.").run_id

    scans = AIMessage("", tool_calls=[{"name": "get_scans", "args": {}, "id": "scans"}])
    messages = [("user", "Show my scans."), scans, ToolMessage(SCANS, tool_call_id="scans"), ("ai", "There they are.")]
    for text in ("Where is order 301?", "Where is order 302?"):
        output = desk.agent.invoke({"messages": [*messages, ("user", text)]}, context={"subject": "dana"})
        messages, runs["follow-up"] = output["messages"], output["result"].run_id
    learning.wait()
    remember("Never promise a delivery date.", always=True, settings=Settings(namespace="ruled"))
    return runs


def listings(*flags):
    return {name: succeed(name, "list", *flags) for name in ("runs", "memory", "skills")}


def main(target):
    with sample_archive("5", target):
        with ModelServer() as server:
            examples = fill_default(server) | fill_desk()
        listed = {"examples": examples, **listings(), "desk": listings("--namespace", "desk")}
        listed["policy"] = succeed("policy", "show")
        Path("listed.json").write_text(json.dumps(listed, indent=1))
        for namespace, name in (("default", "learned.zip"), ("desk", "desk.zip")):
            succeed("export", name, "--namespace", namespace)
            succeed("skills", "export", "--out", f"skills/{namespace}", "--namespace", namespace)
        succeed("export", "desk-all-subjects.zip", "--namespace", "desk", "--all-subjects")
        Path("home/index").mkdir(exist_ok=True)
        leave_out_what_is_made_again()


if __name__ == "__main__":
    main(*sys.argv[1:])
