# uv finds or downloads this interpreter, whatever `python3` is.
PYTHON ?= $(shell cat .python-version)
BIN := .venv/bin
UV := $(or $(shell command -v uv),.venv-uv/bin/uv)
# The tests' subprocesses would each compile JAX's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint lock

demo: .venv/installed
	$(BIN)/hfjax train quick --out runs/quick

# OpenBLAS's idle threads would spin on the other worker's core.
test: .venv/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyrefly check --python-interpreter-path $(BIN)/python
	$(BIN)/lint-imports

lock: | $(UV)
	$(UV) pip compile pyproject.toml --extra dev --universal --python-version 3.12 --upgrade \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock .python-version | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .venv
	$(UV) pip install --quiet --python .venv --constraint requirements.lock --editable '.[dev]'
	touch $@

# From outside the checkout, where pyenv would insist on the version in .python-version.
.venv-uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv
