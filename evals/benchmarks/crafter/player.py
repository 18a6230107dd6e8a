"""One episode of Crafter, played in whole actions such as "collect wood". Code does the walking."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from langchain_core.tools import ToolException

from evomagentic.evals.benchmarks.data_files import require

Cell = tuple[int, int]
Pose = tuple[Cell, Cell]
"""Where the player stands, and the direction that it faces."""

_MOVES = {(-1, 0): "move_left", (1, 0): "move_right", (0, -1): "move_up", (0, 1): "move_down"}
_CREATURES = ("player", "cow", "zombie", "skeleton", "arrow", "plant")
"""In the game's map, their numbers follow those of the materials."""
_SIGHT = 4, 3
_STEPS_AN_ACTION = 150
_VITALS = ("health", "food", "drink", "energy")


class Player:
    """Plays one episode, knowing only the cells that it has seen. An action that fails raises a `ToolException`."""

    def __init__(self, seed: int) -> None:
        crafter = require("crafter", "Crafter", "crafter")
        self._rules, self._game = crafter.constants, crafter.Env(seed=seed)
        self._names = [None, *self._rules.materials, *_CREATURES]
        self._seen: dict[Cell, str] = {}
        self._facing, self._over = (0, 1), False
        self._game.reset()
        self._press("noop")

    def look(self) -> str:
        held = [f"{count} {name}" for name, count in self._inventory.items() if count and name not in _VITALS]
        near = sorted({self._seen[cell] for cell in self._screen()} - {"player", "arrow", *self._rules.walkable})
        vitals = ", ".join(f"{name} {self._inventory[name]}" for name in _VITALS)
        ending = " The game is over." * self._over
        return f"You have: {', '.join(held) or 'nothing'}. In sight: {', '.join(near) or 'nothing'}. {vitals}.{ending}"

    def achieve(self, achievement: str, times: int = 1) -> str:
        """Do what earns an achievement, and describe the world afterwards."""
        if self._over:
            raise ToolException("The game is over.")
        verb, _, thing = achievement.partition("_")
        step, wanted = self._step_for(verb, thing), self.achievements[achievement] + times
        for _ in range(_STEPS_AN_ACTION):
            self._press(step())
            if self.achievements[achievement] >= wanted:
                return f"Done. {self.look()}"
            if self._over:
                break
        raise ToolException(f"That did not succeed in time. {self.look()}")

    def _step_for(self, verb: str, thing: str) -> Callable[[], str]:
        """A function that gives an action's next key press. Raises if the action's prerequisites are missing."""
        if verb == "collect":
            source = next(name for name, rule in self._rules.collect.items() if thing in rule["receive"])
            self._need(self._rules.collect[source]["require"])
            return lambda: self._towards(lambda pose: self._ahead(pose) == source, "do")
        if verb == "place":
            rule = self._rules.place[thing]
            self._need(rule["uses"])
            beside = ["table"] if thing == "furnace" and "table" in self._seen.values() else []  # Iron needs both.
            return lambda: self._towards(
                lambda pose: self._ahead(pose) in rule["where"] and self._is_beside(pose, beside), f"place_{thing}"
            )
        if verb == "make":
            rule = self._rules.make[thing]
            self._need(rule["uses"], rule["nearby"])
            return lambda: self._towards(lambda pose: self._is_beside(pose, rule["nearby"]), f"make_{thing}")
        if verb == "wake":
            return lambda: "sleep"
        if thing == "plant" and thing not in self._seen.values():
            raise ToolException("That needs a plant in the ground.")
        return lambda: self._towards(lambda pose: self._ahead(pose) == thing, "do")

    def _need(self, items: Mapping[str, int], placed: Iterable[str] = ()) -> None:
        lacking = [f"{count} {name}" for name, count in items.items() if self._inventory[name] < count]
        lacking += [f"a {name} on the ground" for name in placed if name not in self._seen.values()]
        if lacking:
            raise ToolException(f"That needs {' and '.join(lacking)}. {self.look()}")

    def _towards(self, is_goal: Callable[[Pose], bool], then: str) -> str:
        """The next key: `then` if the player is at a goal, else a step towards one, else towards unseen cells."""
        if is_goal((self._cell, self._facing)):
            return then
        direction = self._first_move(is_goal) or self._first_move(self._faces_the_unknown)
        if direction is None:
            return "noop"
        in_the_way = direction == self._facing and self._ahead((self._cell, direction)) not in self._rules.walkable
        return "do" if in_the_way else _MOVES[direction]

    def _first_move(self, is_goal: Callable[[Pose], bool]) -> Cell | None:
        """Breadth-first search. A move into an obstacle only turns the player, who may then dig it away."""
        diggable = {
            name
            for name, rule in self._rules.collect.items()
            if rule["leaves"] != name and all(self._inventory[tool] for tool in rule["require"])
        }
        start = (self._cell, self._facing)
        first: dict[Pose, Cell | None] = {start: None}
        queue = deque([start])
        while queue:
            cell, facing = pose = queue.popleft()
            if is_goal(pose):
                return first[pose]
            for move in _MOVES:
                there = self._ahead((cell, move))
                enters = there in self._rules.walkable or (there in diggable and move == facing)
                after = (_plus(cell, move) if enters else cell, move)
                if there not in (None, "lava") and after not in first:
                    first[after] = first[pose] or move
                    queue.append(after)
        return None

    def _faces_the_unknown(self, pose: Pose) -> bool:
        x, y = _plus(*pose)
        return (x, y) not in self._seen and 0 <= x < self._size[0] and 0 <= y < self._size[1]

    def _ahead(self, pose: Pose) -> str | None:
        return self._seen.get(_plus(*pose))

    def _is_beside(self, pose: Pose, things: Iterable[str]) -> bool:
        around = {self._seen.get(_plus(pose[0], (x, y))) for x in (-1, 0, 1) for y in (-1, 0, 1)}
        return around.issuperset(things)

    def _screen(self) -> list[Cell]:
        axes = zip(self._cell, _SIGHT, self._size, strict=True)
        columns, rows = (range(max(at - far, 0), min(at + far + 1, size)) for at, far, size in axes)
        return [(x, y) for x in columns for y in rows]

    def _press(self, key: str) -> None:
        _, _, self._over, info = self._game.step(self._rules.actions.index(key))
        self._facing = next((move for move, name in _MOVES.items() if name == key), self._facing)
        self._cell: Cell = (int(info["player_pos"][0]), int(info["player_pos"][1]))
        self._size: Cell = info["semantic"].shape
        self._inventory: dict[str, int] = info["inventory"]
        self.achievements: dict[str, int] = info["achievements"]
        self._seen |= {cell: self._names[info["semantic"][cell]] for cell in self._screen()}


def _plus(cell: Cell, move: Cell) -> Cell:
    return cell[0] + move[0], cell[1] + move[1]
