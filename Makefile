PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench quality soak

run: .venv/.has-main
	$(BIN)/stream-sgd run pipelines/bankloan.yaml

test: .venv/.has-dev
	$(BIN)/pytest -n auto --dist loadgroup

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY picks benchmarks by name, as in `make bench ONLY="dense clicks"`.
bench: .venv/.has-bench
	$(BIN)/python -m benchmarks.speed $(ONLY)
	$(BIN)/python -m benchmarks.service $(ONLY)

# STREAMS is a folder of CSV files with a column `target`. By default: those that packages ship.
quality: .venv/.has-bench
	$(BIN)/python -m benchmarks.quality $(STREAMS)

soak: .venv/.has-main
	$(BIN)/python -m benchmarks.soak

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-main: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
