PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-fast lint compat survey bench docs

demo: $(VENV)/.base
	$(BIN)/passlight demo

PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist worksteal
# The tests start many processes, which would each compile us where Python writes no bytecode.
COMPILE := $(BIN)/python -m compileall -q tracing exporters

test: $(VENV)/.dev
	$(COMPILE)
	$(PYTEST) -m "not slow"

# The second tier: case scripts, the manual, real servers and the browser, on unpatched torch.
test-slow: $(VENV)/.dev
	$(COMPILE)
	$(PYTEST) -m slow --plain-torch

# The test files that import neither torch nor ExecuTorch.
test-fast: $(VENV)/.dev
	$(PYTEST) --without-torch

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The tests marked `compat`, with another version of a dependency first on the path, and then
# on the newest Python, which micromamba installs.
compat: $(VENV)/.dev
	.ci/compat $(BIN)/python

# Real models and torch's op table, then upstream's tests of XNNPACK's ops. They leave their output in .survey.
UPSTREAM = $(abspath $(VENV))/lib/*/site-packages/executorch/backends/xnnpack/test/ops
survey: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/pytest --numprocesses 2 survey
	rm -rf .survey && mkdir .survey && cd .survey && PYTHONPATH=.. PASSLIGHT_EXPORT=file \
		$(abspath $(BIN))/pytest --numprocesses 2 -p survey.upstream --rootdir . $(UPSTREAM)

# For example: make bench ONLY="serving reading"
bench: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

# Rewrites the generated tables, the commands' output and the screenshots.
docs: $(VENV)/.dev $(VENV)/.bench
	$(BIN)/python -m docs.generate
	$(BIN)/python -m docs.outputs
	$(BIN)/python -m docs.screenshots

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "passlight needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt tracing/passlight_startup.pth | $(BIN)/python
	@echo "Installing torch and ExecuTorch, which takes a few minutes."
	$(INSTALL) torch --editable .
	@touch $@

# Arm's tools pin an old numpy that they do not need, and OpenVINO asks for a package that reports
# each import to Intel. So these go in without their dependencies.
$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) --editable '.[dev]'
	$(INSTALL) --no-deps ethos-u-vela tosa-tools ml_dtypes openvino nncf pydot pyparsing
	@touch $@

$(VENV)/.bench: $(VENV)/.base
	$(INSTALL) --editable '.[bench]'
	@touch $@
