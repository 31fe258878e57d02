PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
FAULT_TESTS := tests/kafka/live/test_faults.py

.PHONY: demo check test bounds lint kafka faults benchmarks

demo: .venv/installed
	$(BIN)/hitherto demo

# Everything that needs no broker.
check: lint
	$(BIN)/pytest --quiet --numprocesses auto --dist worksteal --ignore tests/kafka

test: check bounds
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/kafka --ignore $(FAULT_TESTS)
	$(BIN)/pytest $(FAULT_TESTS)

# The engine's tests with every array index checked. Checked kernels are cached under names of their own.
bounds: .venv/installed-dev
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest tests/stream_app/engine/bounds_are_checked.py tests/stream_app/engine/test_*.py

lint: .venv/installed-dev | hitherto/training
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

# Python finds `training` under `hitherto` through the install; mypy and editors need this link.
hitherto/training:
	ln -s ../training $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
