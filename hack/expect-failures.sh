#!/usr/bin/env bash
# Runs the named integration tests, and succeeds only if every one of them fails.
set -euo pipefail
cd "$(dirname "$0")/../test"

pattern=$(IFS='|' && echo "^($*)\$")
output=$(go test -count=1 -tags=compare ./integration -v -run="$pattern" 2>&1) || true
for name in "$@"; do
	if ! grep -- "^--- FAIL: $name " <<<"$output"; then
		printf '%s\n%s should have failed, and did not.\n' "$output" "$name" >&2
		exit 1
	fi
done
echo "All $# failed, as they should."
