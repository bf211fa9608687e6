# `make lab` and `make test` set up whatever is missing first.

PYTHON ?= python3
BIN := .venv/bin
TORCH := torch==2.13.0
LAB_OPTIONS ?=
PYTEST_OPTIONS ?= -n 2 --dist loadfile

FRONT_END := $(shell find extension -type f -not -path '*/node_modules/*' -not -path '*/lib/*' -not -path '*/build/*' -not -name '.*')
# Node comes from a wheel in the virtual environment, so none has to be installed.
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup lab browser test test-slow test-cuda test-julia generate lint bench cases cases-fixes jobs mutants whole traffic predictions reproducers models survey matrix

# An editable install leaves out the bytecode that pip writes otherwise, and $PYTHONDONTWRITEBYTECODE would keep it so.
setup: .venv/.installed
	@$(BIN)/python -m compileall -q compdbg

.venv/.torch:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH)
	touch $@

.venv/.installed: .venv/.torch pyproject.toml hatch_build.py $(FRONT_END)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Jupyter refuses to start as root, which is the only user in many containers.
lab: setup
	$(BIN)/compdbg lab notebooks/tour.ipynb -- $(if $(filter 0,$(shell id -u)),--allow-root) $(LAB_OPTIONS)

# For each of Chromium and Firefox: the system's if there is one, else Debian's package, else Playwright's own build.
browser: setup
	@test -n "$$COMPDBG_CHROMIUM" || command -v chromium chromium-browser >/dev/null \
	  || { test "$$(id -u)" = 0 && command -v apt-get >/dev/null && apt-get update -qq && apt-get install -y -qq chromium; } \
	  || $(BIN)/playwright install chromium
	@test -n "$$COMPDBG_FIREFOX" || command -v firefox-esr firefox >/dev/null \
	  || { test "$$(id -u)" = 0 && command -v apt-get >/dev/null && apt-get update -qq && apt-get install -y -qq firefox-esr; } \
	  || $(BIN)/playwright install firefox

# The tests start hundreds of processes that import torch, which huge pages make a sixth cheaper. And with a test on
# each core, OpenMP's idle threads must not spin.
test test-slow: export GLIBC_TUNABLES ?= glibc.malloc.hugetlb=1
test test-slow: export OMP_WAIT_POLICY ?= passive

# Triton's own code is tested on a CPU. It lies apart, since torch would import it in every process. Only Linux has it.
.triton: | .venv/.installed
	-$(BIN)/pip install --quiet --no-deps --target $@ triton

test: browser .triton
	npm --prefix extension test
	$(BIN)/pytest $(PYTEST_OPTIONS)

test-slow: browser
	$(BIN)/pytest -m slow $(PYTEST_OPTIONS)

# It needs a build of torch for CUDA, as in `make test-cuda TORCH=torch==2.14.1` in a new clone.
test-cuda: setup
	$(BIN)/pytest -rs -m slow tests/cuda

# The files that are written from compdbg/model. A test fails when they are out of date.
generate: setup
	$(BIN)/python -m tests.formats.schema
	$(BIN)/python -m tests.formats.typescript

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	npm --prefix extension run lint
	npm --prefix extension run typecheck

bench: browser
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	for name in recording viewer probes files answers memory; do $(BIN)/python -m benchmarks.$$name || exit 1; done

JULIAS := .julia/1.6.5/bin/julia .julia/1.12/bin/julia

.julia/%/bin/julia:
	micromamba create --yes --quiet --prefix $(CURDIR)/.julia/$* --channel conda-forge julia=$*

test-julia: setup $(JULIAS)
	COMPDBG_JULIAS="$(abspath $(JULIAS))" $(BIN)/pytest tests/compilers/julia

cases: setup
	$(BIN)/python -m benchmarks.cases

cases-fixes: setup
	$(BIN)/python -m benchmarks.fixes $(addprefix tests/programs/,. reported dynamic stateful explained unseen ordinary)

# $COMPDBG_SHARED names the folder that holds `jobs`.
jobs: setup
	$(BIN)/pip install --quiet --editable '.[dev,jobs]'
	$(BIN)/pytest -rs -m slow --durations 0 tests/jobs

mutants: setup
	$(BIN)/python -m benchmarks.mutants

whole: setup
	$(BIN)/python -m benchmarks.whole $(NAMES)

traffic: setup
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	$(BIN)/python -m benchmarks.traffic

predictions: setup
	$(BIN)/python -m benchmarks.predictions

reproducers: setup
	$(BIN)/pytest -s -m slow tests/compilers/pytorch/reproduce/test_error_cases.py

models: setup
	$(BIN)/pytest -m slow tests/models

# timm and diffusers need torchvision, and so a build of torch that matches it.
.survey/.installed: pyproject.toml
	$(PYTHON) -m venv .survey
	.survey/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 --editable '.[survey]'
	touch $@

survey: .survey/.installed
	.survey/bin/python -m benchmarks.survey $(NAMES)

# conda-forge's CPU builds. The browser tests and those of other compilers do not depend on torch's version.
MATRIX := .matrix/2.8.0/.installed .matrix/2.10.0/.installed .matrix/2.14.1/.installed
PYTHON_FOR_2.8.0 := 3.10
PYTHON_FOR_2.10.0 := 3.12
PYTHON_FOR_2.14.1 := 3.13
MATRIX_TESTS := tests --ignore=tests/browser --ignore=tests/compilers/iree --ignore=tests/compilers/julia

.matrix/%/.installed: .venv/.installed
	test -d $(@D) || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge 'pytorch=$*=cpu*' \
	  python=$(PYTHON_FOR_$*) numpy pip
	$(@D)/bin/pip install --quiet --editable '.[dev]'
	touch $@

matrix: test $(MATRIX)
	for done in $(MATRIX); do $$(dirname $$done)/bin/python -m pytest $(PYTEST_OPTIONS) $(MATRIX_TESTS) || exit 1; done
