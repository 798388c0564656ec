#!/usr/bin/env bash
# Builds reidsdk for this machine's GPU, tests it there, and prints the benchmark tables.
#
#   tools/check_gpu.sh [arguments for benchmarks/gpu.py]
#
# It uses no network, and installs nothing outside build/gpu. It needs nvcc, compute-sanitizer, CMake
# and a Python with reidsdk's dependencies, scikit-build-core, pybind11, pytest, pytest-xdist,
# hypothesis and a PyTorch for CUDA. A failed step does not stop the others, and each leaves a log.
set -uo pipefail
cd "$(dirname "$0")/.."
out=$PWD/build/gpu
python=${PYTHON:-python3}
export PYTHONPATH=$out/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

for program in nvidia-smi nvcc compute-sanitizer cmake "$python"; do
  command -v "$program" >/dev/null || { echo "$program is not on the PATH" >&2; exit 2; }
done
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || exit 2
rm -rf "$out"
mkdir -p "$out"

step() {
  local name=$1 start=$SECONDS
  shift
  if "$@" >"$out/$name.log" 2>&1; then
    echo "passed  $name, $((SECONDS - start)) s: $(tail -n 1 "$out/$name.log")"
  else
    echo "FAILED  $name, $((SECONDS - start)) s"
    tail -n 25 "$out/$name.log"
    echo "$name" >>"$out/failed"
    return 1
  fi
}

build_package() {
  CUDAARCHS=native "$python" -m pip install --no-index --no-deps --no-build-isolation \
    --target "$out/site" --config-settings cmake.define.REIDSDK_CUDA=ON .
}

build_kernels() {
  cmake -S tests/cuda -B "$out/$1" -DREIDSDK_ON_GPU=ON -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_CUDA_ARCHITECTURES="$1" -DCMAKE_CUDA_FLAGS=-lineinfo && cmake --build "$out/$1"
}

run_tests() { PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 "$python" -m pytest -q -p no:cacheprovider "$@"; }

check_kernels() {
  step build-kernels build_kernels native || return
  step kernels "$out/native/match_cpu"
  for tool in memcheck racecheck initcheck synccheck; do
    step $tool compute-sanitizer --tool $tool --error-exitcode 1 "$out/native/match_cpu" &
  done
  wait
}

# sm_75 has its own tensor-core code, which the driver can compile for any later GPU.
check_sm75() {
  step build-sm75 build_kernels 75-virtual && step kernels-sm75 "$out/75-virtual/match_cpu"
}

check_package() {
  step build-package build_package || return
  step ranking-tests run_tests -p xdist -n auto --maxprocesses 6 tests/ranking tests/evaluation &
  step gpu-tests run_tests tests/cuda &
  # Those that need TensorRT itself are skipped without it, and the log says so.
  if "$python" -c 'import cuda.bindings, onnx' 2>/dev/null; then
    step tensorrt-tests run_tests tests/deploy/test_tensorrt_on_gpu.py &
  else
    echo "skipped tensorrt-tests: they need cuda-bindings and onnx"
  fi
  wait
}

check_kernels &
check_sm75 &
check_package &
wait
[[ -d $out/site ]] && step benchmark "$python" benchmarks/gpu.py "$@" && cat "$out/benchmark.log"

if [[ -e $out/failed ]]; then
  echo "Failed after $SECONDS s: $(xargs <"$out/failed")"
  exit 1
fi
echo "All passed in $SECONDS s."
