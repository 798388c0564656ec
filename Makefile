# Each target sets up what it needs in .venv/ and build/.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
SOURCES := pyproject.toml CMakeLists.txt $(shell find cmake csrc python -type f -not -name '*.pyc')
NATIVE := $(shell find csrc examples tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
export PATH := $(BIN):$(PATH)
# The tests start many Python processes, each of which would otherwise compile its imports again.
export PYTHONDONTWRITEBYTECODE :=

.PHONY: demo test lint test-python test-native test-scale benchmark format

demo: build/installed
	$(BIN)/reidsdk demo

test:
	$(MAKE) --no-print-directory -j$(JOBS) --output-sync=target lint test-native
	$(MAKE) --no-print-directory test-python
	$(MAKE) --no-print-directory test-scale

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Tests run against the installed wheel, not the source tree.
build/installed: $(SOURCES) | build/tools
	$(PIP) . -Cbuild-dir=build/wheel -Ccmake.define.REIDSDK_WERROR=$(if $(filter demo,$(MAKECMDGOALS)),OFF,ON) --no-build-isolation
	touch $@

build/tools: | $(BIN)/python
	$(PIP) cmake ninja pybind11 scikit-build-core
	mkdir -p build && touch $@

# `make build/extra-NAME` adds one of pyproject.toml's extras.
build/extra-%: pyproject.toml | build/installed
	$(PIP) '.[$*]' -Cbuild-dir=build/wheel -Ccmake.define.REIDSDK_WERROR=ON --no-build-isolation
	touch $@

# TensorRT's Python bindings without its libraries, to check the names that the SDK uses.
build/tensorrt: | build/extra-dev
	$(PIP) --no-deps --upgrade --target $@.part/10 'tensorrt-cu13-bindings==10.16.*'
	$(PIP) --no-deps --upgrade --target $@.part/11 'tensorrt-cu13-bindings==11.4.*'
	mv $@.part $@

# The tests' reference for OpenVINO models. --no-deps leaves out its telemetry package.
build/openvino: | build/extra-dev
	$(PIP) --no-deps openvino
	touch $@

lint: build/extra-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy

format: build/extra-dev
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

X86_LINUX := $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m))
test-python: build/installed build/extra-dev build/openvino $(if $(X86_LINUX),build/tensorrt)
	$(if $(X86_LINUX),REIDSDK_TENSORRT_BINDINGS=$(CURDIR)/build/tensorrt) \
	  $(BIN)/pytest -q -n $(JOBS) --dist loadfile

# Ray asks cloud metadata services about its machine, so its tests run with no network but loopback.
ifeq ($(shell tests/scale/loopback-only echo yes 2>/dev/null),yes)
test-scale: build/installed build/extra-dev build/extra-ray,milvus
	tests/scale/loopback-only $(BIN)/pytest -q tests/scale
else
test-scale:
	@echo "SKIPPED the Ray and Milvus tests: they need a network namespace (unshare --net, and ip)"
endif

benchmark: build/installed build/extra-bench
	$(BIN)/python benchmarks/ranking.py

# The C++ checks: the core under each sanitizer and on ARM, the CUDA kernels under emulation, and a
# host program against the installed C++ package.
define ctest
	$(BIN)/cmake -S $(1) -B build/$@ -GNinja --log-level=WARNING $(2)
	$(BIN)/cmake --build build/$@ --parallel 2 -- --quiet
	$(BIN)/ctest --test-dir build/$@ --output-on-failure
endef

.PHONY: test-address test-thread test-arm test-kernels test-host
test-native: test-address test-thread test-arm test-kernels test-host

test-address: build/tools
	$(call ctest,tests/core,-DCMAKE_CXX_FLAGS='-Og -g1 -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all')

test-thread: build/tools
	$(call ctest,tests/core,-DCMAKE_CXX_FLAGS='-Og -g1 -fsanitize=thread')

test-arm: build/tools
ifeq ($(words $(shell command -v aarch64-linux-gnu-g++; command -v qemu-aarch64)),2)
	$(call ctest,tests/core,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS=-O1 \
	  -DCMAKE_EXE_LINKER_FLAGS=-static -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64)
else
	@echo "SKIPPED the ARM build: it needs g++-aarch64-linux-gnu and qemu-user"
endif

test-kernels: build/tools
	$(call ctest,tests/cuda)

test-host: build/extra-dev
	cmake/check-install.sh build/wheel
