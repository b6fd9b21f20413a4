PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup
READY := .venv/.ready

.PHONY: setup demo demo-repair bench test test-slow lint format docs surface

setup: $(READY)

$(READY): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "assay needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt -e '.[graphs,local,quantized,ray,trees,vision]'
	touch $@

# Statuses 1 and 3 are verdicts, not faults.
demo: setup
	$(BIN)/assay audit --config examples/demo/assay.yaml || { s=$$?; [ $$s = 1 ] || [ $$s = 3 ]; }

demo-repair: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" examples/repair/story.sh

# DATA is a folder with truthfulqa/mc_task.json and gsm8k/test.jsonl. PARTS picks among the parts,
# ITEMS caps their size, and MODEL names another model.
bench: setup
	$(BIN)/python -m pip install --quiet lm-eval==0.4.13
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)") \
		$(if $(MODEL),--model "$(MODEL)") $(if $(ITEMS),--items $(ITEMS)) $(PARTS)

test: setup
	$(PYTEST) -m "not (hub or slow)"

test-slow: setup
	$(PYTEST) -m "hub or slow"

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

surface: setup
	$(BIN)/python -m tests.support.surface
