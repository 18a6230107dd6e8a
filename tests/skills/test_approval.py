"""A skill that calls the user's tools acts only once a person has approved that version of it."""

import json
import random

import pytest

from evomagentic import Settings, approve_skill, import_traces
from evomagentic.core.errors import InputError
from evomagentic.skills import redrafting
from evomagentic.skills.review import error_bound
from support import order_desk
from support.command import command
from support.shop import REFUND, Desk, escalating, number_in, refunding, refusing

pytestmark = pytest.mark.settings(team="always", single_user=True)


def approved(count=3, **options):
    desk = Desk(**options)
    desk.teach(count)
    approve_skill("refund", settings=desk.settings)
    return desk


@pytest.mark.slow
def test_a_ready_skill_waits_for_approval_and_then_serves_in_every_process(either_database):
    desk = Desk()
    desk.teach(2)
    assert (desk.skill.state, desk.skill.name) == ("draft", "refund")
    with pytest.raises(InputError, match="is a draft"):
        approve_skill("refund", settings=desk.settings)
    desk.teach(1, start=1002)

    waiting = desk.refund(1003)
    assert (desk.skill.state, waiting.skill_wrote) == ("ready", False)
    assert "waits for approval" in desk.why(waiting)

    assert approve_skill("refund", settings=desk.settings).state == "serving"
    served = desk.refund(1004)
    assert (served.writes, served.skill_wrote, served.reply) == (
        [("refund", 1004, 40.5)],
        True,
        "I have refunded order 1004.",
    )


def test_without_labels_it_is_ready_after_ten_matches_and_copies_of_one_request_count_once():
    desk = Desk()
    desk.teach(9, good=None)
    desk.refund(1008)
    assert desk.skill.state == "draft"
    desk.refund(1009)
    assert (desk.skill.state, desk.skill.differed) == ("ready", 0)


def test_trust_serves_a_ready_skill_and_stores_no_approval():
    desk = Desk(trust_skills=True)
    desk.teach()
    assert desk.refund(1003).skill_wrote
    desk.restart()
    assert (desk.refund(1004).skill_wrote, desk.skill.state) == (False, "ready")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_by_default_the_model_decides_every_write_and_words_every_reply(seed):
    chance, desk = random.Random(seed), Desk(learn="auto")

    def status(text, call):
        return f"Order {number_in(text)} is {call('look_up_order', order_id=number_in(text))['status']}."

    kinds = [(REFUND, refunding), ("Where is order {}?", status), ("I want a manager for order {}.", escalating)]
    turns = []
    for _ in range(45):
        wording, agent = chance.choice(kinds)
        after = chance.choice(turns).messages if turns and chance.random() < 0.1 else ()
        subject, good = chance.choice(["each", "each", "ann", None]), chance.choice([True, True, None])
        turns.append(desk.ask(wording.format(chance.randrange(1000, 1100)), subject, after, agent, good))

    assert sum(skill.state == "ready" for skill in desk.skills()) == 3
    assert [turn for turn in turns if turn.skill_wrote or turn.skill_replied] == []


def test_a_version_that_does_more_waits_while_the_approved_one_serves():
    desk = approved()
    desk.orders = {number: {"total": 900.5 + number % 3} for number in range(2000, 2010)}
    assert not any(desk.refund(number, good=True).skill_wrote for number in range(2000, 2004))

    assert desk.skill.state == "serving"
    assert "waits for approval" in desk.skill.reason
    assert (desk.refund(1010).skill_wrote, desk.refund(2004).skill_wrote) == (True, False)
    assert "+" in command("skills", "review", "--json").json[0]["changes"]
    assert "Review it again" in command("skills", "approve", "refund", "--version", 1).err

    assert command("skills", "approve", "--all").code == 0
    assert desk.refund(2005).skill_wrote


def test_an_edit_that_only_declines_more_keeps_the_approval_and_another_needs_its_own():
    desk = approved()
    code = desk.folder / "skill.py"
    code.write_text(
        code.read_text().replace("    answer = ", '    require(order["total"] < 40, "too dear")\n    answer = ')
    )

    assert "edit that is still to be tested" in desk.why(desk.refund(1003))
    assert "too dear" in desk.why(desk.refund(1004))
    assert desk.refund(1006).skill_wrote

    version = desk.skill.version
    code.write_text(code.read_text().replace("I have refunded", "Good news: we refunded"))
    assert desk.skill.reason == f"version {version} is approved, and version {version + 1} waits for approval"
    assert desk.refund(1009).reply == "I have refunded order 1009."
    approve_skill("refund", version=version + 1, settings=desk.settings)
    assert desk.refund(1012).reply == "Good news: we refunded order 1012."


