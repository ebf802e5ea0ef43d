# Each target first sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
PENGUINS := src/zerogap/datasets/penguins.csv
# The slowest first, so that both cores stay busy.
PLATFORMS ?= aarch64 floors newest windows avx2 wheel git

.PHONY: demo test test-platforms lint docs bench gpu

demo: .venv/installed-report
	@mkdir -p build
	$(BIN)/zerogap fit $(PENGUINS) --target body_mass_g -o build/mass.zg
	$(BIN)/zerogap fit $(PENGUINS) --target species -o build/species.zg --report build/species.html
	$(BIN)/zerogap verify build/species.zg $(PENGUINS)
	$(BIN)/zerogap predict build/species.zg $(PENGUINS) > build/predictions.csv
	@head -n 4 build/predictions.csv

# Many tests start a process, which needs the bytecode. Idle BLAS threads would spin on the other core.
test: .venv/installed-test
	$(BIN)/python -m compileall -q src
	OPENBLAS_THREAD_TIMEOUT=4 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(PYTEST_ARGS)

test-platforms: build/platforms/uv/bin/uv
	@$(MAKE) --jobs 2 --keep-going --output-sync --no-print-directory $(PLATFORMS:%=platform-%)

platform-%:
	tests/platforms/run $* $(PYTEST_ARGS)

build/platforms/uv/bin/uv:
	$(PYTHON) -m venv build/platforms/uv
	build/platforms/uv/bin/python -m pip install --quiet uv==0.14.0

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The API reference, in build/api/index.html. Sphinx writes pages beside its sources, hence the copy.
docs: .venv/installed-docs
	rm -rf build/api build/api-source
	mkdir -p build && cp -r docs/api build/api-source
	$(BIN)/sphinx-build --quiet --fail-on-warning build/api-source build/api

# ONLY names suites, tables or rows: make bench ONLY=kernel-fit/letter
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

# On a machine with an NVIDIA GPU.
gpu: .venv/installed-bench .venv/installed-cuda
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
