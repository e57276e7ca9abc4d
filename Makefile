PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo federation test

demo: .venv/.base
	$(BIN)/ppmarl train drone

# Only the summary reaches stdout, so the set-up's output goes to stderr.
federation:
	@$(MAKE) --no-print-directory .venv/.base >&2
	@$(BIN)/ppmarl federation drone

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadgroup

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,dask,onnx,paillier,tensorboard]'
	touch $@
