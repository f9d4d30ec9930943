PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench check-chart

demo: .venv/installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" hostwatch demo
	@echo "(First run: source $(BIN)/activate)"

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=3 --dist=worksteal

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks

check-chart: .venv/installed-dev
	.ci/install helm kubernetes
	$(BIN)/pytest tests/deploy/api_server.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hostwatch needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml setup.py | $(BIN)/pip
	@echo "Installing into .venv. Beam is large, so this takes a minute or two, once."
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-dev: pyproject.toml setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed
