PYTHON ?= python3
BIN := .venv/bin
# Python compiles only what is imported, which is far less than pip would, and must keep the result.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs federation test

demo: .venv/.base
	$(BIN)/ppmarl train drone

# Only the summary reaches stdout, so the set-up's output goes to stderr.
federation:
	@$(MAKE) --no-print-directory .venv/.base >&2
	@$(BIN)/ppmarl federation drone

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

test: .venv/.dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadgroup

.venv/.base: PACKAGE := .
.venv/.dev: PACKAGE := '.[dev,dask,onnx,paillier,tensorboard]'
.venv/.base .venv/.dev: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e $(PACKAGE)
	touch .venv/.base $@
