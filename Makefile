PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# The tests' models are too small for threads, so each core takes tests of its own.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all test-install lint format docs

demo: $(READY)
	$(BIN)/shiftkit run demo

test: $(READY)
	$(PYTEST)

test-all: $(READY) test-install
	$(PYTEST) -m ""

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
