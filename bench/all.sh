#!/usr/bin/env bash
# Every speed benchmark, then the manual's tables. With --quick, only checks results at small sizes.
set -euo pipefail
cd "$(dirname "$0")/.."

for name in bench bench.kriging bench.reading; do python -m "$name" "$@"; done
if [ "${1:-}" = --quick ]; then exec python -m bench.steps --quick; fi
python -m bench --setting bfloat16
if [ "$(uname -m)" = x86_64 ]; then python -m bench --setting avx2; fi
python -m bench.steps --compile
for name in jobs scale candidates; do python -m "bench.$name"; done
python -m bench.report
