PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/python scripts/loopback_only.py $(BIN)/pytest -n 2 --dist worksteal

.PHONY: quickstart test test-long test-gpu lint install

quickstart: install
	$(BIN)/tunefleet run configs/quickstart.yaml

test: install
	$(PYTEST)

test-long: install
	$(PYTEST) --long -m 'long and not hub'
	$(BIN)/pytest --long -m hub tests/trainables/backbones

test-gpu: install
	TEST_GPUS=0 $(PYTEST) tests/gpu

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
