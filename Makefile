# Each target does its own set-up. Any Python 3 will do: uv finds or fetches the one that .python-version names.
PYTHON ?= python3
BIN := .venv/bin
UV := .uv/bin/uv --system-certs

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
	$(UV) pip install --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@
