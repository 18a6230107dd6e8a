"""The office stream: generated, recurring tasks over several attached files.

Each kind of task comes with decoys: files that look right and are not, and rows that must not be counted.
"""

import json
import re
from calendar import month_name
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from random import Random

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.extraction import final_answer, final_number
from evomagentic.evals.benchmarks.protocol import Benchmark, Example, Grade

_DEFAULT_LENGTH = 120

REGIONS = ("North", "South", "East", "West")
PRODUCTS = ("binder", "cable", "desk", "lamp", "monitor", "router", "shelf", "toner")
AMOUNT = ("Give the amount to two decimal places.", "Answer with the amount, to the cent.")
COUNT = ("Give the answer as a number.", "Answer with just the number.")
CODE = ("Answer with just the code.", "Give only its code.")


class Office(Benchmark):
    name = "office"
    has_subsets = True
    generated = True

    def load(self, wanted: int | None) -> list[Example]:
        """Generate the tasks in rounds. Each round has every kind of task once, in a shuffled order."""
        if self.subset and self.subset not in KINDS:
            raise InputError(f"office has no task {self.subset}. Choose from: {', '.join(KINDS)}.")
        kinds = [self.subset] if self.subset else list(KINDS)
        examples = []
        for position in range(_DEFAULT_LENGTH if wanted is None else wanted):
            turn, place = divmod(position, len(kinds))
            kind = Random(f"{self.seed}/{turn}").sample(kinds, len(kinds))[place]
            job = KINDS[kind](Random(f"{self.seed}/{kind}/{turn}"))
            examples.append(Example(f"office:{kind}", f"{self.seed}-{turn}", job.text, job.answer, kind, job.files))
        return examples

    def prepare(self, example: Example, folder: Path) -> Task:
        for name, content in example.details.items():
            (folder / name).write_text(content, encoding="utf-8", newline="\n")
        return Task(text=example.text, files=tuple(folder / name for name in sorted(example.details)))

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        if code := re.fullmatch(r"([A-Z]+)\d+", example.expected):
            return Grade.of(set(re.findall(rf"\b{code[1]}\d+\b", final_answer(answer).upper())) == {example.expected})
        given = final_number(answer)
        return Grade.of(given is not None and round(given, 2) == float(example.expected))


@dataclass(frozen=True)
class Job:
    """One generated task."""

    text: str
    files: dict[str, str]
    answer: str


def revenue(random: Random) -> Job:
    """An index says which export of a quarter is final. Prices are in another file."""
    quarter, other = random.sample(("Q1", "Q2", "Q3", "Q4"), 2)
    region = random.choice(REGIONS)
    cents = {product: random.randrange(300, 30000, 5) for product in PRODUCTS}
    names = [f"{code.lower()}.csv" for code in _codes(random, "export_", 3)]
    index = list(zip(names, (quarter, quarter, other), ("final", "superseded", "final"), strict=True))
    exports = {}
    for name in names:
        lots = [(place, status) for place in REGIONS for status in ["shipped"] * random.randint(3, 6) + ["cancelled"]]
        random.shuffle(lots)
        exports[name] = [
            (order, place, random.choice(PRODUCTS), random.randint(1, 20), status)
            for order, (place, status) in zip(_codes(random, "SO", len(lots)), lots, strict=True)
        ]
    total = sum(
        cents[product] * units
        for _, place, product, units, status in exports[names[0]]
        if (place, status) == (region, "shipped")
    )
    files = {name: _csv("order,region,product,units,status", rows) for name, rows in exports.items()}
    files["index.csv"] = _csv("file,quarter,state", sorted(index))
    files["prices.csv"] = _csv("product,unit_price", ((product, _money(price)) for product, price in cents.items()))
    questions = (
        f"What was the {region} region's revenue in {quarter}? Use the final export and leave out cancelled orders.",
        f"I need {quarter} sales revenue for {region}, from the export marked final. Cancelled orders do not count.",
        f"Going by the final {quarter} export and the price list, what are the shipped orders in {region} worth?",
        f"Total up {region}'s shipped orders for {quarter} at list price. The index shows which export is final.",
    )
    return Job(_ask(random, questions, AMOUNT), files, _money(total))


