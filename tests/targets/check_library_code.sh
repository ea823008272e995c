#!/usr/bin/env bash
# Fails if the library's kernels spill more bytes in all than is allowed, if ptxas serialises
# wgmma, or if the model has sm100's matrix unit under 70% busy in attention.
# usage: check_library_code.sh REHEARSE_LIBRARY TARGET BYTES
set -euo pipefail
dump=$(mktemp -d)
trap 'rm -rf "$dump"' EXIT

KILN_DUMP=$dump "$1" "sim:$2"
cd "$dump"
# With no ptxas, nothing counts them.
grep -q Spills ./*/report.txt || exit 77
awk -v most="$3" '
  $1 == "Spills" && $2 > 0 { print FILENAME, $2, $3; total += $2 * ($3 == "KiB" ? 1024 : 1) }
  END { print total + 0, "bytes in all, of", most; exit total > most }' ./*/report.txt

if [[ $2 == sm100 ]]; then
  # The forward pass with heads of 128, whose main loop comes first. Its last figure is the share.
  mapfile -t reports < <(grep -l 'shared 128x128xbf16 .* shared 128x128xbf16' attention-*/report.txt)
  awk '$1 ~ /^forward.cc/ && $NF ~ /%$/ { print FILENAME, $NF; busy += $NF + 0 >= 70; nextfile }
    END { exit busy < ARGC - 1 }' "${reports[@]}"
fi

[[ $2 == sm90 ]] || exit 0
ptxas=$(PATH=${KILN_CUDA_HOME:-${CUDA_HOME:-/usr/local/cuda}}/bin:$PATH command -v ptxas) || exit 0
for file in $(grep -l wgmma.mma_async ./*/*.ptx); do
  report=$("$ptxas" --verbose --gpu-name sm_90a "$file" -o cubin 2>&1)
  if grep -E 'C75[0-9][0-9]' <<<"$report"; then
    echo "in $file"
    exit 1
  fi
done
