PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install -q --no-compile -c requirements.lock

.PHONY: demo install test test-slow lint studio lock small-model

demo: $(BIN)/pip  ## Watch the manager, read-ahead and a skill, on the small local model
	@$(MAKE) --no-print-directory -j2 install small-model
	$(BIN)/evomagentic demo

install: .venv/.local  ## The command, with the engine for local models

test: .venv/.dev .venv/.models  ## It compiles nothing. The local engine's tests run too, once `make install` has been run
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

test-slow: .venv/.dev .venv/.models
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: .venv/.dev .venv/.local
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

studio: .venv/.dev  ## Serve the graph to LangGraph Studio
	$(BIN)/langgraph dev

lock: $(BIN)/pip  ## Pin the dependencies again, after a change to pyproject.toml
	$(BIN)/pip install -q uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

small-model: .venv/.base
	@$(BIN)/python -c 'from evomagentic.backends.models.local.weights import SMALL, fetch; fetch(SMALL)'

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml requirements.lock | $(BIN)/pip
	$(PIP) -e . gguf
	@touch $@

# Built apart from the install, so that the rest can be fetched meanwhile.
.venv/.engine: requirements.lock | $(BIN)/pip
	@echo "Compiling llama.cpp for this machine, which takes a few minutes."
	rm -rf .venv/wheels
	$(BIN)/pip wheel -q --no-deps -c requirements.lock -w .venv/wheels llama-cpp-python \
		--config-settings "cmake.define.CMAKE_PROJECT_INCLUDE=$(CURDIR)/backends/models/local/library_only.cmake"
	@touch $@

.venv/.local: .venv/.engine .venv/.base
	$(PIP) --find-links .venv/wheels --only-binary llama-cpp-python llama-cpp-python
	@touch $@

# torch goes first, with the CUDA libraries if its build needs them.
.venv/.dev: .venv/.base
	$(PIP) torch
	grep -vE '^(nvidia-|cuda-|triton|llama-cpp-python)' requirements.lock > .venv/requirements.txt
	$(PIP) --no-deps -r .venv/requirements.txt
	@touch $@

# Fetched here, so that the tests themselves talk to loopback only.
.venv/.models: | .venv/.dev
	@HF_HUB_DISABLE_TELEMETRY=1 TRANSFORMERS_VERBOSITY=error $(BIN)/python -c 'from evomagentic import Settings; \
		from evomagentic.backends.embeddings import SentenceEmbedder, with_sentence_transformers; \
		SentenceEmbedder(Settings().embeddings).embed([""]); with_sentence_transformers(Settings().embeddings); \
		with_sentence_transformers("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"); \
		from evomagentic.backends.speech import transcribe; transcribe(b"\0\177" * 800, "openai/whisper-tiny")'
	@touch $@
