"""Make `format_4.zip` with the code of the first release, commit 55abe84, and a scripted model.

    git worktree add ../release 55abe84
    PYTHONPATH=../release/src:tests python tests/homes/make_format_4.py tests/homes/format_4.zip

It holds `home/`, an export file `learned.zip`, and `listed.json`: what that release's commands showed of the home.
The policy's weights and the search index are large and are made again when missing. `--whole` keeps them in.
"""

import json
import os
import re
import shutil
import sqlite3
import sys
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

from evomagentic.backends.storage.tables import FORMAT
from support.command import command
from support.refund_tools import MADE
from support.scripted import done, one_agent, passed, program
from support.server import ModelServer, Says, error

FOLDER = Path("/tmp/evomagentic-sample")
"""A home records where it was, so that is a place which says nothing of the machine."""
LISTS = ["pear fig apple plum", "zinc tin lead gold", "oak elm ash yew fir", "red blue green pink"]
LISTS += ["one two three four", "cat dog bee ant", "sun moon star sky"]
TOOLS = ["--tool", "support.refund_tools:refund", "--tool", "support.refund_tools:send_mail", "--approve", "send_mail"]
USUAL = {
    "progress": done(""),
    "critic": passed(),
    "review": '{"review": "It computes it.", "score": 0.9}',
    "strategy": '{"strategy": "Turn the number into text and go through its characters."}',
    "otherwise": "I cannot.",
}


def succeed(*arguments):
    outcome = command(*arguments, "--json")
    assert outcome.code == 0, outcome.err
    return outcome.json


def run(server, task, *flags, agent="researcher", **says):
    server.script.says = USUAL | {"plan": one_agent(agent)} | says
    return command("run", task, *flags, "--learn", "all", "--explore", 0, "--json", *server.flags).json["run_id"]


def sorting(request):
    words = re.findall(r"alphabetically: (.*)", request["messages"][-1]["content"])[-1].split()
    return program(f"words = {words!r}\nprint(' '.join(sorted(words)))")


def fill_home(server):
    """Gives the ids of the runs, by what each is an example of."""
    runs = {"critic": run(server, "What is 6 times 7?", "--expect", "42", researcher="42")}
    runs["check"] = run(server, "Say that all is well.", "--check", "true", researcher="All is well.")
    runs["rejected"] = run(
        server,
        "Name a purple metal.",
        "--max-rounds",
        1,
        researcher="Tin.",
        critic='{"review": "No.", "passed": false}',
    )
    for words in LISTS:
        task, expected = f"Sort these words alphabetically: {words}", " ".join(sorted(words.split()))
        runs["skill"] = run(server, task, "--expect", expected, agent="coder", coder=sorting)

    taught = program("print(sum(map(int, str(987))))")
    runs["taught"] = run(server, "Add up the digits of the number 987.", "--expect", 24, researcher="0", program=taught)
    runs["corrected"] = run(server, "Which unit do we weigh parcels in?", researcher="Pounds.")
    succeed("feedback", runs["corrected"], "--bad", "--note", "We weigh parcels in kilograms.")
    succeed("memory", "add", "Our fiscal year starts in April.")
    succeed("memory", "add", "Ann's invoices go to the Leeds office.", "--subject", "ann")

    refunds = [("refund", {"order": order}) for order in (7, 8)]
    mail = ("send_mail", {"text": "It is refunded."})
    one_by_one, together = [Says(calls=[refunds[0]]), Says(calls=[mail])], [Says(calls=[refunds[1], mail])]
    runs["paused"] = run(server, "Refund order 7, and tell the customer.", *TOOLS, researcher=one_by_one)
    runs["paused in one message"] = run(server, "Refund order 8, and tell the customer.", *TOOLS, researcher=together)
    assert MADE == [("refund", 7), ("refund", 8)]

    Path("numbers.txt").write_text("3 4\n")
    down = error(503, "Down.")
    runs["outage"] = run(server, "Add the numbers.", "--file", "numbers.txt", "--retries", 0, researcher=down)
    return runs


def leave_out_what_is_made_again():
    for name in ("policy", "index", "locks"):
        shutil.rmtree(Path("home", name))
    with zipfile.ZipFile("learned.zip") as whole:
        kept = {name: whole.read(name) for name in ("manifest.json", "learned.json")}
    with zipfile.ZipFile("learned.zip", "w") as smaller:
        for name, content in kept.items():
            smaller.writestr(name, content)


@contextmanager
def sample_archive(home_format, target):
    """Work in `FOLDER` with a new home, and then compact its databases and zip the folder into `target`."""
    assert home_format == FORMAT, "Put the release's code on PYTHONPATH."
    target = Path(target).absolute()
    FOLDER.mkdir()
    os.chdir(FOLDER)
    os.environ |= {"EVOMAGENTIC_HOME": str(FOLDER / "home"), "XDG_CONFIG_HOME": str(FOLDER / "config")}
    try:
        yield
        for database in Path("home").glob("*.db"):
            with closing(sqlite3.connect(database)) as connection:
                connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.make_archive(str(target.with_suffix("")), "zip")
    finally:
        shutil.rmtree(FOLDER)


def main(target, *options):
    with sample_archive("4", target):
        with ModelServer() as server:
            listed = {"examples": fill_home(server)}
        listed |= {name: succeed(name, "list") for name in ("runs", "memory", "skills")}
        listed["policy"] = succeed("policy", "show")
        Path("listed.json").write_text(json.dumps(listed, indent=1))
        succeed("export", "learned.zip")
        Path("numbers.txt").unlink()
        if "--whole" not in options:
            leave_out_what_is_made_again()


if __name__ == "__main__":
    main(*sys.argv[1:])
