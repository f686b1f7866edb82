PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test integration lint bench workers soak

demo: .venv/has-product
	$(BIN)/lifecycle demo

test: .venv/has-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not integration"

integration: .venv/has-dev,celery
	$(BIN)/pytest -m integration

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# SOAK_SEED=N repeats a run.
soak: .venv/has-dev
	HYPOTHESIS_PROFILE=soak $(BIN)/pytest -n 2 --dist worksteal -m soak
	HYPOTHESIS_PROFILE=soak $(BIN)/pytest -n 2 --dist worksteal lifecycle_pipeline_tests/soak lifecycle_pipeline_tests/formats

# make bench ONLY=ageing OPTIONS="--shapes design --repeats 1"
ONLY ?= space ageing counters steady questions growth overlap files load_views sources agents pages interfaces scale
bench: .venv/has-dev,bench
	set -e; for name in $(ONLY); do $(BIN)/python -m benchmarks.$$name $(OPTIONS); done

workers: .venv/has-dev,celery
	$(BIN)/python -m benchmarks.workers $(OPTIONS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
