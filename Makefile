PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint

demo: .venv/demo
	$(BIN)/rankone ladder --sizes 600 --budget 2
	$(BIN)/rankone bench

test: .venv/test
	$(BIN)/pytest -n auto

test-all: .venv/test .venv/test-all
	$(BIN)/pytest -n auto -m ""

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