def test_what_a_person_writes_in_its_manual_is_kept_through_later_edits():
    desk = approved()
    manual, code = desk.folder / "SKILL.md", desk.folder / "skill.py"
    manual.write_text(manual.read_text() + "\nFinance has to hear of any change.\n")
    (first,) = command("skills", "list", "--json").json
    assert "Finance has to hear" in manual.read_text()

    code.write_text(code.read_text() + "# Checked by finance.\n")
    (second,) = command("skills", "list", "--json").json
    assert (second["version"], second["approved"]) == (first["version"] + 1,) * 2
    assert "Finance has to hear" in manual.read_text()


@pytest.mark.parametrize(
    "change",
    [('amount=order["total"]', 'amount=order["total"] / 2'), ("    order =", "    open('made', 'w')\n    order =")],
)
def test_an_edit_that_fails_the_recorded_runs_is_not_used(change):
    desk = approved()
    code = desk.folder / "skill.py"
    assert change[0] in code.read_text()
    code.write_text(code.read_text().replace(*change))

    listed = command("skills", "list", "--json")
    assert (listed.json[0]["edit"], listed.json[0]["version"]) == ("rejected", listed.json[0]["approved"])
    assert "is not used" in listed.err
    assert (desk.refund(1003).skill_wrote, desk.refund(1004).writes) == (True, [("refund", 1004, 40.5)])


@pytest.mark.slow
def test_a_retired_skill_has_no_twin_and_comes_back_with_its_approval():
    desk = approved()
    command("skills", "deprecate", "refund")
    desk.restart(trust_skills=True)
    desk.teach(4, start=1100)
    for number in range(1200, 1204):
        desk.ask(f"Money back for order {number}, please.", good=True)

    assert [(skill.name, skill.state) for skill in desk.skills()] == [("refund", "retired")]
    assert "retired" in desk.why(desk.refund(1003))
    desk.restart()
    command("skills", "deprecate", "refund", "--undo")
    assert desk.refund(1004).skill_wrote


@pytest.mark.slow
def test_a_name_keeps_its_meaning_when_another_method_outgrows_it():
    def noting(text, call):
        call("send_note", to="it" if "locked" in text else "sales", text=f"See order {number_in(text)}")
        return "Passed on."

    desk = Desk(noting)
    desk.descriptions["send_note"] = "Write to it or to sales. A text starts with: See order"
    for number in range(1000, 1003):
        desk.ask(f"I want a quote like order {number}.", good=True)
    name = desk.skill.name
    for number in range(1100, 1108):
        desk.ask(f"I am locked out of order {number}.", good=True)

    assert len(desk.skills()) == 2
    assert command("skills", "show", name, "--json").json["wordings"][0].startswith("I want a quote")


def test_one_customers_address_never_becomes_a_constant_for_others():
    def sending(text, call):
        call("send_note", to="ann@private.test", text=str(number_in(text)))
        return "Sent."

    desk = Desk(sending, trust_skills=True)
    for number in (100, 101, 102):
        desk.ask(f"Send me receipt {number}.", "ann", good=True)

    assert (desk.skill.subject, desk.ask("Send me receipt 103.", "ann").skill_wrote) == ("ann", True)
    assert not desk.ask("Send me receipt 104.", "bob", agent=lambda text, call: "Where to?").writes


def test_the_review_gives_the_code_its_record_on_unseen_runs_and_what_it_never_reads():
    lines = [order_desk.chat(order_desk.refund_request(number), subject=f"c{number}") for number in range(100, 160)]
    import_traces(lines, tools=order_desk.Shop().tools, settings=Settings(learn="skills", read_only=["get_order"]))

    (review,) = command("skills", "review", "--json").json
    assert (review["state"], review["differed"], review["requests"]) == ("ready", 0, 60)
    assert 20 <= review["matched"] <= 30
    assert review["error_bound"] == pytest.approx(1 - 0.05 ** (1 / review["matched"]))
    shown = " ".join(command("skills", "review", review["name"]).out.split())
    for text in (
        "def solve",
        "With 95% confidence",
        "Nobody has looked for them",
        f"skills approve {review['name']} --version",
    ):
        assert text in shown


