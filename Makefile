PYTHON ?= python3
BIN := .venv/bin
# uv finds or downloads the Python that .python-version names. Where it is not on the path, it is installed here.
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --compile-bytecode --python .venv --editable

.PHONY: run test lint reference installs bench gpu

run: .venv/installed
	$(BIN)/python train.py experiment=gender_svm

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python docs/reference.py build/reference

installs: install-on-3.14 install-on-3.15

install-on-%: | $(UV)
	.ci/try-install $(UV) $*

bench: .venv/installed | $(UV)
	$(INSTALL) '.[bench,kornia,pretrained,torchscript]'
	$(BIN)/python benchmarks/run.py $(ARGS)

gpu:
	$(PYTHON) -c "import torch; torch.zeros(1, device='cuda')"
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) -m pytest -q -m cuda --ignore=tests/run --ignore=tests/devices --ignore=tests/search --ignore=tests/test_docs.py
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py

.venv/installed: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv
	$(INSTALL) '.[dev,kornia,torchscript]'
	touch $@

# From another folder, because pyenv would refuse to start here without that very Python.
.uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv
