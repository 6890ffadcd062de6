# Each target installs what it needs into a virtual environment of its own making.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
TORCH ?= torch==2.13.0
TORCHVISION ?= torchvision==0.28.0
KERNEL := $(wildcard anybatch/_kernel/*.c anybatch/_kernel/*.h)

# A file's tests stay in one process, in their order, so that a fixture such as Ray starts once.
PYTEST := $(BIN)/python -m pytest -q --numprocesses=auto --dist=loadfile
# tests/kernel runs both twins by itself, the sampler calls neither, and the presets and the
# command reach them only through the core.
REACH_THE_KERNEL := tests/integrations/test_inputs.py $(filter-out \
	tests/kernel/% tests/integrations/% %/test_command.py tests/sampling/%, \
	$(wildcard tests/test_*.py tests/*/test_*.py))

ifdef CI
export ANYBATCH_REQUIRE_KERNEL = 1
endif
# uv compiles no module, since most are never imported. The others are to be compiled just once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test with-kernel without-kernel lint bench bench-gpu soak installs sanitize docs oldest portable versions clean

demo: $(VENV)/.demo
	$(BIN)/python docs/examples/demo.py

check: lint
	$(PYTEST) --ignore=tests/integrations -m "not spawns"

test: lint with-kernel without-kernel

with-kernel: $(VENV)/.dev
	$(PYTEST)

without-kernel: $(VENV)/.dev
	ANYBATCH_NO_KERNEL=1 $(PYTEST) $(REACH_THE_KERNEL) -m "not spawns"

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARGS picks workloads, as in ARGS="tokens records". ARGS=more measures what the manual leaves out.
bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: $(VENV)/.dev
	$(BIN)/python -m benchmarks gpu

soak: $(VENV)/.dev
	$(BIN)/python -m tests.workers.soak

installs: $(VENV)/.dev
	ANYBATCH_ALL_INSTALLS=1 $(BIN)/python -m pytest -q tests/integrations/test_install.py

sanitize: $(VENV)/.dev
	bash .ci/sanitize $(BIN)/python

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

oldest: $(BIN)/uv
	bash .ci/oldest $(BIN)/uv

# ARGS picks some of the checks, as in ARGS="aarch64 windows".
portable:
	bash .ci/portable $(ARGS)

# Gigabytes of downloads. To run a part: ARGS="--extra monai --end oldest".
versions: $(BIN)/uv
	$(BIN)/python .ci/versions.py $(ARGS)

clean:
	rm -rf $(VENV) build site anybatch/_kernel/*.so

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet uv

# uv installs far faster than pip. But pip fetches torch, so that its settings choose the build.
$(VENV)/wheels/.torch: | $(BIN)/uv
	$(BIN)/python -m pip download --quiet --no-deps --dest $(@D) $(TORCH) $(TORCH_FLAGS)
	touch $@

# Unless told to, uv doesn't build the kernel again when its source has changed.
PROJECT := $(VENV)/wheels/torch-*.whl --reinstall-package anybatch --editable

$(VENV)/.demo: $(VENV)/wheels/.torch pyproject.toml setup.py $(KERNEL)
	$(INSTALL) --group demo $(PROJECT) ".[torch,jax]"
	touch $@

# torchvision gets a folder of its own: tests/integrations/test_detection.py says why.
$(VENV)/.dev: $(VENV)/wheels/.torch pyproject.toml setup.py $(KERNEL)
	$(INSTALL) --group dev $(PROJECT) ".[torch,jax,monai,torchio,transformers,ray,progress]"
	$(INSTALL) --no-deps --target $(VENV)/apart $(TORCHVISION)
	touch $@
