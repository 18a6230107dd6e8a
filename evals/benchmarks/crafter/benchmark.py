"""Crafter's episodes as tasks. Each is a new world with one achievement for its goal.

There is a tool for each achievement, which says what it needs only when it fails. Code does the walking, so the score
cannot be compared with agents that play from pixels.
"""

import threading
from collections.abc import Sequence
from random import Random

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from evomagentic.backends.sandbox.protocol import Sandbox
from evomagentic.core.errors import InputError
from evomagentic.core.task import Task
from evomagentic.evals.benchmarks.crafter.player import Player
from evomagentic.evals.benchmarks.data_files import require
from evomagentic.evals.benchmarks.protocol import Benchmark, Environment, Example, Grade

GOALS = """collect_wood place_table make_wood_pickaxe make_wood_sword collect_drink collect_sapling place_plant eat_cow
wake_up collect_stone place_stone collect_coal make_stone_pickaxe make_stone_sword place_furnace defeat_zombie
defeat_skeleton eat_plant collect_iron make_iron_pickaxe make_iron_sword collect_diamond""".split()  # noqa: SIM905
"""The achievements, each listed after its prerequisites."""

_ROUNDS = 3


class Crafter(Benchmark):
    """Episodes cycle through the goals. `crafter:make_wood_pickaxe` has that goal in every episode."""

    name = "crafter"
    has_subsets = True
    generated = True

    def load(self, wanted: int | None) -> list[Example]:
        require("crafter", "Crafter", "crafter")
        if self.subset not in ("", *GOALS):
            raise InputError(f"crafter has no achievement {self.subset}. Choose from: {', '.join(GOALS)}.")
        goals, random = [self.subset] if self.subset else GOALS, Random(self.seed)
        examples = []
        for number in range(_ROUNDS * len(goals) if wanted is None else wanted):
            goal, world = goals[number % len(goals)], random.getrandbits(31)
            text = f"Play Crafter with your tools, one call at a time, until you {goal.replace('_', ' ')}."
            examples.append(Example(self.name, f"{goal}-{world}", text, goal, goal, {"world": world}))
        return examples

    def environment(self) -> "CrafterEnvironment":
        return CrafterEnvironment()

    def grade(self, example: Example, answer: str, task: Task, sandbox: Sandbox) -> Grade:
        return Grade.ungraded("An episode is graded by its achievements, and this run had no game.")


class CrafterEnvironment(Environment):
    """Has a tool for each achievement. A tool reveals its prerequisites only by failing."""

    def __init__(self) -> None:
        self._turn = threading.Lock()

    def tools(self) -> Sequence[BaseTool]:
        return [self._tool(name) for name in sorted(GOALS)]

    def _tool(self, achievement: str) -> BaseTool:
        def several(count: int = 1) -> str:
            if not 1 <= count <= 9:
                raise ToolException("The count is from 1 to 9.")
            with self._turn:
                return self._player.achieve(achievement, count)

        def once() -> str:
            return several()

        description = "Sleep." if achievement == "wake_up" else f"{achievement.replace('_', ' ').capitalize()}."
        function = several if achievement in ("collect_wood", "collect_stone", "collect_drink") else once
        return StructuredTool.from_function(function, name=achievement, description=description, handle_tool_error=True)

    def reset(self, example: Example) -> None:
        self._player = Player(example.details["world"])

    def grade(self, example: Example, done: bool) -> Grade:
        """An episode is right if it unlocked its goal, however the run ended."""
        unlocked = {name: count > 0 for name, count in self._player.achievements.items()}
        return Grade(unlocked[example.expected], float(unlocked[example.expected]), achievements=unlocked)
