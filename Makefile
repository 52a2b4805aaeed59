PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-all lint

demo: .venv/demo
	$(BIN)/rankone ladder --sizes 600 --budget 2
	$(BIN)/rankone bench

test: .venv/test
	$(BIN)/pytest -n auto

test-slow: .venv/test .venv/test-all
	$(BIN)/pytest -n auto -m slow

# The larger install comes first, so that no quick test is skipped.
test-all: .venv/test-all test test-slow

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/test .venv/test-all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$(@F)]"
	touch $@
