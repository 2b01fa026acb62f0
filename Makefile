PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The tests start hundreds of commands, and each takes twice as long without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint setup

# ARGS is passed on, as in: make run ARGS="--loosen fma"
run: $(VENV)/runnable
	@scripts/ensure-opencl $(BIN)/python
	$(BIN)/python -m conformance run --verbose $(ARGS)

# With COVERAGE=1 it also fails if too few lines ran.
test: setup
	@command -v cc >/dev/null || scripts/apt-install gcc libc6-dev
	@command -v g++ >/dev/null || scripts/apt-install g++
	@command -v git >/dev/null || scripts/apt-install git
	@command -v oclgrind >/dev/null || scripts/apt-install oclgrind
	@command -v chromium >/dev/null || scripts/apt-install chromium fonts-dejavu-core
ifdef COVERAGE
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -n 2 $(ARGS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report
else
	$(BIN)/python -m pytest -n 2 $(ARGS)
endif

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(VENV)/installed
	@scripts/ensure-opencl $(BIN)/python

$(VENV)/runnable: PACKAGE = .
$(VENV)/installed: PACKAGE = .[test,lint,nvcc]

# `make run` installs the package alone, since the tools and nvcc are over 1 GB more.
$(VENV)/runnable $(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/apt-install python3-venv
	$(PYTHON) -m venv $(VENV)
	@echo "Installing into $(VENV), which takes a minute or two"
	$(BIN)/python -m pip install --quiet --editable "$(PACKAGE)"
	@touch $@ $(VENV)/runnable
