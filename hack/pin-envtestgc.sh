#!/usr/bin/env bash
# Makes envtestmgr require the last commit that changed envtestgc. Its "replace" counts only in this
# checkout, so that commit is what a user gets who asks for envtestmgr alone. Run it once the commit
# is on main, since a rebase gives it another name. With --check it changes nothing, and fails if
# the pin is not that.
set -euo pipefail
cd "$(dirname "$0")/.."
library=github.com/envtest-gc/envtest-gc/envtestgc
commit=$(git rev-list -1 HEAD -- envtestgc)
version=v0.0.0-$(TZ=UTC git show --no-patch --format=%cd --date=format-local:%Y%m%d%H%M%S "$commit")-${commit:0:12}

if [ "${1:-}" != --check ]; then
	go -C envtestmgr mod edit -require="$library@$version"
elif ! grep -qF "$library $version" envtestmgr/go.mod; then
	echo "envtestmgr/go.mod does not require envtestgc $version: run hack/pin-envtestgc.sh, and commit" >&2
	exit 1
fi
