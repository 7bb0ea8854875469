PYTHON ?= python3
VENV ?= .venv
# Which torch to install, such as torch==2.13.0. Any from 2.11 on works.
TORCH ?= torch
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: quickstart test test-slow test-cuda lint format

quickstart: $(VENV)/installed
	$(BIN)/rltrack tune studies/quickstart.yaml
	@echo "To use these commands, first run: source $(BIN)/activate"

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/installed-dev
	$(PYTEST) -m slow

test-cuda: $(VENV)/installed-dev
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(PYTEST) -m cuda

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("rltrack needs Python 3.11 or newer: set PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install "$(TORCH)" --editable .
	@touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install "$(TORCH)" --editable ".[dev]"
	@touch $@ $(VENV)/installed