def test_an_import_in_several_batches_drafts_twice_and_tries_the_skill_on_every_run(monkeypatch):
    families, induce = [], redrafting.induce
    monkeypatch.setattr(redrafting, "_BATCH", 20)
    monkeypatch.setattr("evomagentic.skills.evidence.SAMPLE", 15)
    monkeypatch.setattr(redrafting, "induce", lambda runs, worded: families.append(runs) or induce(runs, worded))
    lines = [order_desk.chat(order_desk.refund_request(number), subject=f"c{number}") for number in range(100, 170)]
    # One early refusal of an order like the others, far outside the sample that the skill is drafted from.
    lines[3]["messages"][4:] = [{"role": "assistant", "content": "No."}]

    import_traces(lines, tools=order_desk.Shop().tools, settings=Settings(learn="skills", read_only=["get_order"]))

    assert len(families) <= 4  # The report forecasts by learning once more, in a scratch home.
    assert "the agent did otherwise" in command("skills", "list", "--json").json[0]["reason"]


def test_the_bound_is_the_usual_one():
    assert [round(error_bound(0, trials), 2) for trials in (29, 59, 299)] == [0.1, 0.05, 0.01]
    assert (error_bound(0, 0), error_bound(2, 2), round(error_bound(1, 100), 4)) == (None, 1, 0.0466)


def test_a_folder_carries_a_skill_to_another_home_where_it_needs_its_own_approval(tmp_path):
    desk = approved()
    command("skills", "export", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/refund/manifest.json").read_text())["tools"]["refund"] is True
    assert command("skills", "import", tmp_path / "out", "--home", tmp_path / "other").code == 0

    desk.restart(home=tmp_path / "other")
    assert desk.skill.state == "ready"
    approve_skill("refund", settings=desk.settings)
    assert desk.refund(1003).skill_wrote
    desk.prompt += " Refunds are on hold."
    assert not desk.refund(1004, agent=refusing).writes


def test_an_export_carries_the_record_but_neither_the_approval_nor_a_customers_words(tmp_path):
    desk = approved()
    for _ in range(3):
        desk.ask(f"My zqgout is bad so refund order {1100 + _}.", "ann", good=True)
    command("export", tmp_path / "learned.zip")
    assert command("import", tmp_path / "learned.zip", "--home", tmp_path / "other").code == 0

    assert not [path for path in (tmp_path / "other").rglob("*") if path.is_file() and b"zqgout" in path.read_bytes()]
    desk.restart(home=tmp_path / "other")
    assert desk.skill.state == "ready"
    approve_skill("refund", settings=desk.settings)
    assert desk.refund(1003).skill_wrote


def test_forgetting_a_customer_takes_their_wording_and_leaves_the_approval_and_an_edit():
    desk = Desk()
    desk.teach()
    for number in range(1100, 1103):
        desk.ask(f"My zqgout is bad so refund order {number}.", "ann", good=True)
    approve_skill("refund", settings=desk.settings)
    code = desk.folder / "skill.py"
    code.write_text(code.read_text() + "# my safeguard\n")

    assert command("memory", "forget", "--subject", "ann").code == 0

    assert not [path for path in desk.settings.home.rglob("*") if path.is_file() and b"zqgout" in path.read_bytes()]
    assert (desk.skill.state, desk.refund(1003).skill_wrote) == ("serving", True)
    assert "my safeguard" in code.read_text()


def test_forgetting_a_customer_keeps_a_persons_own_files_in_the_skills_folder():
    desk = Desk()
    desk.teach()
    for number in range(1100, 1103):
        desk.ask(f"My zqgout is bad so refund order {number}.", "ann", good=True)
    (notes := desk.folder / "notes.txt").write_text("Checked against the returns policy.")

    assert command("memory", "forget", "--subject", "ann").code == 0

    assert notes.read_text() == "Checked against the returns policy."
    assert not [path for path in desk.folder.rglob("*") if path.is_file() and b"zqgout" in path.read_bytes()]
