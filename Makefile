PYTHON ?= python3
BIN := .venv/bin

PEERS ?= .venv/peers
BENCHMARKS := accuracy footprint disturbance sizes sooner verdict_rates watch

.PHONY: demo lint quick test test-windows test-latest gpu-check gpu-wheels bench cost peers snapshots reference pictures animation clean

demo: .venv/installed
	@$(BIN)/llmduel demo

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	$(BIN)/pytest --quiet --numprocesses auto -m 'not slow'

# Twice the cores, since a test spends much of its time waiting for a server.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(2 * os.cpu_count(), 12))')
test: lint
	$(BIN)/python -m tests.browser.chromium
	$(BIN)/pytest --quiet --numprocesses $(WORKERS) --dist loadgroup -m 'not timed'
	$(BIN)/pytest --quiet -m timed

# Windows' own Python under Wine, on the files that tests/windows/tests.txt lists. As root it installs Wine.
WINDOWS_TESTS ?= @tests/windows/tests.txt
test-windows: .venv/installed-dev
	$(BIN)/python -m tests.windows.wine -m pytest --quiet --numprocesses 2 -p no:cacheprovider $(WINDOWS_TESTS)

# The real-server tests on the makers' newest releases. It needs the internet, and a download that fails is a failure.
REAL_OLLAMA ?= ollama@latest
REAL_LLAMA_CPP ?= llama.cpp@latest
test-latest: .venv/installed-dev
	CI=true REAL_OLLAMA=$(REAL_OLLAMA) REAL_LLAMA_CPP=$(REAL_LLAMA_CPP) $(BIN)/pytest tests/real \
		--ignore tests/real/test_builds.py --ignore tests/real/test_demo.py

# Every gauge beside nvidia-smi, on a real GPU. PYTHON must have torch and transformers.
gpu-check:
	PYTHON=$(PYTHON) tests/gpu/run.sh $(GPU_FLAGS)

# llmduel's libraries, to carry to a GPU machine that has no network. The check installs no build, so it needs no rattler.
GPU_PYTHON_VERSION ?= 3.12
gpu-wheels: | $(BIN)/pip
	rm -rf .gpu-wheels
	$(BIN)/pip download --quiet --dest .gpu-wheels --only-binary :all: --python-version $(GPU_PYTHON_VERSION) \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 .
	rm .gpu-wheels/py_rattler-*

bench: .venv/installed-dev
	for name in $(BENCHMARKS); do PEERS=$(PEERS) $(BIN)/python -m tests.benchmarks.$$name || exit; done
	$(BIN)/python tests/benchmarks/vocabulary_load.py

# What the screen costs, beside what it did at another commit.
AGAINST ?= HEAD
BUILT = .venv/commits/$(shell git rev-parse --short --verify '$(AGAINST)^{commit}')
cost: .venv/installed-dev
	@git rev-parse --verify '$(AGAINST)^{commit}' > /dev/null
	test -x $(BUILT)/bin/llmduel || { $(PYTHON) -m venv $(BUILT) && \
		git archive --output $(BUILT)/source.tar '$(AGAINST)' && $(BUILT)/bin/pip install --quiet $(BUILT)/source.tar; }
	BASELINE=$(BUILT)/bin/llmduel $(BIN)/python -m tests.benchmarks.footprint cost

# The other clients that `make bench` measures beside llmduel. guidellm brings PyTorch.
peers:
	for peer in llama-benchy==0.4.0 aiperf==0.13.0 guidellm==0.8.1; do \
		folder=$(PEERS)/$${peer%%=*}; \
		$(PYTHON) -m venv $$folder && $$folder/bin/pip install --quiet $$peer || exit; \
	done

snapshots: .venv/installed-dev
	$(BIN)/pytest --quiet tests/tui/test_snapshots.py --snapshot-update

reference: .venv/installed-dev
	$(BIN)/python -m tests.reference.pages

pictures: .venv/installed-pictures
	$(BIN)/python -m tests.pictures.views .venv/pictures

animation: .venv/installed-pictures
	$(BIN)/python -m tests.pictures.animation $(DEMO_FLAGS)

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .import_linter_cache .hypothesis

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "llmduel needs Python 3.11 or later. Name one: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing llmduel and its libraries in .venv"
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed

.venv/installed-pictures: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[pictures]'
	@touch $@
