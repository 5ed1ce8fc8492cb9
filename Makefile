PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-all test-install lint format docs

demo: $(READY)
	$(BIN)/shiftkit run demo

test: $(READY)
	$(BIN)/pytest

test-all: $(READY) test-install
	$(BIN)/pytest -m ""

test-install: $(READY)
	bash .ci/check-install

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(READY)
	$(BIN)/shiftkit parts --markdown > docs/parts.md

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
