PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/python -m benchmarks.zoo convnext-tiny --dir build/zoo
	$(BIN)/graphopt rewrite build/zoo/convnext-tiny --pass depthwise --bench \
		-o build/convnext-tiny-depthwise --force

test: lint
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: requirements-dev.txt setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		-r requirements-dev.txt -e .
	touch $@
