PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo demo-repair test lint format docs

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "assay needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt -e '.[local,quantized,ray]'
	touch $@

# Statuses 1 and 3 are verdicts, not faults.
demo: setup
	$(BIN)/assay audit --config examples/demo/assay.yaml || { s=$$?; [ $$s = 1 ] || [ $$s = 3 ]; }

demo-repair: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/repair/story.sh

test: setup
	$(BIN)/pytest -q

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: setup
	$(BIN)/python -m docs.generate
