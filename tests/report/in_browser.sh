#!/usr/bin/env bash
# Opens reports in headless Chromium, each with checks.js added, and fails unless its checks pass.
# usage: in_browser.sh KILN_COMMAND TEST_PROGRAM
set -euo pipefail
browser=$(command -v chromium-headless-shell || command -v chromium) || exit 77
kiln=$1 here=$(dirname "${BASH_SOURCE[0]}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# usage: check PAGE CALL. The call is of a function in checks.js.
check() {
  cat "$1" <(echo '<script>') "$here/checks.js" <(echo "run(() => $2);</script>") >"$scratch/page.html"
  # Chromium's sandbox does not start as root, or in most containers.
  "$browser" --headless --no-sandbox --disable-gpu --disable-background-networking \
    --user-data-dir="$scratch/profile" --window-size=1600,900 \
    --dump-dom "file://$scratch/page.html" >"$scratch/dom.html" 2>"$scratch/log"
  verdict=$(sed -n 's|.*<output>\(.*\)</output>.*|\1|p' "$scratch/dom.html")
  echo "$2: ${verdict:-$(cat "$scratch/log")}"
  [[ $verdict == passed* ]]
}

KILN_DEVICE=sim:sm90 KILN_DUMP=$scratch/dump "$2" --gtest_brief=1 '--gtest_filter=*Attention*plain_128'
pages=("$scratch"/dump/attention-*/report.html)
check "${pages[0]}" 'checkAttention()'

# Markup in the kernel's name, the file's name and its text, which was saved on Windows.
input="$scratch/<img src=x onerror=alert(1)>\"é.kiln"
{
  printf '\xef\xbb\xbf// </script><!-- <img src=x> REPORT_DATA \xff\r\n'
  sed -e 1d -e 's|"transpose"|"</script><b id=bold> @5"|' -e 's/$/\r/' "$here/../compiler/inputs/transpose.kiln"
} >"$input"
for target in sm80 gfx942; do
  "$kiln" report "$input" --target $target -o "$scratch/markup.html"
  check "$scratch/markup.html" 'checkMarkupStaysText()'
done

"$kiln" report "$here/../compiler/inputs/matmul.kiln" -o "$scratch/matmul.html"
check "$scratch/matmul.html" 'checkLayouts()'

"$kiln" report - --html <"$here/../compiler/inputs/transpose.kiln" >"$scratch/piped.html"
check "$scratch/piped.html" 'checkMissingSource()'
