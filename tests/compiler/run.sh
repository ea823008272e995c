#!/usr/bin/env bash
# Runs the shell commands on a file's `// RUN:` lines. In them, $file is that file and $scratch an
# empty folder.
# usage: run.sh TOOL_FOLDERS FILE
set -euo pipefail
PATH=$1:$PATH file=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# usage: check [PREFIX [OPTION...]]. Matches the standard input against the CHECK or PREFIX lines.
check() { FileCheck "$file" --check-prefix="${1:-CHECK}" "${@:2}"; }

# usage: opt PASSES [OPTION...]. Prints the file's own kernel after these passes.
opt() { kiln opt "$file" --no-locations --pass "$@"; }

# usage: after PASS INPUT [OPTION...]. Prints a traced kernel as the pipeline has it after PASS.
after() {
  rm -rf "$scratch/dump"
  KILN_DUMP=$scratch/dump kiln compile "${@:2}" --emit ir >/dev/null
  kiln opt "$scratch"/dump/*/*-"$1".kiln --no-locations
}

# usage: fails COMMAND...  Prints its errors. Its status must be an ordinary failure, not a signal.
fails() {
  local status=0
  "$@" 2>&1 >/dev/null || status=$?
  ((status > 0 && status < 126))
}

mapfile -t commands < <(sed -n 's|^// RUN: ||p' "$file")
((${#commands[@]}))
for command in "${commands[@]}"; do
  echo "$command"
  eval "$command"
done
