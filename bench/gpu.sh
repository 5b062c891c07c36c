#!/usr/bin/env bash
# Checks and times stgraph on a GPU, with no network.
#
#   bench/gpu.sh [STAGE...]    (default: all, in this order)
#
#   jobs      the four default jobs
#   steps     a training step of each paper network, against the plain model
#   test      the tests that need a GPU
#   ops       each op against its eager rivals
#   scale     a step of KITS on 11,160 nodes, and of TPGCN on 8,600
#   sanitize  each op under compute-sanitizer
#   compiled  the ops and steps against torch.compile too, as far as the time allows
#
# Each stage can run alone and ends within eight minutes, the build included. Logs and rows go to
# $OUT (build/gpu/out) as they come, and $OUT/stgraph-gpu.tar.gz holds all of them so far.
#
# It needs nvcc, compute-sanitizer, and a Python ($PYTHON) that has stgraph's dependencies,
# scikit-build-core and the test extra's packages. It installs nothing into that Python.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-build/gpu/out}
stage_seconds=460
export PYTHONPATH="$PWD/build/gpu/site${PYTHONPATH:+:$PYTHONPATH}"

archive() {
  (cd "$out" && tar -czf .partial --exclude stgraph-gpu.tar.gz -- * && mv .partial stgraph-gpu.tar.gz)
}

# job NAME PARTS COMMAND...: logs the command, and records how it ended. It may take one of PARTS
# equal parts of the time that its stage has left.
job() {
  local name=$1 limit=$(((deadline - SECONDS) / $2)) start=$SECONDS result
  shift 2
  timeout --kill-after=3 $((limit > 0 ? limit : 1)) "$@" >"$out/$name.log" 2>&1
  case $? in
    0) result=ok ;;
    124 | 137) result="out of time" ;;
    *) result=failed ;;
  esac
  [ "$result" = ok ] || { failed=1 && tail -n 15 "$out/$name.log"; }
  printf '%-28s %4d s  %s\n' "$name" $((SECONDS - start)) "$result" | tee -a "$out/summary.txt"
  archive
  [ "$result" = ok ]
}

# each PREFIX "ITEM..." COMMAND...: one job for each item, which becomes the last argument. A crash
# or a hang then loses that item alone.
each() {
  local prefix=$1 items=($2) index
  shift 2
  for index in "${!items[@]}"; do
    job "$prefix-${items[index]}" $((${#items[@]} - index)) "$@" "${items[index]}"
  done
}

# A wrong kernel fails the check but stops nothing: the stages then show more of what is wrong.
prepare() {
  STGRAPH_CUDA=ON CUDAARCHS=${CUDAARCHS:-native} job build 2 "$python" -m pip install --verbose \
    --no-index --no-build-isolation --no-deps --upgrade --target build/gpu/site \
    -C build-dir=build/gpu/cmake . || exit 1
  job device 4 "$python" -c 'import torch; print(torch.cuda.get_device_properties(0))' || exit 1
  job check 4 "$python" -c '
import sys, stgraph.ops
info = stgraph.native.build_info()
print(*map(": ".join, info.items()), sep="\n")
sys.exit("twins:" in str(info))'
}

ops() { "$python" -c 'from bench.__main__ import available_ops; print(*available_ops())'; }

stage_jobs() {
  each job "forecast krige impute coldstart" "$python" -m bench.default_jobs --out "$out" --job
}

stage_steps() { each step "kits tpgcn retime" "$python" -m bench.steps --out "$out" --model; }

stage_test() {
  job test 1 "$python" -m pytest -v -n 8 tests -k "(cuda or gpu or side_stream) and not slow" \
    --ignore tests/ops/test_build.py
}

stage_ops() { each op "$(ops)" "$python" -m bench --out "$out" --seconds 0.05 --no-compile; }

stage_scale() { each scale "kits tpgcn" "$python" -m bench.steps --out "$out" --scale --model; }

# Each op on small inputs, spoilt ones too. Torch's allocator would hide an overrun in its pools.
stage_sanitize() {
  local tool parts=2
  local tests="in_range or (twins and float32) or many_tiles or sharing_out or only_where"
  for tool in memcheck racecheck; do
    STGRAPH_EXAMPLES=2 PYTORCH_NO_CUDA_MEMORY_CACHING=1 job "$tool" $((parts--)) \
      compute-sanitizer --tool "$tool" --error-exitcode 1 --kernel-name kns=stg \
      "$python" -m pytest -v tests/contract/test_kernels.py tests/ops -k "cuda and ($tests)"
  done
}

stage_compiled() {
  local end=$deadline
  ((deadline -= (end - SECONDS) / 2))
  each compiled-step "kits tpgcn" "$python" -m bench.steps --out "$out/compiled" --compile --model
  deadline=$end
  each compiled-op "$(ops)" "$python" -m bench --out "$out/compiled" --seconds 0.05 --only-compile
}

stages=${*:-jobs steps test ops scale sanitize compiled}
for stage in $stages; do
  declare -F "stage_$stage" >/dev/null || { echo "unknown stage: $stage" >&2 && exit 2; }
done
mkdir -p "$out"
trap archive EXIT
failed=0 deadline=$stage_seconds
prepare
for stage in $stages; do
  "stage_$stage"
  deadline=$((SECONDS + stage_seconds))
done
echo "Results: $out/stgraph-gpu.tar.gz"
exit $failed
