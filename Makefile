PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint kafka faults benchmarks

demo: .venv/installed
	$(BIN)/hitherto demo

test: lint
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

kafka: .venv/installed
	$(BIN)/python -m stream_app.kafka.local_broker

faults: .venv/installed-dev
	$(BIN)/python -m tests.kafka.fault_run

benchmarks: .venv/installed-dev
	$(BIN)/pip install --quiet -c constraints.txt -r benchmarks/requirements.txt
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
