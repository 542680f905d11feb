#!/usr/bin/env bash
# Runs envtestmgr's random scripts without each named wait, and succeeds only if they catch an early return every time.
set -euo pipefail
cd "$(dirname "$0")/../envtestmgr"

for wait in "$@"; do
	output=$(ENVTESTMGR_WITHOUT=$wait go test -count=1 -tags=nowait -run=OfARandomScript -settles=2000 2>&1) || true
	if ! found=$(grep -m1 -o 'early return: .*' <<<"$output"); then
		printf '%s\nWithout the wait for %s, the scripts should have caught an early return, and did not.\n' "$output" "$wait" >&2
		exit 1
	fi
	echo "Without the wait for $wait: $found"
done
echo "All $# failed, as they should."
