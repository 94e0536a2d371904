PYTHON ?= python3
BIN := .venv/bin
BUILT_FROM := pyproject.toml requirements-dev.txt CMakeLists.txt $(wildcard p4src/compiled/*) \
	$(wildcard worker_lib/netfold/collective/*/*.[ch] softswitch/netfold_switch/native/*.[ch]) \
	$(wildcard lab/netfold_lab/fabrics/*.c)

.PHONY: demo test torch-suite bench-check wheel-check model-check fuzz-check user-check lint p4 schedules fuzz

demo: .venv/installed
	$(BIN)/netfold demo

# The tests start hundreds of Pythons, which may have been told not to cache what they compile.
test: .venv/developing
	$(BIN)/python -m compileall -q worker_lib controller softswitch lab cli
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# torch's own tests of torch.distributed, on gloo and on netfold.
torch-suite: .venv/developing
	$(BIN)/python -m tests.torch.upstream

# Runs the benchmarks at small sizes, to check that they work. It takes no figures.
bench-check: .venv/developing
	$(BIN)/pytest --numprocesses 2 tests/benchmarks

# Builds the wheel, installs it outside the checkout, and runs every command from it.
wheel-check: .venv/developing
	$(BIN)/pytest tests/wheel

# Runs the docs' commands, whole experiments, and the dashboard in a browser.
user-check: .venv/developing
	$(BIN)/pytest --numprocesses 2 --dist loadfile \
		tests/docs tests/lab/experiments tests/controller/dashboard

# Checks the protocol's model with Spin, at a small size and with planted faults.
model-check: .venv/developing
	$(BIN)/pytest --numprocesses 2 tests/model

# Runs each fuzzer briefly, and each libFuzzer target on every input that has ever failed it.
fuzz-check: .venv/developing
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/fuzz

lint: .venv/developing
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs p4c.
p4: .venv/installed
	$(BIN)/python p4src/compile.py
	$(MAKE) .venv/installed

schedules: .venv/developing
	$(BIN)/python -m tests.seeded.world 0 10000

fuzz: .venv/developing
	for fuzzer in packets sockets frames programs framing; do \
		$(BIN)/python -m tests.fuzz.run $$fuzzer 0 1000 || exit 1; done

.venv/installed: $(BUILT_FROM)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	touch $@

.venv/developing: .venv/installed
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
