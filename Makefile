# Each target first brings .venv up to date. docs/deployment.md describes the variables.
PYTHON ?= python3
EXTRAS ?= llama
MODEL ?=
ARGS ?=

# MODEL reaches the command through the environment, so that a name with spaces or quotes stays one word.
export MODEL

BIN := .venv/bin
# The set-up puts Node into .venv if the machine has none that will do.
WITH_TOOLS := PATH="$(CURDIR)/.venv/node/bin:$(CURDIR)/$(BIN):$$PATH"
SET_UP := $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m scripts.set_up

.PHONY: run install test test-arm lint

run:
	@$(SET_UP) $(EXTRAS)
	@exec $(BIN)/python -m workbench serve $(if $(MODEL),--model "$$MODEL") $(ARGS)

install:
	@$(SET_UP) llama speech torch dev --test-tools --node-tools

test: install
	$(WITH_TOOLS) npm test --silent
	$(WITH_TOOLS) $(BIN)/python -m pytest -n 2 --dist loadfile $(ARGS)

test-arm: install
	$(BIN)/python -m pytest -s tests/arm/emulated.py $(ARGS)

lint:
	@$(SET_UP) dev --node-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(WITH_TOOLS) npm run lint --silent