def unpaid(random: Random) -> Job:
    """Invoices of two years, paid in parts, and some payments bounced."""
    year = random.randint(2021, 2025)
    accounts = _codes(random, "AC", 5)
    numbers = _codes(random, "INV", 36)
    invoices = [(number, random.choice(accounts), random.randrange(10000, 400000)) for number in numbers]
    payments = [
        (number, random.randrange(cents // 5, cents // 2), random.choice(("cleared", "cleared", "bounced")))
        for number, _, cents in invoices
        for _ in range(random.randint(0, 2))
    ]
    random.shuffle(payments)
    owed: Counter[str] = Counter()
    for number, account, cents in invoices[:18]:
        owed[account] += cents - sum(paid for to, paid, status in payments if (to, status) == (number, "cleared"))
    leader = _clear_leader(owed)
    if leader is None:
        return unpaid(random)
    files = {
        f"invoices_{of}.csv": _csv("invoice,account,amount", ((n, account, _money(c)) for n, account, c in rows))
        for of, rows in ((year, invoices[:18]), (year + random.choice((-1, 1)), invoices[18:]))
    }
    files["payments.csv"] = _csv("invoice,paid,status", ((n, _money(cents), status) for n, cents, status in payments))
    questions = (
        f"Which account still owes the most on its {year} invoices? Only cleared payments count.",
        f"Match the cleared payments to the invoices of {year} and find the account with the largest open balance.",
        f"For {year} invoices, which account has the highest unpaid total? Treat bounced payments as never made.",
        f"We want to chase the biggest debt from {year}. After cleared payments, which account is that?",
    )
    return Job(_ask(random, questions, CODE), files, leader)


def reorder(random: Random) -> Job:
    """Stock counts of two warehouses on several days, against minimum levels."""
    warehouse, other = _codes(random, "WH", 2)
    items = _codes(random, "SKU", 16)
    minimum = {item: random.randrange(20, 80, 5) for item in items}
    first, second, third = (_day(2024, offset) for offset in sorted(random.sample(range(360), 3)))
    counts = {
        (place, day): [(item, random.randint(10, 100), random.randint(0, 10)) for item in random.sample(items, 16)]
        for place, day in ((warehouse, first), (warehouse, second), (other, third))
    }
    short = sum(max(0, minimum[item] - (held - reserved)) for item, held, reserved in counts[warehouse, second])
    files = {f"stock_{place}_{day}.csv": _csv("sku,on_hand,reserved", rows) for (place, day), rows in counts.items()}
    files["minimum_levels.json"] = json.dumps(minimum, indent=1) + "\n"
    questions = (
        f"How many units must {warehouse} order in all to bring each item's unreserved stock up to its minimum level? "
        "Use its latest count.",
        f"Take the most recent stock count of {warehouse}. Reserved units are not available. "
        "By how many units in total do the items that are below their minimum fall short?",
        f"Work out the restock for {warehouse} from its newest count: the total units needed so that on hand minus "
        "reserved reaches the minimum for every SKU.",
    )
    return Job(_ask(random, questions, COUNT), files, str(short))


def expenses(random: Random) -> Job:
    """Claims in several currencies, some entered twice, with each month's exchange rates."""
    month, other = (month_name[number] for number in random.sample(range(1, 13), 2))
    centres = _codes(random, "CC", 3)
    rates = {
        name: {"EUR": 100, "GBP": random.randint(110, 122), "USD": random.randint(85, 98)}
        for name in sorted((month, other))
    }
    files, claims = {}, {}
    for name in rates:
        lots = [(centre, status) for centre in centres for status in ["approved"] * random.randint(3, 6) + ["rejected"]]
        claims[name] = [
            (claim, centre, random.randint(12, 900), random.choice(("EUR", "GBP", "USD")), status)
            for claim, (centre, status) in zip(_codes(random, "CL", len(lots)), lots, strict=True)
        ]
        rows = claims[name] + [next(claim for claim in claims[name] if claim[1] == centre) for centre in centres]
        random.shuffle(rows)
        files[f"claims_{name.lower()}.csv"] = _csv("claim,cost_centre,amount,currency,status", rows)
    files["euro_rates.csv"] = _csv(
        "month,currency,euros_per_unit",
        ((name, currency, _money(rate)) for name in rates for currency, rate in rates[name].items()),
    )
    centre = random.choice(centres)
    total = sum(
        amount * rates[month][currency]
        for _, of, amount, currency, status in claims[month]
        if (of, status) == (centre, "approved")
    )
    questions = (
        f"What do {centre}'s approved claims for {month} come to in euros, at that month's rates? "
        "Count a claim that was entered twice only once.",
        f"Convert the approved {month} expenses of cost centre {centre} to euros at the {month} rates and add them up. "
        "Watch out for duplicate rows.",
        f"How many euros do we reimburse {centre} for {month}? Use that month's rates, and skip rejected claims and "
        "repeats of a claim.",
    )
    return Job(_ask(random, questions, AMOUNT), files, _money(total))


def late_deliveries(random: Random) -> Job:
    """Shipments against the delivery times that one of two contracts promises."""
    year = random.randint(2021, 2025)
    carriers = _codes(random, "CR", 2)
    promised = {"express": random.randint(1, 3), "standard": random.randint(4, 7)}
    lapsed = {service: days + random.randint(1, 2) for service, days in promised.items()}
    files = {}
    for name, of, terms in zip(random.sample("ab", 2), (year, year - 1), (promised, lapsed), strict=True):
        lines = [f"{service.capitalize()} service: at most {days} days." for service, days in terms.items()]
        heading = f"Delivery terms for {of}, in calendar days from sending to delivery."
        files[f"terms_{name}.txt"] = "\n".join([heading, *lines, ""])
    rows, late = [], 0
    for shipment in _codes(random, "SH", 40):
        carrier, service = random.choice(carriers), random.choice(list(promised))
        sent, took = random.randrange(340), max(1, promised[service] + random.randint(-2, 3))
        late += carrier == carriers[0] and took > promised[service]
        rows.append((shipment, carrier, service, _day(year, sent), _day(year, sent + took)))
    files["shipments.csv"] = _csv("shipment,carrier,service,sent,delivered", rows)
    questions = (
        f"How many of carrier {carriers[0]}'s shipments arrived late under the {year} terms?",
        f"Check {carriers[0]} against the delivery terms for {year}: how many shipments took longer than allowed?",
        f"Count the deliveries by {carriers[0]} that missed the time promised for their service in {year}.",
    )
    return Job(_ask(random, questions, COUNT), files, str(late))


def errors(random: Random) -> Job:
    """Logs named by host, and a list of which host runs which service."""
    hosts = _codes(random, "host", 3)
    services = random.sample(("billing", "checkout", "search", "storage"), 3)
    codes = _codes(random, "E", 4)
    day = _day(2024, random.randrange(360))
    logs = {
        host: [
            (f"{day} {minute // 60:02}:{minute % 60:02}", random.choice(("ERROR", "WARN")), random.choice(codes))
            for minute in sorted(random.sample(range(1440), 36))
        ]
        for host in hosts
    }
    leader = _clear_leader(Counter(code for _, level, code in logs[hosts[0]] if level == "ERROR"))
    if leader is None:
        return errors(random)
    files = {f"{host}.log": "".join(f"{t} {level} code={c}\n" for t, level, c in rows) for host, rows in logs.items()}
    files["services.json"] = json.dumps(dict(sorted(zip(services, hosts, strict=True))), indent=1) + "\n"
    questions = (
        f"Which code appears most often at level ERROR in the log of the {services[0]} service?",
        f"Find the host that runs {services[0]} and tell me its most frequent error code. Ignore warnings.",
        f"The {services[0]} service keeps failing. Counting ERROR lines only, which code leads in its log?",
    )
    return Job(_ask(random, questions, CODE), files, leader)


KINDS: dict[str, Callable[[Random], Job]] = {
    kind.__name__: kind for kind in (revenue, unpaid, reorder, expenses, late_deliveries, errors)
}


def _ask(random: Random, questions: Sequence[str], forms: Sequence[str]) -> str:
    opening = random.choice(("", "", "The files are attached. ", "Please look at the attached files. "))
    return f"{opening}{random.choice(questions)} {random.choice(forms)}"


def _clear_leader(totals: Counter[str]) -> str | None:
    ranked = totals.most_common(2)
    return ranked[0][0] if len(ranked) == 2 and ranked[0][1] > ranked[1][1] else None


def _codes(random: Random, prefix: str, count: int) -> list[str]:
    return [f"{prefix}{number}" for number in random.sample(range(100, 1000), count)]


def _day(year: int, offset: int) -> str:
    return (date(year, 1, 1) + timedelta(offset)).isoformat()


def _money(cents: int) -> str:
    return f"{cents // 100}.{cents % 100:02}"


def _csv(header: str, rows: Iterable[Sequence[object]]) -> str:
    return "\n".join([header, *(",".join(map(str, row)) for row in rows), ""])
