"""The embedded model, on llama.cpp."""
