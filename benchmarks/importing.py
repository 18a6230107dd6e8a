"""Import recorded conversations: print the forecast, or time the import of many copies of them.

python benchmarks/importing.py FOLDER [--messages-only]
python benchmarks/importing.py FOLDER 10000

FOLDER has `history.jsonl.gz`, and `tools.json` with `read_only` beside each tool. With `--messages-only`, the forecast
leaves the tools' definitions out of each prompt's tokens, as `eval conversations` does. On the retail conversations,
that accounts for two points of the tokens by which the forecast is too high. One other way to split the history, by
customer, was compared with the test parts and was further off.
"""

import gzip
import itertools
import json
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

from evomagentic import Settings, import_traces
from evomagentic.learning import forecast
from evomagentic.learning.savings import work_of


def copy_of(line: str, number: int) -> str:
    """Another customer's conversation, with other long numbers in it, so that few of its texts are stored already."""
    conversation = {**json.loads(line), "subject": f"customer-{number}", "id": number}
    for message in (message for message in conversation["messages"] if message["role"] != "system"):
        text = json.dumps(message, ensure_ascii=False)
        message |= json.loads(re.sub(r"(?<![\\\d.])[1-9]\d{3,}", lambda found: str(int(found[0]) + number), text))
    return json.dumps(conversation) + "\n"


def megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main(folder: Path, count: int | None) -> None:
    tools = json.loads((folder / "tools.json").read_text())
    reads = [tool["function"]["name"] for tool in tools if tool["read_only"]]
    with tempfile.TemporaryDirectory() as scratch, gzip.open(source := folder / "history.jsonl.gz", "rt") as lines:
        if count:
            with (source := Path(scratch, "copies.jsonl")).open("w") as copies:
                copies.writelines(map(copy_of, itertools.cycle(lines), range(count)))
        wall, cpu = time.perf_counter(), time.process_time()
        settings, stages = Settings(home=Path(scratch, "home"), read_only=reads), set()

        def show(stage: str, done: int, total: int | None) -> None:
            if stage not in stages or (stage == "Storing" and done % 5000 == 1):
                print(f"{stage} {done:,}: {time.process_time() - cpu:.0f} s of CPU, {megabytes():,.0f} MB", flush=True)
            stages.add(stage)

        report = import_traces(source, tools=tools, settings=settings, progress=show)
        took = f"{time.perf_counter() - wall:.0f} s ({time.process_time() - cpu:.0f} s of CPU)"
    print(report, f"{report.traces:,} traces: {took}, at most {megabytes():,.0f} MB", sep="\n\n")


if __name__ == "__main__":
    if "--messages-only" in sys.argv:
        forecast.work_of = lambda trace: work_of(trace.model_copy(update={"tools": ()}))
    main(Path(sys.argv[1]), next((int(word) for word in sys.argv[2:] if word.isdigit()), None))
