PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

export PATH := $(abspath $(BIN)):$(PATH)
# Many tests start a Python, which would compile all of Terrace again each time.
unexport PYTHONDONTWRITEBYTECODE
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: setup demo wheel test test-slow test-sweep test-guarded test-lowest test-gpu zoo conformance conformance-gpu operators gpu-check docs lint format bench bench-llama bench-gpu clean

setup: $(VENV)/.terrace

# With their dependencies, YOLOX would bring a training stack, and OpenVINO its telemetry.
$(VENV)/.requirements: requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps pixeltable-yolox==0.4.3 openvino==2026.5.1
	touch $@

# The Python packages are used in place. The C runtime is rebuilt when it changes.
$(VENV)/.terrace: $(VENV)/.requirements pyproject.toml CMakeLists.txt $(wildcard runtime/* runtime/*/*)
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --editable .
	touch $@

demo: setup
	$(BIN)/python examples/resnet18.py

# The sdist, and from it a manylinux wheel for this machine, in dist.
wheel: $(VENV)/.requirements
	rm -f dist/terrace-*
	$(BIN)/python -m build --no-isolation
	$(BIN)/auditwheel show dist/terrace-*.whl

# The tests of ops and kernels, which run with a page that faults before and after every buffer.
GUARDED := tests/lowering tests/frontends tests/models tests/test_random_graphs.py \
	tests/test_calling_convention.py

test: setup
	$(BIN)/lit --succinct --verbose lit_tests
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile --ignore tests/zoo \
		$(addprefix --guarded=,$(GUARDED))

test-slow: setup
	$(BIN)/pytest --quiet -m 'slow and not sweep' --numprocesses 2

test-sweep: setup
	$(BIN)/pytest --quiet -m sweep --numprocesses 2

test-guarded: setup
	$(BIN)/pytest --quiet --numprocesses 2 --guard-pages $(GUARDED)

# The oldest versions that pyproject.toml allows, in a folder that goes ahead of the usual ones.
# PyTorch comes without its dependencies, which are gigabytes of CUDA that the usual one has too.
LOWEST := $(abspath $(VENV))/lowest
INSTALL_LOWEST := $(BIN)/pip install --quiet --no-compile --no-warn-conflicts --target $(LOWEST)
$(LOWEST)/.installed: $(VENV)/.requirements pyproject.toml tests/lowest.py
	rm -rf $(LOWEST) && mkdir $(LOWEST)
	$(BIN)/python tests/lowest.py > $(LOWEST)/pins.txt
	$(INSTALL_LOWEST) $$(grep -v ^torch $(LOWEST)/pins.txt)
	$(INSTALL_LOWEST) --no-deps $$(grep ^torch $(LOWEST)/pins.txt)
	touch $@

LOWEST_TESTS := tests/tools/test_cli.py tests/frontends/onnx/test_small_types.py::test_verify \
	tests/frontends/onnx/test_small_types.py::test_calls_with_lists_and_tensors \
	tests/test_printed_ir.py::test_terrace_opt_takes_a_model_through_the_phases_one_at_a_time \
	tests/test_torch_backend.py::test_numbers_as_inputs_and_results \
	tests/test_torch_backend.py::test_one_compile_serves_many_sizes \
	tests/frontends/test_repeated_layers.py::test_a_layer_is_decomposed_once_with_inputs_and_results_of_its_own \
	tests/frontends/onnx/test_model_file.py \
	tests/frontends/pytorch/rules/test_linear_systems.py::test_a_matrix_that_has_no_inverse_or_no_root_is_an_error \
	tests/tools/test_kernels.py::test_each_architecture_has_and_runs_its_own_form

test-lowest: setup $(LOWEST)/.installed
	PYTHONPATH=$(LOWEST) $(BIN)/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/lowest .
	PYTHONPATH=$(LOWEST) $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile $(LOWEST_TESTS)

# The GPU's tests, with many more forms and random kernels. On a machine that has one: make test-gpu REAL=1
test-gpu: setup
	$(BIN)/pytest --quiet --numprocesses 2 -m 'not zoo' --gpu-seeds $(or $(SEEDS),300) \
		$(if $(REAL),--real-gpu) tests/gpu tests/hardware/test_benchmark.py

# For some of the models: make zoo MODELS='resnet or gpt2'
zoo: setup
	$(BIN)/pytest --verbose -m zoo $(if $(MODELS),-k '$(MODELS)')

# For some of the cases: make conformance CASES=resize JOBS=1
conformance: setup
	$(BIN)/python conformance/run.py $(if $(JOBS),--jobs $(JOBS)) $(if $(CASES),'$(value CASES)')

# The same cases on the emulated GPU. For one in ten of them: make conformance-gpu SAMPLE=10 GPU=sm_90
conformance-gpu: setup
	$(BIN)/python conformance/run.py --gpu --architecture $(or $(GPU),sm_80) \
		$(if $(REAL),--real) --sample $(or $(SAMPLE),1) $(if $(CASES),'$(value CASES)')

# For some of the trials: make operators CASES=pool TYPE=f32 VIA=terrace SAMPLE=10
operators: setup
	$(BIN)/python conformance/operators.py $(if $(CASES),'$(value CASES)') --sample $(or $(SAMPLE),1) \
		$(if $(JOBS),--jobs $(JOBS)) $(if $(TYPE),--type $(TYPE)) $(if $(VIA),--path $(VIA)) \
		$(if $(RECORD),--record)

# A folder to take to a machine with a GPU, and run there: python3 gpu-check/check.py
gpu-check: setup
	PYTHONPATH=tests $(BIN)/python tests/hardware/bundle.py dist/gpu-check

docs: setup
	$(BIN)/python docs/onnx_ops.py
	$(BIN)/python docs/aten_ops.py
	$(BIN)/python docs/reference.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: setup
	$(BIN)/python benchmarks/latency.py suite --peers eager inductor --chart docs/scores.svg
	$(BIN)/python benchmarks/latency.py forms dense
	$(BIN)/python benchmarks/latency.py others --peers
	$(BIN)/python benchmarks/low_precision.py int8 others f16 bf16
	$(BIN)/python benchmarks/generating.py
	$(BIN)/python benchmarks/algorithms.py
	$(BIN)/python benchmarks/deformable.py
	$(BIN)/python benchmarks/footprint.py
	$(BIN)/python benchmarks/tuning.py
	$(BIN)/python benchmarks/compile_time.py
	$(BIN)/python benchmarks/many_kernels.py
	$(BIN)/python benchmarks/long_chains.py
	$(BIN)/python benchmarks/profiles.py

# It builds llama.cpp for this machine, which takes some minutes and a C++ compiler.
bench-llama: setup
	CMAKE_ARGS='-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF' $(BIN)/pip install --quiet \
		--no-binary llama-cpp-python llama-cpp-python==0.3.38 gguf==0.19.0
	$(BIN)/python benchmarks/decoding.py

# Needs a GPU. For some of the cases: make bench-gpu CASES='matmul attention'
bench-gpu: setup
	$(BIN)/python benchmarks/gpu.py $(CASES)

clean:
	rm -rf $(VENV) build dist
