# Each target does its own set-up. Any Python 3 will do: uv finds or fetches the one that .python-version names.
PYTHON ?= python3
# uv picks torch's build for the GPU, or the small one for none. Empty takes the default build, which brings CUDA.
TORCH_BACKEND ?= auto
BIN := .venv/bin
UV := .uv/bin/uv --system-certs
INSTALL := $(UV) pip install --python $(BIN)/python --constraint constraints.txt

.PHONY: demo test lint install

demo: install
	$(BIN)/dseta demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet --constraint constraints.txt uv

.venv/pyvenv.cfg: .python-version | .uv/bin/uv
	$(UV) venv --quiet --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(if $(TORCH_BACKEND),$(INSTALL) --torch-backend $(TORCH_BACKEND) torch || echo 'Taking the default build of torch.')
	$(INSTALL) --editable '.[dev]'
	touch $@
