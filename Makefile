PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
PYTEST := $(BIN)/pytest -n auto --dist worksteal
# NVIDIA's compiler comes from its wheels, unless this machine has one.
EXTRAS := triton,dev$(shell command -v nvcc > /dev/null || echo ,cuda)
PEERS := .venv/peers
LOWEST := .venv/lowest
LIBRARIES := .venv/real-kernels
LIGER := .venv/liger
WITH_LIBRARIES := PYTHONPATH="$(CURDIR)/$(LIBRARIES)$${PYTHONPATH:+:$$PYTHONPATH}"
# Arm's tools for TOSA, the oracles of tests/integrations/tosa, have an environment of their own.
TOSA := .venv/tosa-tools
export KERNCHECK_TOSA_TOOLS := $(CURDIR)/$(TOSA)/bin
# A machine with a GPU often has its own torch, and can install nothing.
ON_GPU := PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" \
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON))
GPU_TESTS := tests/kernels/gpu tests/emulation/triton_executor tests/runners/test_gpu.py
GPU_TESTS += tests/emulation/ptx/test_instructions.py

.PHONY: demo test test-install test-lowest test-gpu bench-gpu quality real-kernels mutants lint docs \
	benchmarks score opinfo sanitize-liger sanitize-training bytecode

demo: $(READY)
	$(BIN)/python examples/demo.py

test: bytecode $(TOSA)/ready
	$(PYTEST) $(ARGS)

test-install: $(READY)
	$(BIN)/pytest --install tests/test_install.py

test-lowest: $(LOWEST)/ready
	$(LOWEST)/bin/pip install --quiet --no-deps .
	$(LOWEST)/bin/python examples/demo.py

test-gpu:
	$(ON_GPU) -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "no GPU found")'
	$(ON_GPU) -m pytest -n auto --maxprocesses 16 --gpu $(GPU_TESTS)

bench-gpu:
	$(ON_GPU) -m benchmarks --gpu --rounds 3

quality: bytecode $(TOSA)/ready
	$(PYTEST) --full
	$(PYTEST) --sample=all -p quality.two_executors tests/kernels/gpu

real-kernels: $(LIBRARIES)
	$(WITH_LIBRARIES) $(BIN)/pytest -qs --tb=short tests/real_kernels

sanitize-liger: $(LIGER)
	cd $(LIGER) && PYTHONPATH="$(CURDIR)/tests" $(CURDIR)/$(BIN)/pytest --kerncheck -q --tb=short \
		-o log_cli=false -p real_kernels.sample_tests --timeout 60 --continue-on-collection-errors \
		test/ops test/transformers --ignore test/transformers/test_monkey_patch.py $(ARGS)

sanitize-training: $(LIGER)
	$(WITH_LIBRARIES) $(BIN)/kerncheck sanitize tests/real_kernels/training_step.py

mutants: $(LIBRARIES)
	$(WITH_LIBRARIES) $(BIN)/python -m benchmarks.mutants $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/kerncheck ops --markdown > docs/operators.md
	$(BIN)/python -m kerncheck.spec.manual docs/checking.md

benchmarks: bytecode $(PEERS) $(TOSA)/ready
	$(BIN)/python -m benchmarks

opinfo: $(PEERS)
	$(BIN)/python -m benchmarks.opinfo $(ARGS)

score: $(PEERS)
	$(BIN)/python -m benchmarks.score

# Where Python is told to write none, each new process would compile the sources again.
bytecode: $(READY)
	$(BIN)/python -m compileall -q src

$(PEERS): $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[benchmarks]'
	touch $@

$(LIBRARIES): tests/real_kernels/requirements.txt | $(READY)
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --requirement $< --target $@

# Its source distribution has its tests.
$(LIGER): $(LIBRARIES)
	$(BIN)/pip install --quiet --constraint constraints.txt transformers==5.27.1 pytest-timeout
	$(BIN)/pip download --quiet --no-deps --no-binary liger-kernel --dest .venv \
		$$(grep liger-kernel tests/real_kernels/requirements.txt)
	rm -rf $@ && mkdir $@
	tar xmf .venv/liger_kernel-*.tar.gz --strip-components 1 --directory $@
	rm .venv/liger_kernel-*.tar.gz

# torch stays at its pin, as an older one is a download of gigabytes. It is installed apart, since
# its CUDA build demands a Triton of its own.
$(LOWEST)/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint constraints.txt torch
	$(LOWEST)/bin/pip install --quiet --no-compile \
		$$(grep -oE '[a-z0-9_-]+>=[0-9.]+' pyproject.toml | grep -v '^torch>' | sed 's/>=/==/')
	touch $@

$(TOSA)/ready: constraints.txt | $(READY)
	$(PYTHON) -m venv $(TOSA)
	$(TOSA)/bin/pip install --quiet --constraint constraints.txt tosa-tools
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
