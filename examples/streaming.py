"""Show the team's steps as they happen, under asyncio."""

import asyncio

from evomagentic import build_graph


async def main() -> None:
    graph = build_graph()
    task = {"messages": [("user", "A shelf holds 6 rows of 7 jars. How many jars is that?")]}
    async for mode, chunk in graph.astream(task, stream_mode=["custom", "updates"]):
        if mode == "custom" and chunk["kind"] in ("plan", "turn", "verdict"):
            print(f"[{chunk['kind']}] {chunk['role']}: {chunk['text']}")
        elif mode == "updates" and "finish" in chunk:
            print("Answer:", chunk["finish"]["result"].answer)


asyncio.run(main())
