PYTHON ?= python3
BIN := .venv/bin
# Python compiles only what is imported, which is far less than pip would, and must keep the result.
unexport PYTHONDONTWRITEBYTECODE
# These run apart, since other tests fork, which is unsafe once JAX has started its threads.
WITH_JAX := tests/simulation/test_batched_libraries.py

.PHONY: demo docs federation test most-tests other-checks

demo: .venv/.base
	$(BIN)/ppmarl train drone

# Only the summary reaches stdout, so the set-up's output goes to stderr.
federation:
	@$(MAKE) --no-print-directory .venv/.base >&2
	@$(BIN)/ppmarl federation drone

docs: .venv/.dev
	$(BIN)/mkdocs build --strict

# The other checks use the time that tests spend waiting for their processes.
test: export OMP_NUM_THREADS := 1
test: .venv/.simulators
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(MAKE) --no-print-directory -j 2 most-tests other-checks

most-tests:
	$(BIN)/pytest -n 2 --dist loadgroup --ignore $(WITH_JAX)

other-checks: docs
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(WITH_JAX)

.venv/.base: PACKAGE := .
.venv/.dev: PACKAGE := '.[dev,dask,onnx,paillier,tensorboard]'
.venv/.base .venv/.dev: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e $(PACKAGE)
	touch .venv/.base $@

# Only what the tests import: VMAS caps pyglet too low, and Flax would bring some forty packages.
.venv/.simulators: .venv/.dev
	$(BIN)/pip install --quiet --no-compile --no-deps -c constraints.txt \
		vmas gym gym-notices jaxmarl jax jaxlib flax chex jaxtyping wadler_lindig
	touch $@
