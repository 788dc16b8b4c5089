PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
INSTALLED := .venv/.installed

TORCH := torch==2.13.0
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test install rehearsal tools

demo: install
	$(BIN)/fedgat demo

test: install tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile

# A coordinator and five banks as real services on loopback, with the crash drills.
rehearsal: install tools
	CI=1 REHEARSAL=full $(BIN)/pytest -v -s tests/test_deploy_rehearsal.py

# The deployment's tests need nginx and docker-compose. Without them they skip, except in CI.
TOOLS := $(CURDIR)/.venv/tools
export PATH := $(PATH):/usr/sbin:$(TOOLS)/bin
tools: install
	@command -v nginx >/dev/null && command -v docker-compose >/dev/null || \
		micromamba create -q -y -p '$(TOOLS)' -c conda-forge nginx docker-compose || \
		echo "Install nginx and docker-compose to test the deployment."

install: $(INSTALLED)

# PyPI's torch for Linux brings gigabytes of CUDA. Without an NVIDIA GPU, ask first for the CPU
# build: from pip's own sources, then briefly from PyTorch's index, and only then take any build.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(PIP) install --no-deps '$(TORCH)+cpu' 2>/dev/null || \
		$(PIP) install --no-deps --retries 0 --timeout 15 --index-url $(TORCH_CPU_INDEX) '$(TORCH)+cpu' || \
		echo "Found no CPU build of torch, so the larger CUDA build is installed."; \
	fi
	$(PIP) install '$(TORCH)' --editable '.[dev]'
	touch $@
