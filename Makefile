# Any Python 3 can install uv. uv then finds or downloads the interpreters, unless these variables name them.
PYTHON ?= $(shell cat .python-version)
CAPTURE_PYTHON ?= 3.12

BIN := .venv/bin
UV := .venv/uv/bin/uv
# CARLA's client has no build after Python 3.12, so capture has an environment of its own, without PyTorch.
CAPTURE_BIN := .venv/capture/bin
PYTEST_OPTIONS := --numprocesses 2 --dist loadfile

.PHONY: setup test test-quick lint bench demo capture

setup: .venv/capture/installed

# Outside the checkout, pyenv does not insist on the version in .python-version.
$(UV):
	cd / && "$(or $(realpath $(PYTHON)),python3)" -m venv "$(CURDIR)/.venv/uv"
	.venv/uv/bin/python -m pip install --quiet uv

# uv aborts on an inactive pyenv shim, and PYENV_VERSION activates it.
.venv/installed: setup.cfg requirements/*.txt | $(UV)
	PYENV_VERSION=$(shell cat .python-version) $(UV) venv --seed --allow-existing --python "$(PYTHON)" .venv \
		|| { echo 'Name a Python $(shell cat .python-version) interpreter with PYTHON=PATH.'; false; }
	$(UV) pip install --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

# The links give both environments every command.
.venv/capture/installed: .venv/installed
	PYENV_VERSION=3.12 $(UV) venv --seed --clear --no-project --python "$(CAPTURE_PYTHON)" .venv/capture \
		|| { echo 'Name a Python 3.12 interpreter with CAPTURE_PYTHON=PATH.'; false; }
	$(UV) pip install --python $(CAPTURE_BIN)/python --compile-bytecode --requirements requirements/capture.txt \
		ray rerun-sdk hypothesis pycolmap pytest pytest-timeout pytest-xdist
	$(UV) pip install --python $(CAPTURE_BIN)/python --no-deps --editable .
	ln -sf ../capture/bin/carla-capture ../capture/bin/ray ../capture/bin/rerun $(BIN)
	cd $(CAPTURE_BIN) && ln -sf ../../bin/dynafill-* .
	touch $@

# The capture tests often wait for timeouts, so they run beside the others, and their output follows at the end. The two
# pytest sessions share their expensive fixtures through a directory.
test test-quick: export OMP_NUM_THREADS = 1
test-quick: PYTEST_OPTIONS += -m 'not slow'
test test-quick: setup
	export DYNAFILL_TEST_CACHE=$$(mktemp -d); trap 'rm -rf "$$DYNAFILL_TEST_CACHE"' EXIT; \
	$(CAPTURE_BIN)/pytest $(PYTEST_OPTIONS) tests/carla_capture tests/town_graphs > "$$DYNAFILL_TEST_CACHE/capture.log" 2>&1 & \
	$(BIN)/pytest $(PYTEST_OPTIONS); main_status=$$?; \
	wait $$!; capture_status=$$?; \
	cat "$$DYNAFILL_TEST_CACHE/capture.log"; \
	[ $$main_status = 0 ] && [ $$capture_status = 0 ]

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: setup
	$(BIN)/python benchmarks/bench.py $(ARGS)

# make capture TOWN=Town02 PAIRS=20000 ARGS='--size 512'
capture: setup
	$(BIN)/carla-capture run $${TOWN:+--town "$$TOWN"} $${OUT:+--out "$$OUT"} $${PAIRS:+--pairs "$$PAIRS"} $(ARGS)

# Town02 is only ever scored: training and validation both use Town01.
demo: setup
	mkdir -p demo
	$(BIN)/carla-capture run --sim builtin --config docs/demo.yaml --town Town01 --max-frames 1300 --out demo/town01.h5
	$(BIN)/carla-capture run --sim builtin --config docs/demo.yaml --town Town02 --max-frames 400 --out demo/town02.h5
	rm -rf demo/run demo/metrics.json $(addprefix demo/,report.html examples.png clouds.png before.ply after.ply)
	$(BIN)/dynafill-train --model fast --h5 demo/town01.h5 --max-minutes 4.5 --out demo/run
	$(BIN)/dynafill-eval --run demo/run --h5 demo/town02.h5 --out demo
