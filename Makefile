PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench gpu

run: .venv/installed
	$(BIN)/python train.py experiment=gender_svm

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/run.py $(ARGS)

gpu:
	$(PYTHON) -c "import torch; torch.zeros(1, device='cuda')"
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) -m pytest -q -m cuda --ignore=tests/run --ignore=tests/search --ignore=tests/test_docs.py
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
