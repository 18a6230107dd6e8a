"""A chat model that runs on this machine, through llama.cpp.

`chat.py` is the LangChain model. It gets its file from `weights.py` and its reply from `engine.py`.
"""
