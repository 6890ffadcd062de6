# Each target installs what it needs into a virtual environment of its own making.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
TORCH ?= torch==2.13.0
KERNEL := $(wildcard anybatch/_kernel/*.c anybatch/_kernel/*.h)

ifdef CI
export ANYBATCH_REQUIRE_KERNEL = 1
endif

.PHONY: demo test lint bench differential sanitize docs oldest clean

demo: $(VENV)/.demo
	$(BIN)/python docs/examples/demo.py

test: lint
	$(BIN)/python -m pytest
	ANYBATCH_NO_KERNEL=1 $(BIN)/python -m pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

# Options go in ARGS, as in ARGS="--seed 7 --count 1". `--help` lists them.
differential: $(VENV)/.dev
	$(BIN)/python -m differential $(ARGS)

sanitize: $(VENV)/.dev
	bash .ci/sanitize $(BIN)/python

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

oldest:
	bash .ci/oldest

clean:
	rm -rf $(VENV) build site anybatch/_kernel/*.so

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade "pip>=25.1"
	$(PIP) $(TORCH) $(TORCH_FLAGS)
	touch $@

$(VENV)/.demo: $(VENV)/.torch pyproject.toml setup.py $(KERNEL)
	$(PIP) --group demo --editable ".[torch,jax]"
	touch $@

$(VENV)/.dev: $(VENV)/.torch pyproject.toml setup.py $(KERNEL)
	$(PIP) --group dev --editable ".[torch,jax,monai,torchio,transformers,ray,progress]"
	touch $@
