# Each target sets up .venv first. To use an environment of your own: make test PYTHON=python
BASE_PYTHON ?= python3
VENV ?= .venv
ifneq ($(origin PYTHON),command line)
PYTHON := $(VENV)/bin/python
SETUP := $(VENV)/.installed
endif

.PHONY: demo test test-slow lint gpu-check install

demo: $(SETUP)
	"$(PYTHON)" -m mmda demo $(ARGS)

test: $(SETUP)
	"$(PYTHON)" -m pytest -m "not slow" $(ARGS)

test-slow: $(SETUP)
	"$(PYTHON)" -m pytest -m slow $(ARGS)

lint: $(SETUP)
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -c "from importlinter.cli import lint_imports_command; lint_imports_command()" --no-cache
	"$(PYTHON)" -m mypy mmda

gpu-check: $(SETUP)
	"$(PYTHON)" tools/gpu_check.py $(ARGS)

install: $(SETUP)

$(VENV)/.installed: setup.cfg
	$(BASE_PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[dev]"
	touch $@
