"""Four pieces of real work. Each sets up its files in the working folder, and gives the arguments of `run`."""

from pathlib import Path

from support.documents import pdf, workbook


def budget():
    filler = "Staff are reminded that travel is booked through the office, and that receipts are kept.\n" * 30
    limits = "Travel budgets for 2025, in euros\nSales: 12,000\nResearch: 7,500\nSupport: 4,000\n"
    limits += "Training trips are not charged to them."
    pdf("policy.pdf", "Travel policy\nEdition 4", *[filler] * 5, limits, filler)
    trips = [
        ("Sales", "Client visit", 5200.5),
        ("Research", "Conference", 4100),
        ("Support", "Training", 2600),
        ("Sales", "Trade fair", 6100),
        ("Research", "Field work", 4250.25),
        ("Support", "Client visit", 3100),
        ("Sales", "Training", 1900),
    ]
    rows = [["Trips in 2025"], [], ["Department", "Purpose", "Cost"], *trips, ["Total", None, sum(t[2] for t in trips)]]
    workbook("trips.xlsx", Trips=rows)
    task = "Which departments went over their 2025 travel budget, and by how much? Chart spending against budget too."
    return [task, "--file", "policy.pdf", "--file", "trips.xlsx"]


def order(url):
    task = f"At {url}, order two of the cheapest lamp that is in stock, in the name Reception. Give the order number."
    return [task, "--web", "--web-allow", "127.0.0.1"]


def invoices():
    files = {
        "pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n",
        "billing/__init__.py": "",
        "billing/lines.py": (
            "from dataclasses import dataclass\n\n\n@dataclass\nclass Line:\n    name: str\n    cents: int\n"
        ),
        "billing/totals.py": (
            "TAX = 0.2\n\n\ndef total(lines):\n    return round(sum(line.cents for line in lines) * (1 + TAX))\n"
        ),
        "billing/reading.py": (
            "import csv\n\nfrom billing.lines import Line\n\n\ndef read(file):\n"
            '    return [Line(row["name"], int(row["cents"])) for row in csv.DictReader(file)]\n'
        ),
        "tests/test_billing.py": (
            "import io\n\nfrom billing.reading import read\nfrom billing.totals import total\n\n\n"
            'def test_usual_rate():\n    assert total(read(io.StringIO("name,cents\\npen,1000"))) == 1200\n\n\n'
            "def test_own_rates():\n"
            '    text = "name,cents,tax\\nbook,1000,0\\nbread,1000,0.05\\npen,1000,"\n'
            "    assert total(read(io.StringIO(text))) == 3250\n"
        ),
    }
    for name, text in files.items():
        Path("shop", name).parent.mkdir(parents=True, exist_ok=True)
        Path("shop", name).write_text(text)
    task = "Let each invoice line have its own tax rate, from an optional tax column. The usual rate stays the default."
    return [task, "--workspace", "shop", "--check", "python -m pytest -q"]


def stock():
    """The agent that looks right for the job is down."""
    Path("warehouse.py").write_text(
        "from evomagentic import Agent\n\n\n"
        "def ask(brief):\n    raise TimeoutError('the stock system did not answer')\n\n\n"
        "agent = Agent('warehouse', 'gives live stock levels', ask, read_only=True)\n"
    )
    Path("movements.csv").write_text("day;item;change\n1;hinge;120\n2;latch;40\n3;hinge;-45\n4;hinge;-18\n5;latch;-7\n")
    return ["How many hinges are in stock?", "--file", "movements.csv", "--agent", "warehouse.py:agent"]
