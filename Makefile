PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test

demo: .venv/.base
	$(BIN)/ppmarl train drone

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n 2

.venv/.base: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev,onnx,paillier,tensorboard]'
	touch $@
