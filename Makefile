# Every target does its own set-up: from environment.yml if a conda tool is found, else in a venv.
# `make start CONDA=` picks the venv. ARGS go to `tdtutor start`, or to pytest.
ifeq ($(origin CONDA),undefined)
# With `||` a shell runs it: make before 4.3 would look for a program named `command`.
CONDA := $(firstword $(shell command -v micromamba || command -v mamba || command -v conda) $(MAMBA_EXE) $(CONDA_EXE))
endif
PYTHON ?= python3
ENV_DIR ?= $(if $(CONDA),.conda,.venv)
BIN := $(ENV_DIR)/bin
READY := $(ENV_DIR)/.ready
UNFINISHED := $(ENV_DIR)/.unfinished
NOTE_IF_UNFINISHED := @trap 'mkdir -p "$(ENV_DIR)"; touch "$(UNFINISHED)"' EXIT; trap 'exit 130' INT TERM

.PHONY: start test lint bench setup

start: $(READY)
	$(BIN)/tdtutor start $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile --nbval --nbval-current-env tests notebooks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	status=0; for name in lessons show start_up diagnose watch diff follow check_batch report room toggle lab; do \
		$(BIN)/python benchmarks/$$name.py || status=1; done; exit $$status

setup: $(READY)

# conda empties the folder that it is given, so one that you name must be new, or made here.
$(READY): environment.yml pyproject.toml
ifneq ($(origin ENV_DIR),file)
	@test -e "$@" || test -e "$(UNFINISHED)" || test -z "$$(ls -A "$(ENV_DIR)" 2>/dev/null)" || \
		{ echo "$(ENV_DIR) holds files that make did not put there. Give ENV_DIR a new folder." >&2; exit 2; }
endif
ifneq ($(CONDA),)
	$(NOTE_IF_UNFINISHED); "$(CONDA)" env create --yes --prefix "$(abspath $(ENV_DIR))" --file environment.yml
else
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("tdtutor needs Python 3.11 or later. Name one, as in: make start PYTHON=python3.13")'
	$(NOTE_IF_UNFINISHED); $(PYTHON) -m venv "$(ENV_DIR)"
	sed -n 's/^ *- \(.*==.*\)/\1/p' environment.yml > "$(ENV_DIR)/pins.txt"
	$(BIN)/python -m pip install --constraint "$(ENV_DIR)/pins.txt" torch==2.13.0 --editable '.[dev]'
endif
	@mv "$(UNFINISHED)" "$@" && touch "$@"
