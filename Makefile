# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test sweeps lint wheel bench clean

demo: $(VENV)/.examples
	$(BIN)/python examples/digits.py

# Tests start hundreds of processes, which under PYTHONDONTWRITEBYTECODE would each compile the source.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q api base ir lowering runtime tracing transforms
	$(BIN)/python -m pytest -q -n auto

sweeps: $(VENV)/.test
	$(BIN)/python -m pytest -q -n auto --sweeps

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PYTHON=$(abspath $(BIN))/python .ci/types

wheel:
	PYTHON=$(PYTHON) .ci/wheel

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/run.py --tools gradfuse,jax,torch

clean:
	rm -rf $(VENV) build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# A marker for each installed extra.
$(VENV)/.%: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
