PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test thorough soundness sweep gallery cluster bench programs

demo: .venv/with-base
	$(BIN)/ppc compile programs/static.clj
	@echo
	$(BIN)/ppc run programs/static.clj --particles 1e6

test: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p ppc
	$(BIN)/lint-imports
	$(BIN)/ppc compile --check programs/*.clj
	$(BIN)/pytest -q -n auto

thorough: .venv/with-dev
	$(BIN)/pytest -q -n auto -m thorough

soundness: .venv/with-dev
	cd tests && ../$(BIN)/python -m soundness 50000

sweep: .venv/with-dev
	cd tests && ../$(BIN)/python -m sweep

gallery: .venv/with-dev
	$(BIN)/pytest -q -m gallery tests/test_gallery.py

cluster: .venv/with-dev .venv/with-cluster
	$(BIN)/pytest -q -m cluster tests/api/test_cluster.py

bench: .venv/with-bench
	$(BIN)/python -m compileall -q grammar runtime compiler ppc
	$(BIN)/python -m benchmarks $(ONLY)

programs: .venv/with-base
	$(BIN)/ppc compile --write programs/*.clj

.venv/with-%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
