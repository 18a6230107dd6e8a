PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test lint studio lock

demo: install  ## Watch the team work, on the local model
	$(BIN)/evomagentic demo

install: .venv/.local  ## The command, with the local model

test: .venv/.dev .venv/.models  ## Every test. No chat model is downloaded, and no key is needed
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/.dev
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

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.local: pyproject.toml requirements.lock | $(BIN)/pip
	@echo "Installing. The first time, llama.cpp is compiled for this machine, which takes some minutes."
	$(BIN)/pip install -q -c requirements.lock -e ".[local]"
	@touch $@

# torch goes first, with the CUDA libraries if its build needs them.
.venv/.dev: .venv/.local
	$(BIN)/pip install -q -c requirements.lock torch
	grep -vE '^(nvidia-|cuda-|triton)' requirements.lock > .venv/requirements.txt
	$(BIN)/pip install -q --no-deps -r .venv/requirements.txt
	@touch $@

# Fetched here, so that the tests themselves talk to loopback only.
.venv/.models: | .venv/.dev
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python -c 'from evomagentic import Settings; \
		from evomagentic.backends.embeddings import SentenceEmbedder, with_sentence_transformers; \
		SentenceEmbedder(Settings().embeddings).embed([""]); with_sentence_transformers(Settings().embeddings); \
		from evomagentic.backends.speech import transcribe; transcribe(b"\0\177" * 800, "openai/whisper-tiny")'
	@touch $@
