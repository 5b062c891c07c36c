#!/usr/bin/env bash
# Builds, tests, sanitizes and times the CUDA kernels, in under ten minutes and with no network.
#
#   bench/gpu.sh [build] [test] [sanitize] [time]    (default: all)
#
# It needs nvcc, compute-sanitizer, and a Python that has stgraph's dependencies, scikit-build-core,
# pybind11, pytest, pytest-xdist, hypothesis and networkx. It installs nothing into that Python.
# Logs and timings go to $OUT, by default build/gpu/out.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-build/gpu/out}
total=570
export PYTHONPATH="$PWD/build/gpu/site${PYTHONPATH:+:$PYTHONPATH}"
mkdir -p "$out"
: >"$out/summary.txt"

# job NAME SECONDS COMMAND...: logs the command, and records how it ended. No job outlives the
# script's own limit.
job() {
  local name=$1 limit=$2 start=$SECONDS result
  shift 2
  ((limit = limit < total - start ? limit : total - start, limit = limit > 0 ? limit : 1))
  timeout --kill-after=3 "$limit" "$@" >"$out/$name.log" 2>&1
  case $? in
    0) result=ok ;;
    124 | 137) result="out of time" ;;
    *) result=failed ;;
  esac
  [ "$result" = ok ] || tail -n 15 "$out/$name.log"
  printf '%-22s %4d s  %s\n' "$name" $((SECONDS - start)) "$result" | tee -a "$out/summary.txt"
  [ "$result" = ok ]
}

# Without a GPU or its module, the GPU tests would be skipped and the rest would pass.
step_check() {
  job check 60 "$python" -c '
import torch
from stgraph.native import build_info, modules
print(build_info(), modules.load_module("cuda"), torch.cuda.get_device_name())'
}

step_build() {
  STGRAPH_CUDA=ON CUDAARCHS=${CUDAARCHS:-native} job build 180 "$python" -m pip install --verbose \
    --no-index --no-build-isolation --no-deps --upgrade --target build/gpu/site \
    -C build-dir=build/gpu/cmake .
}

step_test() {
  job test 150 "$python" -m pytest -q -n 8 tests/contract tests/ops tests/training tests/tasks \
    -k "(cuda or gpu or side_stream) and not slow"
}

# Each op on small inputs, spoilt ones too. Torch's allocator would hide an overrun in its pools.
step_sanitize() {
  local tool tests="in_range or (twins and float32) or many_tiles or sharing_out or only_where"
  for tool in memcheck racecheck; do
    STGRAPH_EXAMPLES=2 PYTORCH_NO_CUDA_MEMORY_CACHING=1 job "$tool" 150 \
      compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=stg \
      "$python" -m pytest -q tests/contract/test_kernels.py tests/ops -k "cuda and ($tests)" &
  done
  wait
}

step_time() {
  local op
  for op in aggregate cosine_align gumbel_sigmoid tadg_edges rwr; do
    job "$op" 150 "$python" -m bench "$op" --device cuda --seconds 0.05 &&
      cat "$out/$op.log" && cp "bench/results/op-$op-cuda.csv" "$out"
  done
}

steps=" ${*:-build test sanitize time} "
for step in $steps; do
  declare -F "step_$step" >/dev/null || { echo "unknown step: $step" >&2 && exit 2; }
done
if [[ $steps == *" build "* ]]; then step_build || exit 1; fi
step_check || exit 1
for step in ${steps/ build / }; do "step_$step"; done

echo
cat "$out/summary.txt"
! grep -qv 'ok$' "$out/summary.txt"
