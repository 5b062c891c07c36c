#!/usr/bin/env bash
# Checks the builds that this machine would not make by itself.
#
#   tests/portability.sh [none] [clang] [arm]    (default: all)
#
# none:  installs with no compiler, and runs the demo on the twins.
# clang: builds the CPU kernels with Clang, and tests them. It needs clang and libomp-dev.
#        STGRAPH_AVX=ON adds AVX2 and AVX-512 to the baseline.
# arm:   builds them for aarch64, and tests them under QEMU. It needs g++-aarch64-linux-gnu and
#        qemu-user.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v "${PYTHON:-python}")
export PATH="$(dirname "$python"):$PATH"

build() {
  local folder=build/$1
  shift
  cmake -S . -B "$folder" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DSTGRAPH_CUDA=OFF "$@"
  cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"
}

check_none() {
  local site=$PWD/build/no-compiler
  rm -rf "$site"
  CXX=false STGRAPH_CUDA=AUTO "$python" -m pip install --quiet --no-deps --target "$site" .
  if compgen -G "$site/_stgraph*"; then exit 1; fi
  # The environment's own compiled modules are hidden.
  (cd "$site" && PYTHONPATH= "$python" -c '
import sys
sys.modules["_stgraph_cpu"] = sys.modules["_stgraph_cuda"] = None
from stgraph.cli import main
sys.exit(main(["info"]) or main(["demo"]))' 2>&1 | tee log)
  [ "$(grep -c "slower torch code" "$site/log")" = 1 ]
}

check_clang() {
  build clang -DCMAKE_CXX_COMPILER=clang++ -DSTGRAPH_AVX="${STGRAPH_AVX:-OFF}" \
    -DPython_EXECUTABLE="$python" \
    -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)"
  # Clang's module is imported first, so that no other build can take its place.
  "$python" -c '
import sys, torch
sys.path.insert(0, "build/clang")
import _stgraph_cpu, pytest
assert "clang" in _stgraph_cpu.__file__ and _stgraph_cpu.openmp
sys.exit(pytest.main(sys.argv[1:]))
' -q tests/contract/test_kernels.py tests/ops/test_{native,graph,twins}.py \
    -k "(equal_the_twins or thread_count or 16_bit or test_graph or either_way) and not shim"
}

check_arm() {
  build arm -DSTGRAPH_RUNNER=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
  STGRAPH_ARM_RUNNER="qemu-aarch64 build/arm/runner" "$python" -m pytest -q \
    tests/contract/test_kernels.py tests/ops -k aarch64
}

for check in ${*:-none clang arm}; do "check_$check"; done
