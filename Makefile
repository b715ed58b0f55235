PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-bounds lint bench quality scenarios tune soak fuzz

run: .venv/.has-main
	$(BIN)/stream-sgd run pipelines/bankloan.yaml

test: .venv/.has-dev
	$(BIN)/pytest -n auto --dist loadgroup

# Compiled code checks no bounds. This runs the tests that reach most of it, with the checks on.
test-bounds: .venv/.has-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n auto tests/test_invariant.py tests/model tests/data \
		tests/read/test_records.py tests/read/test_formats.py tests/read/test_dumps.py \
		tests/pipeline/test_training.py tests/checkpoint

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY picks benchmarks by name, as in `make bench ONLY="dense clicks"`.
bench: .venv/.has-bench
	$(BIN)/python -m benchmarks.speed $(ONLY)
	$(BIN)/python -m benchmarks.service $(ONLY)

# STREAMS is a folder of CSV files with a column `target`, to use beside those that packages ship.
STREAMS ?= $(wildcard $(STREAM_SGD_TEST_DATA:%=%/streams))
quality: .venv/.has-bench
	$(BIN)/python -m benchmarks.losses.steady $(STREAMS)
	$(BIN)/python -m benchmarks.losses.live $(STREAMS)

scenarios: .venv/.has-bench
	$(BIN)/python -m benchmarks.losses.scenarios $(STREAMS)

tune: .venv/.has-bench
	$(BIN)/python -m benchmarks.losses.tune $(STREAMS)

soak: .venv/.has-main
	$(BIN)/python -m benchmarks.soak

# SECONDS is the time for each parser.
fuzz: .venv/.has-fuzz
	$(BIN)/python -m benchmarks.fuzz $(SECONDS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-main: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
