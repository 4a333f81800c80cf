PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := $(VENV)-oldest

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/python -m benchmarks.zoo convnext-tiny --dir build/zoo
	$(BIN)/graphopt rewrite build/zoo/convnext-tiny --pass depthwise --bench \
		-o build/convnext-tiny-depthwise --force

test: lint $(OLDEST)/installed
	$(BIN)/pytest -q -n 2 --dist worksteal
	$(OLDEST)/bin/pytest -q -n 2 --dist worksteal tests/test_environment.py \
		tests/passes/test_jit_cluster_answers.py tests/passes/test_xla_variadic.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: requirements-dev.txt setup.cfg setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		-r requirements-dev.txt -e .
	touch $@

$(OLDEST)/installed: requirements-oldest.txt $(VENV)/installed
	$(PYTHON) -m venv --without-pip $(OLDEST)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(OLDEST)/bin/python \
		-r requirements-oldest.txt
	$(BIN)/pip --python $(OLDEST)/bin/python install --quiet -e .
	touch $@
