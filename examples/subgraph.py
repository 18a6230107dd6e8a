"""The team as one node of your own graph, with follow-up turns on a thread."""

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from evomagentic import Result, build_graph


class State(MessagesState):
    result: Result


def report(state: State) -> None:
    print(state["result"].status, state["messages"][-1].content)


builder = StateGraph(State)
builder.add_node("team", build_graph())
builder.add_node("report", report)
builder.add_edge(START, "team")
builder.add_edge("team", "report")
app = builder.compile(checkpointer=InMemorySaver())

thread = {"configurable": {"thread_id": "customer-7"}}
app.invoke({"messages": [("user", "A shelf holds 6 rows of 7 jars. How many jars is that?")]}, thread)
app.invoke({"messages": [("user", "And how many on two such shelves?")]}, thread)
