# Every target makes the environment that it needs, from the pinned versions in requirements/.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m uv pip install --quiet --compile-bytecode --python $(BIN)/python
PYTEST := $(BIN)/pytest -q

export AWS_EC2_METADATA_DISABLED := true
export SPARK_LOCAL_IP := 127.0.0.1

.PHONY: demo test test-wide servers test-real test-platforms test-image lint bench bench-live bench-erase bench-backfill chaos chaos-mongodb erasure migrations corpus simulate endurance verify-scale test-long pins

demo: .venv/base.installed
	@PATH="$(CURDIR)/$(BIN):$$PATH" lakefeed demo
	@echo "The command is $(BIN)/lakefeed; '. $(BIN)/activate' puts it on your PATH."

test: .venv/test.installed
	$(PYTEST) -n 4 --dist worksteal --ignore tests/real --ignore tests/end_to_end -m 'not wide and not long' $(ARGS)

test-wide: .venv/test.installed
	$(PYTEST) -n 4 --dist worksteal --ignore tests/real -m 'wide and not long' $(ARGS)

servers: .venv/real.installed
	$(BIN)/python -m tests.servers.install
	$(BIN)/python -m tests.servers.tools

test-real: servers
	$(PYTEST) -n 3 --dist loadgroup tests/real $(ARGS)

test-platforms: .venv/real.installed
	$(PYTEST) -m platform $(ARGS)

test-image: .venv/real.installed
	$(PYTEST) -m long tests/real/deploy/test_image.py $(ARGS)

lint: .venv/real.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: .venv/real.installed
	$(BIN)/python -m benchmarks $(ARGS)

bench-live: .venv/real.installed
	$(BIN)/python -m benchmarks.live $(ARGS)

bench-erase: .venv/real.installed
	$(BIN)/python -m benchmarks.erase $(ARGS)

bench-backfill: .venv/real.installed
	$(BIN)/python -m benchmarks.backfill

chaos: .venv/real.installed
	$(PYTEST) -s -m long tests/real/faults

chaos-mongodb: .venv/real.installed
	$(PYTEST) -s -m long tests/real/mongodb

erasure: .venv/test.installed
	$(PYTEST) -m long tests/end_to_end/erasure $(ARGS)

migrations: .venv/real.installed
	$(PYTEST) -s -m long tests/real/heal tests/real/table

corpus: .venv/test.installed
	$(PYTEST) -n 4 -m wide tests/end_to_end/test_corpus.py

simulate: .venv/test.installed
	$(PYTEST) -m long tests/end_to_end/simulator

endurance: .venv/real.installed
	$(PYTEST) -s -m long tests/end_to_end/test_endurance.py tests/table

verify-scale: .venv/real.installed
	$(PYTEST) -s -m long tests/real/verify

test-long: .venv/real.installed
	$(PYTEST) -s -m long

pins: .venv/uv.installed
	$(PIN) -o requirements/real.txt --all-extras --group test --group lint --group real --group bench
	$(PIN) -o requirements/test.txt -c requirements/real.txt --extra all --group test
	$(PIN) -o requirements/base.txt -c requirements/real.txt
PIN = $(BIN)/python -m uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml

.venv/uv.installed:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.14.0
	@touch $@

.venv/%.installed: requirements/%.txt pyproject.toml .venv/uv.installed
	$(INSTALL) -r $< -e .
	@touch $@
