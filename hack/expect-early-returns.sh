#!/usr/bin/env bash
# Takes each of a manager's waits out in turn, and succeeds only if a test fails every time.
# The line "Fails: PACKAGE TEST" of each hack/mutants/manager-*.diff says which.
#
#   hack/expect-early-returns.sh [WAIT...]
set -euo pipefail
cd "$(dirname "$0")/.."
if [ $# -eq 0 ]; then
	set -- hack/mutants/manager-*.diff
fi

for wait in "$@"; do
	wait=$(basename "$wait" .diff)
	mutant=manager-${wait#manager-}
	read -r package test < <(sed -n 's/^Fails: //p' "hack/mutants/$mutant.diff")
	overlay=$(hack/mutant.sh "$mutant")
	flags=()
	sign='^--- FAIL'
	if [[ $test == *RandomScript ]]; then
		flags=(-settles=2000)
		sign='early return: .*'
	fi
	output=$(go -C envtestmgr test -count=1 -vet=off -overlay="$overlay" "$package" -run="^$test\$" ${flags[@]+"${flags[@]}"} 2>&1) || true
	rm -r "$(dirname "$overlay")"
	if ! found=$(grep -m1 "$sign" <<<"$output"); then
		printf '%s\nWith %s, %s should have failed, and did not.\n' "$output" "$mutant" "$test" >&2
		exit 1
	fi
	echo "$mutant: $found"
done
echo "All $# failed, as they should."
