"""The search tool that needs no key."""

import warnings

from langchain_core.tools import BaseTool


def keyless_search() -> BaseTool:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*langchain-community.*", category=DeprecationWarning)
        from langchain_community.tools import DuckDuckGoSearchResults
    return DuckDuckGoSearchResults(num_results=8, results_separator="\n")
