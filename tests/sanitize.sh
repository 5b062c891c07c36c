#!/usr/bin/env bash
# Runs the CPU kernels' property tests under AddressSanitizer and UBSan (Linux, GCC).
# Arguments go to pytest. PYTHON names an interpreter that has the test extra. STGRAPH_AVX=ON
# adds the AVX2 and AVX-512 builds of the same sources, which takes three times as long.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$(command -v "${PYTHON:-python}")
export PATH="$(dirname "$python"):$PATH"

cmake -S . -B build/sanitize -G Ninja --log-level=WARNING \
  -DSTGRAPH_SANITIZE=ON -DSTGRAPH_CUDA=OFF -DSTGRAPH_AVX="${STGRAPH_AVX:-OFF}" \
  -DPython_EXECUTABLE="$python" -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)" \
  -DCMAKE_CXX_COMPILER_LAUNCHER="$(command -v ccache || true)"
cmake --build build/sanitize --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-2}"

# The sanitized module is imported first, so that no other build can take its place. ASan needs the
# C++ runtime from the start to follow exceptions.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0 UBSAN_OPTIONS=print_stacktrace=1 \
  "$python" -c '
import sys
sys.path.insert(0, "build/sanitize")
import _stgraph_cpu, pytest
sys.exit(pytest.main(sys.argv[1:]))
' -q --capture=sys tests/contract/test_kernels.py tests/ops/test_{graph,aggregate}.py \
  -k "(test_graph or twins or in_range or thread_count) and not shim" "$@"
