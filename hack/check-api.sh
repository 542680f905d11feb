#!/usr/bin/env bash
# Fails if a change would break a program that was written against the release's Go packages.
#
#   hack/check-api.sh [RELEASE]
set -euo pipefail
cd "$(dirname "$0")/.."
release=${1:-3d07993}
if ! git cat-file -e "$release^{commit}" 2>/dev/null; then
	echo "the release $release is not in this clone: run \"git fetch --unshallow\", or name another commit" >&2
	exit 1
fi

export CGO_ENABLED=0 GOFLAGS="$(go env GOFLAGS) -trimpath"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/release"
git archive "$release" | tar -x -C "$work/release"
apidiff=$(go tool -n apidiff)

status=0
for folder in pkg envtestgc envtestmgr; do
	[ -d "$work/release/$folder" ] || continue
	(cd "$work/release/$folder" && "$apidiff" -m -w "$work/old" .)
	(cd "$folder" && "$apidiff" -m -w "$work/new" .)
	# apidiff exits with 0 whatever it finds.
	breaks=$("$apidiff" -m -incompatible "$work/old" "$work/new")
	if [ -n "$breaks" ]; then
		printf '%s breaks programs that were written against %s:\n%s\n' "$folder" "$release" "$breaks" >&2
		status=1
	fi
done
exit $status
